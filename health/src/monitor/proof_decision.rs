//! Decides what a service's results prove. It does no I/O and reads no clock.

use super::proof::Proof;
use crate::Address;
use crate::credentials::FileCondition;
use crate::judge::{Outcome, State};

/// A change whose first probes have yet to be answered. A greater one includes a lesser.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Change {
    /// The service has started, or has new settings or credentials for the same cluster.
    Settings,
    Cluster,
}

impl Change {
    pub(super) fn proof(self) -> Proof {
        match self {
            Self::Settings => Proof::Unchecked,
            Self::Cluster => Proof::ClusterChanged,
        }
    }
}

pub(super) struct Facts<'a> {
    pub(super) change: Option<Change>,
    pub(super) files: &'a FileCondition,
    /// The backends that are listed or configured now, in any order.
    pub(super) backends: Vec<BackendFacts<'a>>,
    /// Whether a name has yet to get its first answer or error.
    pub(super) is_resolving: bool,
    /// A name that has never resolved, and why.
    pub(super) unresolved: Option<(&'a str, &'a str)>,
}

/// The results are those of probes that were sent since the last change.
#[derive(Clone, Copy)]
pub(super) struct BackendFacts<'a> {
    pub(super) address: Address,
    pub(super) state: State,
    pub(super) is_taken_out: bool,
    /// Whether it belongs, or may belong, to another cluster.
    pub(super) is_foreign: bool,
    /// Whether it is an etcd member whose data another member, which has yet to answer, could show
    /// to have been discarded.
    pub(super) awaits_other_members: bool,
    pub(super) has_passed: bool,
    pub(super) last_heartbeat: Option<&'a Outcome>,
    pub(super) last_readiness: Option<&'a Outcome>,
}

pub(super) fn decide(mut facts: Facts<'_>) -> Proof {
    match facts.files {
        FileCondition::Usable | FileCondition::Renewing => {}
        FileCondition::Changing => return facts.change.unwrap_or(Change::Settings).proof(),
        FileCondition::Missing(file) => return Proof::CredentialsMissing(file.clone()),
        FileCondition::Unusable(file) => return Proof::CredentialsUnusable(file.clone()),
    }
    let awaits_results =
        facts.is_resolving || facts.backends.iter().any(BackendFacts::awaits_first_result);
    let unchecked_change = facts.change.filter(|_| awaits_results);
    if facts.backends.iter().any(BackendFacts::is_proof) {
        return Proof::Ready;
    }
    if facts.backends.iter().any(|backend| backend.awaits_other_members) {
        return facts.change.unwrap_or(Change::Settings).proof();
    }
    if let Some(change) = unchecked_change {
        return change.proof();
    }
    // The order of the standings changes with the backends' states, and the clause must not.
    facts.backends.sort_by_key(|backend| {
        (backend.is_taken_out, backend.is_foreign, !backend.is_rejected(), backend.address)
    });
    match (facts.backends.first(), facts.unresolved) {
        (Some(backend), _) if backend.is_rejected() && !backend.is_taken_out => {
            Proof::Rejected(backend.clause())
        }
        (Some(backend), _) => Proof::Unreachable(backend.clause()),
        (None, Some((name, reason))) => {
            Proof::NoBackend(format!("cannot resolve {name}: {reason}"))
        }
        (None, None) => Proof::NoBackend("no server is configured or listed".to_owned()),
    }
}

