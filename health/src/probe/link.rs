//! A probe's connection: opened when first needed, kept between probes, and timed.

use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use hyper::http::request::Builder;

use crate::credentials::Credentials;
use crate::judge::Outcome;
use crate::transport::{Endpoint, Http, Reply, Tripwire, Version, Websocket};

pub(crate) struct Link {
    pub(crate) endpoint: Endpoint,
    version: Version,
    wants_documents: bool,
    credentials: Rc<Credentials>,
    on_loss: Option<Rc<dyn Fn()>>,
    tripwire: Option<Tripwire>,
    http: Option<Http>,
    websocket: Option<Websocket>,
    slowest: Option<Duration>,
    /// What a probe has learnt that holds for as long as this connection does.
    pub(super) progress: usize,
}

impl Link {
    pub(crate) fn new(endpoint: Endpoint, version: Version, on_loss: Option<Rc<dyn Fn()>>) -> Self {
        let credentials = endpoint.credentials();
        Self {
            endpoint,
            version,
            wants_documents: false,
            credentials,
            on_loss,
            tripwire: None,
            http: None,
            websocket: None,
            slowest: None,
            progress: 0,
        }
    }

    /// For lists of servers, which are kept whole.
    pub(crate) fn for_documents(endpoint: Endpoint, version: Version) -> Self {
        let mut link = Self::new(endpoint, version, None);
        link.wants_documents = true;
        link
    }

    pub(super) async fn exchange(
        &mut self,
        request: impl FnOnce(&Http) -> Builder,
        body: Bytes,
    ) -> Result<Reply, Outcome> {
        let http = self.http().await?;
        let reply = http.exchange(request(http), body).await?;
        self.slowest = self.slowest.max(Some(reply.took));
        Ok(reply)
    }

    pub(crate) async fn get(&mut self, path: &str) -> Result<Reply, Outcome> {
        self.exchange(|http| http.get(path), Bytes::new()).await
    }

    /// Returns the server's answer if it is not an upgrade.
    pub(super) async fn upgrade(&mut self, path: &str) -> Result<Option<Reply>, Outcome> {
        // The HTTP connection's task ends with the upgrade, which is no loss.
        let tripwire = self.on_loss.clone().map(Tripwire::new);
        match Websocket::upgrade(self.http().await?, path, tripwire.clone()).await? {
            Ok(websocket) => {
                (self.http, self.websocket, self.tripwire) = (None, Some(websocket), tripwire);
                Ok(None)
            }
            Err(reply) => Ok(Some(reply)),
        }
    }

    /// Returns whether there was a websocket to ping.
    pub(super) async fn ping(&mut self) -> Result<bool, Outcome> {
        let Some(websocket) = &self.websocket else { return Ok(false) };
        self.slowest = self.slowest.max(Some(websocket.ping().await?));
        Ok(true)
    }

    pub(super) fn close(&mut self) {
        (self.http, self.websocket) = (None, None);
    }

    /// After a long rest the server may have hung up, or the credentials changed.
    pub(crate) fn drop_if_closed(&mut self) {
        if !self.is_open() || !self.is_current() {
            self.credentials = self.endpoint.credentials();
            self.close();
        }
    }

    pub(super) fn is_open(&self) -> bool {
        self.websocket.is_some() || self.http.as_ref().is_some_and(Http::is_reusable)
    }

    /// Whether it was opened with the credentials that are in force.
    pub(super) fn is_current(&self) -> bool {
        Rc::ptr_eq(&self.credentials, &self.endpoint.credentials())
    }

    pub(super) fn take_slowest(&mut self) -> Option<Duration> {
        self.slowest.take()
    }

    /// From now on, losing the connection is a hint.
    pub(super) fn rest(&self) {
        self.tripwire.as_ref().inspect(|tripwire| tripwire.set_armed(true));
    }

    pub(super) fn wake(&self) {
        self.tripwire.as_ref().inspect(|tripwire| tripwire.set_armed(false));
    }

    async fn http(&mut self) -> Result<&mut Http, Outcome> {
        if let Some(http) = self.http.take().filter(Http::is_reusable) {
            return Ok(self.http.insert(http));
        }
        (self.tripwire, self.progress) = (self.on_loss.clone().map(Tripwire::new), 0);
        let mut http = Http::open(&self.endpoint, self.version, self.tripwire.clone()).await?;
        if self.wants_documents {
            http.expect_documents();
        }
        Ok(self.http.insert(http))
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.wake();
    }
}
