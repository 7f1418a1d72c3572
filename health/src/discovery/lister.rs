//! Chooses which server to ask for the list, and with which identity.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::sources::{Failure, Source};
use super::{Discovery, Listing};
use crate::backoff::Backoff;
use crate::credentials::{Credentials, Security, TokenUse};
use crate::judge::State;
use crate::text::printable;
use crate::transport::{Endpoint, Transport};
use crate::{Address, ProbeKind, Settings};

const RETRY_AFTER: Duration = Duration::from_secs(1);
const RETRY_AFTER_MAX: Duration = Duration::from_secs(30);
const CROSS_CHECK_SECONDS: std::ops::Range<u64> = 30..60;
const FAILURES_BEFORE_WARNING: u32 = 3;

/// A backend that might be asked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Informant {
    pub(crate) address: Address,
    pub(crate) name: Option<String>,
    pub(crate) state: State,
    pub(crate) is_member: bool,
}

impl Informant {
    fn is_ready(&self) -> bool {
        self.state <= State::Recovering
    }
}

pub(crate) struct Lister<F> {
    service: String,
    kind: ProbeKind,
    discovery: Discovery,
    transport: Rc<Transport>,
    /// Best first.
    informants: watch::Receiver<Vec<Informant>>,
    deliver: F,
    /// The position in `ways` of the last one that worked.
    last_good: Cell<usize>,
    failures: Cell<u32>,
}

impl<F: AsyncFn(Address, Listing)> Lister<F> {
    pub(crate) fn new(
        settings: &Settings,
        discovery: Discovery,
        transport: Rc<Transport>,
        informants: watch::Receiver<Vec<Informant>>,
        deliver: F,
    ) -> Self {
        let (service, kind) = (settings.service.clone(), settings.probe);
        Self {
            service,
            kind,
            discovery,
            transport,
            informants,
            deliver,
            last_good: Cell::new(0),
            failures: Cell::new(0),
        }
    }

    pub(crate) async fn run(self) {
        tokio::join!(self.follow(), self.cross_check());
    }

    /// Stays with one server for as long as it is fit to be asked.
    async fn follow(&self) {
        let mut informants = self.informants.clone();
        // Not the server in use: if that one is deleted, it is the last to say so.
        let mut turn = 1;
        loop {
            let chosen = informants.wait_for(|all| !self.candidates(all).is_empty()).await;
            let Ok(candidates) = chosen.map(|all| self.candidates(&all)) else { return };
            let informant = &candidates[turn % candidates.len()];
            let is_unfit = |all: &Vec<Informant>| {
                let hiccups = all.iter().any(|other| {
                    other.address == informant.address && other.state == State::Suspect
                });
                let candidates = self.candidates(all);
                let is_outranked = candidates.iter().all(|other| {
                    other.address != informant.address || other.is_ready() != informant.is_ready()
                });
                let was_alone =
                    candidates.len() > 1 && candidates[0].address == informant.address && turn == 1;
                (is_outranked && !hiccups) || was_alone
            };
            let result = tokio::select! {
                result = self.ask(informant, 0, true) => result,
                _ = informants.wait_for(is_unfit) => Ok(()),
            };
            turn = if result.is_ok() { 1 } else { turn + 1 };
            let wait = self.note(informant, result).mul_f32(0.5 + fastrand::f32());
            sleep(wait.min(RETRY_AFTER)).await;
            // Failures from before we had credentials say nothing about a server that is ready now.
            let is_news =
                |all: &Vec<Informant>| !informant.is_ready() && all.iter().any(Informant::is_ready);
            let _ = timeout(wait.saturating_sub(RETRY_AFTER), informants.wait_for(is_news)).await;
        }
    }

    /// A server that has left the cluster may keep passing its probes, and never changes its list.
    /// And a watch does not repeat a list that was refused while a listed server was still up.
    async fn cross_check(&self) {
        for turn in 0_usize.. {
            sleep(Duration::from_secs(fastrand::u64(CROSS_CHECK_SECONDS))).await;
            let ready: Vec<_> = self
                .informants
                .borrow()
                .iter()
                .filter(|informant| informant.is_ready())
                .cloned()
                .collect();
            let has_token = self.transport.credentials.borrow().authorization.is_some();
            let is_in_doubt = ready.len() > 1 || ready.iter().any(|only| !only.is_member);
            if is_in_doubt && !(has_token && self.kind == ProbeKind::Supervisor) {
                let _ = self.ask(&ready[turn % ready.len()], self.last_good.get(), false).await;
            }
        }
    }

