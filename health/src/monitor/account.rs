//! A monitor's account of itself, for an operator and for the process that succeeds this one.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant, SystemTime};

use serde::{Deserialize, Serialize};
use tracing::info;

use super::Monitor;
use crate::Address;
use crate::judge::{Evidence, Role, Standing, State};

/// An operator's word on a backend, which is kept apart from its health.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum AdminState {
    /// No new connections.
    Drained,
    /// The same, and the connections that it had were reset.
    Evicted,
}

/// A backend's last change of state.
pub(super) struct Change {
    pub(super) at: Instant,
    pub(super) reason: String,
}

pub struct MonitorStatus {
    /// Best first.
    pub backends: Vec<BackendHealth>,
    /// Since a server last gave or confirmed the list.
    pub list_age: Option<Duration>,
    pub certificate_expiry: Option<SystemTime>,
    /// How far our clock is ahead of the last server that gave its time, in seconds.
    pub clock_ahead: Option<i64>,
    /// Names that have had no address yet.
    pub unresolved: Vec<String>,
    /// A credential file that is missing or unusable.
    pub awaited: Option<String>,
}

pub struct BackendHealth {
    pub standing: Standing,
    pub reason: String,
    pub since: Instant,
    pub evidence: Vec<Evidence>,
    /// `configured`, `discovered`, `remembered`, `built-in`, `fallback` or `removed`.
    pub source: &'static str,
    pub word: Option<AdminState>,
}

/// What a successor needs to go on without asking every server first.
#[derive(Default, Serialize, Deserialize)]
pub struct HealthSnapshot {
    verdicts: Vec<Verdict>,
    members: Vec<SocketAddr>,
    resolved: Vec<(String, Vec<IpAddr>)>,
}

#[derive(Serialize, Deserialize)]
struct Verdict {
    backend: Address,
    state: String,
    reason: String,
    age: Duration,
    latency: Option<Duration>,
}

impl Monitor {
    pub fn status(&self) -> MonitorStatus {
        let now = Instant::now();
        let backend = |standing: Standing| {
            let change = self.changes.get(&standing.backend);
            let evidence = self.judge.evidence(now, standing.backend);
            let latest = || evidence.last().map(|last| format!("{} {}", last.test, last.words));
            BackendHealth {
                standing,
                reason: change
                    .map(|change| change.reason.clone())
                    .or_else(latest)
                    .unwrap_or_default(),
                since: change.map_or(self.started_at, |change| change.at),
                source: self.setup.catalog.source_of(standing.backend),
                word: self.words.get(&standing.backend).copied(),
                evidence,
            }
        };
        let credentials = self.setup.transport.credentials.borrow();
        MonitorStatus {
            backends: self.judge.standings().into_iter().map(backend).collect(),
            list_age: self.listed_at.map(|at| now - at),
            certificate_expiry: credentials.expiry,
            clock_ahead: self.setup.transport.clock_ahead.get(),
            unresolved: self
                .setup
                .transport
                .router
                .names()
                .into_iter()
                .filter(|name| !self.resolved.contains_key(name))
                .collect(),
            awaited: self.setup.reloader.awaited(),
        }
    }

    /// Nothing takes the word back.
    pub fn set_admin_state(&mut self, backend: Address, word: Option<AdminState>) {
        let service = &self.setup.settings.service;
        let reason = match word {
            None => "enabled",
            Some(AdminState::Drained) => "drained",
            Some(AdminState::Evicted) => "evicted",
        };
        info!(event = "ordered", service, %backend, reason, "{backend} is {reason} by an operator");
        match word {
            Some(word) => self.words.insert(backend, word),
            None => self.words.remove(&backend),
        };
        if word == Some(AdminState::Evicted) {
            self.judge.evict_on_order(backend);
        }
    }

    pub fn admin_states(&self) -> BTreeMap<Address, AdminState> {
        self.words.clone()
    }

    pub fn snapshot(&self) -> HealthSnapshot {
        let verdict = |backend: BackendHealth| Verdict {
            backend: backend.standing.backend,
            state: backend.standing.state.name().to_owned(),
            reason: backend.reason,
            age: backend.since.elapsed(),
            latency: backend.evidence.first().and_then(|heartbeat| heartbeat.latency),
        };
        HealthSnapshot {
            verdicts: self.status().backends.into_iter().map(verdict).collect(),
            members: self.setup.catalog.members().collect(),
            resolved: self.resolved.clone().into_iter().collect(),
        }
    }

    #[deprecated(note = "renamed to `status`")]
    pub fn account(&self) -> MonitorStatus {
        self.status()
    }

    #[deprecated(note = "renamed to `set_admin_state`")]
    pub fn set_word(&mut self, backend: Address, state: Option<AdminState>) {
        self.set_admin_state(backend, state);
    }

    #[deprecated(note = "renamed to `admin_states`")]
    pub fn words(&self) -> BTreeMap<Address, AdminState> {
        self.admin_states()
    }

    #[deprecated(note = "renamed to `snapshot`")]
    pub fn memento(&self) -> HealthSnapshot {
        self.snapshot()
    }

    /// Before it runs.
    pub fn inherit(&mut self, words: BTreeMap<Address, AdminState>, memento: HealthSnapshot) {
        let now = Instant::now();
        (self.words, self.resolved) = (words, memento.resolved.into_iter().collect());
        self.recall(memento.members);
        // Twice, so that a backend that is no longer listed is known, and drains.
        let carried: Vec<_> =
            memento.verdicts.iter().map(|verdict| (verdict.backend, Role::Member)).collect();
        self.judge.set_backends(now, &carried);
        let listed = self.setup.catalog.backends();
        self.judge.set_backends(now, &listed);
        for Verdict { backend, state, reason, age, latency } in memento.verdicts {
            let state = State::ALL
                .into_iter()
                .find(|known| known.name() == state)
                .unwrap_or(State::Unknown);
            let since = now.checked_sub(age).unwrap_or(now);
            // A drain begins anew, or the backend could be forgotten before its connections come.
            let is_listed = listed.iter().any(|&(address, _)| address == backend);
            let judged_at = if is_listed { since } else { now };
            self.judge.presume(now, backend, state, judged_at, &reason, latency);
            self.changes.insert(backend, Change { at: since, reason });
        }
    }

    /// Gives a new setup what its predecessor had learnt, so that no backend seems to have gone.
    pub(super) fn recall(&mut self, members: Vec<SocketAddr>) {
        let names = self.setup.transport.router.names();
        self.resolved.retain(|name, _| names.contains(name));
        for (name, addresses) in &self.resolved {
            self.setup.catalog.set_resolved(name, addresses);
            self.setup.transport.router.set_resolved(name, addresses);
        }
        if self.setup.settings.discovery.is_some() {
            self.setup.catalog.set_remembered(members);
        }
    }
}