impl BackendFacts<'_> {
    fn is_proof(&self) -> bool {
        let is_usable = !self.is_taken_out && !self.is_foreign && !self.awaits_other_members;
        self.state == State::Ready && self.has_passed && is_usable
    }

    fn awaits_first_result(&self) -> bool {
        let has_result = self.has_passed || self.last_readiness.is_some();
        !has_result && !self.is_taken_out && self.state < State::NotReady
    }

    fn is_rejected(&self) -> bool {
        let is_answering = matches!(self.state, State::Unknown | State::NotReady);
        is_answering && matches!(self.last_readiness, Some(Outcome::Rejected(_)))
    }

    fn clause(&self) -> String {
        let address = self.address;
        if self.is_taken_out {
            return format!("an operator has taken {address} out");
        }
        // Readiness is not tested while the heartbeat fails, so its last result may be old then.
        let last = match self.last_heartbeat {
            Some(failed @ (Outcome::Failed(_) | Outcome::Refused | Outcome::Unasked(_))) => {
                Some(failed)
            }
            _ if matches!(self.state, State::Suspect | State::Down) => None,
            _ => self.last_readiness,
        };
        match last {
            Some(Outcome::Refused) => format!("{address}: connection refused"),
            Some(Outcome::Throttled) => format!("{address} is too busy to answer probes"),
            Some(Outcome::Unasked(cause)) => format!("{address} cannot be probed: {cause}"),
            Some(
                Outcome::Failed(cause)
                | Outcome::Unfit(cause)
                | Outcome::Leaving(cause)
                | Outcome::Rejected(cause),
            ) => format!("{address}: {cause}"),
            Some(Outcome::Passed) | None if self.state == State::Recovering => {
                format!("{address} is recovering")
            }
            Some(Outcome::Passed) | None => format!("{address} does not answer"),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::SocketAddr;

    use super::*;
    use crate::judge::State::{Down, NotReady, Ready, Recovering, Suspect, Unknown};

    const PASSED: &Outcome = &Outcome::Passed;

    fn unanswered(host: u8, state: State) -> BackendFacts<'static> {
        BackendFacts {
            address: SocketAddr::from(([10, 0, 0, host], 6443)).into(),
            state,
            is_taken_out: false,
            is_foreign: false,
            awaits_other_members: false,
            has_passed: false,
            last_heartbeat: None,
            last_readiness: None,
        }
    }

    fn answered(host: u8, state: State, readiness: &Outcome) -> BackendFacts<'_> {
        BackendFacts {
            has_passed: readiness == PASSED,
            last_heartbeat: Some(PASSED),
            last_readiness: Some(readiness),
            ..unanswered(host, state)
        }
    }

    fn facts<'a>(change: Option<Change>, backends: &[BackendFacts<'a>]) -> Facts<'a> {
        Facts {
            change,
            files: &FileCondition::Usable,
            backends: backends.to_vec(),
            is_resolving: false,
            unresolved: None,
        }
    }

    #[test]
    fn an_etcd_member_is_no_proof_while_it_awaits_the_others() {
        let member = BackendFacts { awaits_other_members: true, ..answered(1, Ready, PASSED) };
        assert_eq!(decide(facts(None, &[member, unanswered(2, Down)])), Proof::Unchecked);
        assert_eq!(decide(facts(Some(Change::Cluster), &[member])), Proof::ClusterChanged);
        assert_eq!(decide(facts(None, &[member, answered(2, Ready, PASSED)])), Proof::Ready);
    }

    #[test]
    fn only_a_ready_backend_that_has_passed_since_the_change_is_proof() {
        let start = Some(Change::Settings);
        let moved = Some(Change::Cluster);
        let unauthorized = Outcome::Rejected("/readyz answered 401".to_owned());
        let no_etcd = Outcome::Failed("/readyz answered 500".to_owned());
        let ready = answered(1, Ready, PASSED);
        let alive = BackendFacts { last_heartbeat: Some(PASSED), ..unanswered(1, Unknown) };
        let inherited = BackendFacts { has_passed: true, ..unanswered(1, Ready) };
        let drained = BackendFacts { is_taken_out: true, ..ready };
        let foreign = BackendFacts { is_foreign: true, ..ready };
        let refusing =
            BackendFacts { last_heartbeat: Some(&Outcome::Refused), ..unanswered(1, Down) };
        let rejecting = answered(2, Unknown, &unauthorized);
        let rejected = Proof::Rejected("10.0.0.2:6443: /readyz answered 401".to_owned());
        let unreachable = |clause: &str| Proof::Unreachable(clause.replace('A', "10.0.0.1:6443"));

        for (row, (change, backends, expected)) in [
            (start, vec![ready], Proof::Ready),
            (moved, vec![unanswered(2, Unknown), ready], Proof::Ready),
            (start, vec![inherited], Proof::Ready),
            (start, vec![alive], Proof::Unchecked),
            (start, vec![unanswered(1, Ready)], Proof::Unchecked),
            (start, vec![unanswered(1, Suspect), rejecting], Proof::Unchecked),
            (moved, vec![unanswered(1, Ready)], Proof::ClusterChanged),
            (moved, vec![foreign, unanswered(2, Unknown)], Proof::ClusterChanged),
            (moved, vec![foreign, rejecting], rejected.clone()),
            (start, vec![refusing, rejecting], rejected.clone()),
            (None, vec![unanswered(1, Unknown), rejecting], rejected),
            (start, vec![drained], unreachable("an operator has taken A out")),
            (start, vec![refusing], unreachable("A: connection refused")),
            (start, vec![unanswered(1, Down)], unreachable("A does not answer")),
            (None, vec![answered(1, Suspect, PASSED)], unreachable("A does not answer")),
            (None, vec![answered(1, Down, &unauthorized)], unreachable("A does not answer")),
            (None, vec![answered(1, Recovering, PASSED)], unreachable("A is recovering")),
            (None, vec![answered(1, NotReady, &no_etcd)], unreachable("A: /readyz answered 500")),
            (None, vec![unanswered(2, Down), refusing], unreachable("A: connection refused")),
            (
                start,
                vec![answered(1, Ready, &Outcome::Throttled)],
                unreachable("A is too busy to answer probes"),
            ),
        ]
        .into_iter()
        .enumerate()
        {
            assert_eq!(decide(facts(change, &backends)), expected, "row {row}");
        }
    }

    #[test]
    fn trouble_with_the_files_outranks_a_ready_backend_except_in_a_renewal() {
        let file = || "the key file".to_owned();
        for (change, files, expected) in [
            (None, FileCondition::Renewing, Proof::Ready),
            (None, FileCondition::Changing, Proof::Unchecked),
            (Some(Change::Cluster), FileCondition::Changing, Proof::ClusterChanged),
            (None, FileCondition::Missing(file()), Proof::CredentialsMissing(file())),
            (None, FileCondition::Unusable(file()), Proof::CredentialsUnusable(file())),
        ] {
            let facts = Facts { files: &files, ..facts(change, &[answered(1, Ready, PASSED)]) };
            assert_eq!(decide(facts), expected);
        }
    }

    #[test]
    fn there_is_no_backend_only_once_the_names_have_been_looked_up() {
        let none = || facts(Some(Change::Settings), &[]);
        assert_eq!(decide(Facts { is_resolving: true, ..none() }), Proof::Unchecked);
        assert_eq!(
            decide(Facts { unresolved: Some(("api", "there is no such name")), ..none() }),
            Proof::NoBackend("cannot resolve api: there is no such name".to_owned())
        );
        assert!(matches!(decide(none()), Proof::NoBackend(_)));
    }
}