    /// Ready members, else a ready configured address. Failing that, a supervisor may accept us
    /// where its apiserver does not, and it gives no list before it is ready.
    fn candidates(&self, all: &[Informant]) -> Vec<Informant> {
        let has_supervisor =
            self.discovery.supervisor_port.is_some() && self.kind == ProbeKind::Apiserver;
        let class = |informant: &Informant| match informant.state {
            _ if informant.is_ready() => Some(u8::from(!informant.is_member)),
            State::Unknown if has_supervisor => Some(2),
            _ => None,
        };
        let best = all.iter().filter_map(class).min();
        all.iter().filter(|informant| best.is_some() && class(informant) == best).cloned().collect()
    }

    /// Tries each way from the `first` on, until one works.
    async fn ask(
        &self,
        informant: &Informant,
        first: usize,
        keep_asking: bool,
    ) -> Result<(), String> {
        let mut denial = None;
        for (position, (source, transport)) in self.ways().await.into_iter().enumerate().skip(first)
        {
            let address = match (source, self.discovery.supervisor_port) {
                (Source::Supervisor(_), Some(port)) => informant.address.with_port(port),
                (Source::Supervisor(_), None) => informant.address,
                _ if !informant.is_ready() => continue,
                _ => informant.address,
            };
            let take = async |listing| {
                self.last_good.set(position);
                self.failures.set(0);
                if self.is_believed(informant, keep_asking).await {
                    (self.deliver)(informant.address, listing).await;
                }
                keep_asking
            };
            match source
                .follow(Endpoint { address, name: informant.name.clone(), transport }, take)
                .await
            {
                Ok(()) => return Ok(()),
                Err(Failure::Denied(cause)) => denial = denial.or(Some(cause)),
                Err(Failure::Broken(cause)) => return Err(cause),
            }
        }
        Err(denial.unwrap_or_default())
    }

    /// Lists are taken only from servers that are ready. A hiccup is waited out if `patient`.
    async fn is_believed(&self, informant: &Informant, patient: bool) -> bool {
        let is_fit = |all: &Vec<Informant>| {
            all.iter().any(|now| {
                now.address == informant.address && (now.is_ready() || now.state == informant.state)
            })
        };
        let mut informants = self.informants.clone();
        if patient {
            informants.wait_for(is_fit).await.is_ok()
        } else {
            is_fit(&informants.borrow())
        }
    }

    /// The probe's own identity comes last, and is the only one that a supervisor accepts.
    async fn ways(&self) -> Vec<(Source, Rc<Transport>)> {
        let sources = Source::of(self.kind);
        let mut ways = Vec::new();
        if let Some(transport) = self.watcher().await {
            let watches = sources.iter().filter(|source| matches!(source, Source::Watch(_)));
            ways.extend(watches.map(|&source| (source, Rc::clone(&transport))));
        }
        ways.extend(sources.into_iter().map(|source| (source, Rc::clone(&self.transport))));
        ways
    }

    /// Read for each session, which is often enough for a certificate that lasts a year.
    async fn watcher(&self) -> Option<Rc<Transport>> {
        let files = self.discovery.watch_credentials.clone()?;
        let contents = spawn_blocking(move || files.read()).await.ok()?.ok()?;
        let credentials = Credentials::parse(&contents, TokenUse::Bearer, Security::Tls)
            .ok()
            .filter(|_| contents.awaited.is_none())?;
        let Transport { router, tls, shared_name, .. } = &*self.transport;
        let credentials = RefCell::new(Rc::new(credentials));
        Some(Rc::new(Transport {
            router: Rc::clone(router),
            tls: *tls,
            shared_name: *shared_name,
            clock_ahead: Cell::default(),
            credentials,
        }))
    }

    /// Returns how long to wait.
    fn note(&self, informant: &Informant, result: Result<(), String>) -> Duration {
        let Err(reason) = result else { return RETRY_AFTER };
        self.failures.update(|failures| failures.saturating_add(1));
        // One that is not ready has had its own warning.
        if self.failures.get() == FAILURES_BEFORE_WARNING && informant.is_ready() {
            let (service, backend, reason) = (&self.service, informant.address, printable(&reason));
            warn!(event = "discovery_failed", service, %backend, reason, "cannot get the list of servers from {backend}: {reason}; the last good list stays in use");
        }
        Backoff { initial: RETRY_AFTER, max: RETRY_AFTER_MAX }.delay(self.failures.get() - 1)
    }
}
