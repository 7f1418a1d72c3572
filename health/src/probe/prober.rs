//! Runs one backend's probes, and keeps their connections between them.

use std::cell::RefCell;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use tokio::time::timeout;

use super::connection::Connection;
use super::kind::ProbeKind;
use super::outcome::Answer;
use super::{apiserver, etcd, supervisor, tcp, web};
use crate::judge::{Probe, ReadinessScope, Test};
use crate::probe_interval::ProbeInterval;
use crate::transport::{BodyLimit, Endpoint, TransportError, Version};

pub(crate) struct Prober {
    kind: ProbeKind,
    path: Option<String>,
    endpoint: Endpoint,
    /// This is called when the idle heartbeat connection is lost.
    on_disconnect: Rc<dyn Fn()>,
    /// Each test keeps one idle connection. A probe that finds it in use opens its own.
    idle_heartbeat: RefCell<Option<Connection>>,
    idle_readiness: RefCell<Option<Connection>>,
    apiserver: apiserver::ApiserverProbe,
    supervisor: supervisor::SupervisorProbe,
}

impl Prober {
    pub(crate) fn new(
        kind: ProbeKind,
        path: Option<String>,
        endpoint: Endpoint,
        on_disconnect: Rc<dyn Fn()>,
    ) -> Self {
        Self {
            kind,
            path,
            endpoint,
            on_disconnect,
            idle_heartbeat: RefCell::default(),
            idle_readiness: RefCell::default(),
            apiserver: apiserver::ApiserverProbe::default(),
            supervisor: supervisor::SupervisorProbe::default(),
        }
    }

    pub(crate) fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// Runs one probe. The caller applies the timeout.
    pub(crate) async fn run(&self, probe: Probe, scope: ReadinessScope) -> Answer {
        if self.kind == ProbeKind::Tcp {
            return tcp::connect(&self.endpoint).await;
        }
        let on_new_connection = async {
            let result = self.run_on(self.new_connection(probe.test), probe.test, scope).await;
            result.unwrap_or_else(|error| Answer::from_error(&error))
        };
        let Some(kept) = self.take_idle(probe) else { return on_new_connection.await };
        let answer_timeout = kept.delay_before_second_connection().unwrap_or(Duration::MAX);
        let mut on_kept_connection = pin!(self.run_on(kept, probe.test, scope));
        // The server may simply have closed an idle connection, so an error on it is not reported.
        match timeout(answer_timeout, &mut on_kept_connection).await {
            Ok(Ok(answer)) => answer,
            Ok(Err(_)) => on_new_connection.await,
            Err(_) => tokio::select! {
                Ok(answer) = on_kept_connection => answer,
                answer = on_new_connection => answer,
            },
        }
    }

    /// Runs a test, and keeps the connection for the next probe unless another probe has left one.
    async fn run_on(
        &self,
        mut connection: Connection,
        test: Test,
        scope: ReadinessScope,
    ) -> Result<Answer, TransportError> {
        let answer = self.run_test(&mut connection, test, scope).await?;
        if connection.is_open() {
            self.idle(test).borrow_mut().get_or_insert(connection).mark_idle();
        }
        Ok(answer)
    }

    /// Opens a connection and closes it again. It carries one heartbeat, because servers log a
    /// connection that ends without a request.
    pub(crate) async fn open_extra_connection(&self) {
        // Each `tcp` probe opens a connection anyway.
        if self.kind != ProbeKind::Tcp {
            let mut connection = self.new_connection(Test::Heartbeat);
            let _ = self.run_test(&mut connection, Test::Heartbeat, ReadinessScope::Full).await;
        }
    }

    fn idle(&self, test: Test) -> &RefCell<Option<Connection>> {
        match test {
            Test::Heartbeat => &self.idle_heartbeat,
            Test::Readiness => &self.idle_readiness,
        }
    }

    /// Returns the test's idle connection if the probe may use it, and otherwise closes it.
    fn take_idle(&self, probe: Probe) -> Option<Connection> {
        let connection = self.idle(probe.test).take()?;
        // On a new connection a supervisor would have to check the token again, which is expensive.
        let is_reconnect_expensive = self.kind == ProbeKind::Supervisor
            && probe.test == Test::Readiness
            && self.endpoint.transport.has_token();
        if (probe.fresh && !is_reconnect_expensive) || !connection.has_current_credentials() {
            return None;
        }
        Some(connection)
    }

    fn new_connection(&self, test: Test) -> Connection {
        let version = match (self.kind, test) {
            (ProbeKind::Etcd, _) => Version::Http2,
            (ProbeKind::Apiserver, Test::Readiness) => self.apiserver.readiness_version(),
            _ => Version::Http1,
        };
        // A web server closes a connection that is idle for a few seconds. Taking that for a hint
        // would make the server's timeout the probe interval.
        let is_loss_expected = matches!(self.kind, ProbeKind::Http | ProbeKind::Https)
            && self.endpoint.transport.probe_interval() > ProbeInterval::DEFAULT;
        let callback: Option<Rc<dyn Fn()>> = match test {
            Test::Heartbeat if is_loss_expected => Some(Rc::new(|| {})),
            Test::Heartbeat => Some(Rc::clone(&self.on_disconnect)),
            Test::Readiness => None,
        };
        Connection::new(self.endpoint.clone(), version, BodyLimit::Probe, callback)
    }

    async fn run_test(
        &self,
        connection: &mut Connection,
        test: Test,
        scope: ReadinessScope,
    ) -> Result<Answer, TransportError> {
        connection.mark_busy();
        let path = self.path.as_deref();
        let mut etcd_view = None;
        let outcome = match (self.kind, test) {
            (ProbeKind::Apiserver, Test::Heartbeat) => self.apiserver.heartbeat(connection).await,
            (ProbeKind::Apiserver, Test::Readiness) => {
                self.apiserver.readiness(connection, path, scope).await
            }
            (ProbeKind::Supervisor, Test::Heartbeat) => supervisor::heartbeat(connection).await,
            (ProbeKind::Supervisor, Test::Readiness) => {
                self.supervisor.readiness(connection, path).await
            }
            (ProbeKind::Etcd, Test::Heartbeat) => etcd::heartbeat(connection).await,
            (ProbeKind::Etcd, Test::Readiness) => etcd::readiness(connection, &mut etcd_view).await,
            (ProbeKind::Websocket, _) => {
                web::websocket(connection, path.unwrap_or("/"), test).await
            }
            // The last two never get here, because they send no request.
            (ProbeKind::Http | ProbeKind::Https | ProbeKind::Tcp | ProbeKind::None, _) => {
                web::http(connection, path.unwrap_or("/"), test).await
            }
        }?;
        Ok(Answer { etcd: etcd_view, ..Answer::new(outcome, connection.take_slowest_latency()) })
    }
}
