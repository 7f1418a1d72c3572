//! Which servers have failed. Kubernetes takes a dead apiserver off its list within a minute, which
//! is too soon for an alert or an operator to see it, so it is remembered here. It is pure.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::{Duration, Instant};

use hawser_health::judge::{Role, State};
use hawser_net::Address;

/// How long a server is remembered after it has left the list.
const UNLISTED_TIME: Duration = Duration::from_secs(3600);
/// Beyond this many, the servers that left the list first are forgotten.
const UNLISTED_MAX: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ServerFailure {
    pub(crate) state: State,
    pub(crate) since: Instant,
}

#[derive(Default)]
pub(super) struct FailedServers(HashMap<Address, Record>);

#[derive(Default)]
struct Record {
    has_been_ready: bool,
    failure: Option<ServerFailure>,
    unlisted_at: Option<Instant>,
}

impl FailedServers {
    /// Without discovery, a backend leaves the list because someone removed it, so it is forgotten.
    pub(super) fn on_listed(
        &mut self,
        now: Instant,
        backends: &[(Address, Role)],
        has_discovery: bool,
    ) {
        let members = backends.iter().filter(|&&(_, role)| role == Role::Member);
        let members: HashSet<_> = members.map(|&(address, _)| address).collect();
        for &address in &members {
            self.0.entry(address).or_default().unlisted_at = None;
        }
        self.0.retain(|address, record| {
            if members.contains(address) {
                return true;
            }
            record.unlisted_at.get_or_insert(now);
            // A configured address that was never ready, such as that of an etcd-only server, is
            // not one of this service's servers.
            has_discovery && record.has_been_ready && !record.has_expired(now)
        });

        let mut unlisted = Vec::new();
        for (&address, record) in &self.0 {
            unlisted.extend(record.unlisted_at.map(|at| (at, address)));
        }
        unlisted.sort();
        for (_, address) in unlisted.iter().rev().skip(UNLISTED_MAX) {
            self.0.remove(address);
        }
    }

    pub(super) fn on_state(&mut self, now: Instant, backend: Address, state: State) {
        let Some(record) = self.0.get_mut(&backend) else { return };
        match state {
            State::Ready | State::Recovering => {
                record.has_been_ready = true;
                record.failure = None;
            }
            // A server that stops after it has left the list was shut down on purpose.
            State::NotReady | State::Down if record.unlisted_at.is_some() => {}
            State::NotReady | State::Down => {
                let since = record.failure.map_or(now, |failure| failure.since);
                record.failure = Some(ServerFailure { state, since });
            }
            State::Unknown | State::Leaving | State::Suspect => {}
        }
    }

    pub(super) fn at(&self, now: Instant) -> BTreeMap<Address, ServerFailure> {
        let current = self.0.iter().filter(|(_, record)| !record.has_expired(now));
        current.filter_map(|(&address, record)| Some((address, record.failure?))).collect()
    }
}

impl Record {
    fn has_expired(&self, now: Instant) -> bool {
        self.unlisted_at.is_some_and(|at| now >= at + UNLISTED_TIME)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn server(number: u16) -> Address {
        Address::Ip(([10, 0, 0, 1], number).into())
    }

    /// Server 1 is listed, and goes through these states.
    fn after(now: Instant, states: &[State]) -> FailedServers {
        let mut failed = FailedServers::default();
        failed.on_listed(now, &[(server(1), Role::Member)], true);
        for &state in states {
            failed.on_state(now, server(1), state);
        }
        failed
    }

    #[test]
    fn a_failed_server_is_shown_for_an_hour_after_it_leaves_the_list() {
        let now = Instant::now();
        for list in [&[][..], &[(server(1), Role::Fallback)]] {
            let mut failed = after(now, &[State::Ready, State::Down]);
            failed.on_listed(now, list, true);
            assert_eq!(failed.at(now + UNLISTED_TIME / 2)[&server(1)].state, State::Down);
            assert!(failed.at(now + UNLISTED_TIME).is_empty());
        }
    }

    #[test]
    fn a_server_that_returns_is_cleared() {
        let now = Instant::now();
        let mut failed = after(now, &[State::Ready, State::Down]);
        failed.on_listed(now, &[], true);
        failed.on_listed(now, &[(server(1), Role::Member)], true);
        assert_eq!(failed.at(now + 2 * UNLISTED_TIME).len(), 1);
        failed.on_state(now, server(1), State::Recovering);
        assert!(failed.at(now).is_empty());
    }

    #[test]
    fn a_fallback_that_never_worked_is_not_a_failed_server() {
        let now = Instant::now();
        let mut failed = after(now, &[State::Down]);
        assert_eq!(failed.at(now).len(), 1);
        failed.on_listed(now, &[(server(1), Role::Fallback)], true);
        failed.on_state(now, server(1), State::Down);
        assert!(failed.at(now).is_empty());
    }

    #[test]
    fn a_server_that_stops_after_leaving_the_list_has_not_failed() {
        let now = Instant::now();
        let mut failed = after(now, &[State::Ready]);
        failed.on_listed(now, &[], true);
        failed.on_state(now, server(1), State::Down);
        assert!(failed.at(now).is_empty());
    }

    #[test]
    fn a_backend_that_an_operator_removed_is_forgotten() {
        let now = Instant::now();
        let mut failed = after(now, &[State::Ready, State::Down]);
        failed.on_listed(now, &[], false);
        assert!(failed.at(now).is_empty());
    }

    #[test]
    fn only_the_last_servers_to_leave_are_remembered() {
        let mut now = Instant::now();
        let mut failed = FailedServers::default();
        for number in 1..=1000 {
            now += Duration::from_secs(1);
            failed.on_listed(now, &[(server(number), Role::Member)], true);
            failed.on_state(now, server(number), State::Ready);
            failed.on_state(now, server(number), State::Down);
        }
        assert_eq!(failed.at(now).len(), UNLISTED_MAX + 1);
        assert!(failed.at(now).contains_key(&server(999)));
    }
}
