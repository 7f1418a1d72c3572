//! The judge's inputs and outputs.

use std::fmt;
use std::time::{Duration, Instant};

use hawser_net::{Address, Eligibility};

/// The settings that the judge applies to all of a service's backends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Policy {
    /// How long a backend must fail a test, on a good link, before its connections are reset.
    pub failover_after: Duration,
    pub tests: Tests,
    /// Whether a backend that has not passed readiness is excluded, even as a last resort.
    pub refuse_unready: bool,
}

/// Which tests the configured kind of probe offers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tests {
    /// No probes are sent, so the dials made for clients are the only evidence.
    None,
    /// There is only a heartbeat, which also counts as readiness. Each one costs a new connection,
    /// so it is sent less often.
    Connect,
    /// There is a heartbeat and a separate readiness test.
    Both,
}

impl Tests {
    pub(super) fn all(self) -> &'static [Test] {
        match self {
            Self::None => &[],
            Self::Connect => &[Test::Heartbeat],
            Self::Both => &[Test::Heartbeat, Test::Readiness],
        }
    }

    /// Returns the test that a backend must pass to be ready, or `None` if there are no tests.
    pub(super) fn strongest(self) -> Option<Test> {
        self.all().last().copied()
    }
}

/// One of the two health checks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Test {
    /// A cheap check that the process answers at all.
    Heartbeat,
    /// An expensive check that the server would serve a request.
    Readiness,
}

impl fmt::Display for Test {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Heartbeat => "heartbeat",
            Self::Readiness => "readiness",
        })
    }
}

/// Why a backend is in the list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It was discovered, or it was configured and no discovered list leaves it out.
    Member,
    /// It is configured but not in the discovered list, so it may be a VIP in front of the members.
    Fallback,
}

/// One run of one test on one backend. The caller need not report a probe that gets no answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Probe {
    pub backend: Address,
    pub test: Test,
    pub asked_at: Instant,
    /// Whether the probe must open a new connection. Otherwise it uses the kept connection, unless
    /// that one is busy.
    pub fresh: bool,
}

/// The result of a probe. Each string is the cause, as the log shows it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Passed,
    Failed(String),
    /// The test failed, and the backend cannot serve even as a last resort, like an etcd learner.
    Unfit(String),
    /// The server says that it is shutting down, and otherwise passes.
    Leaving(String),
    /// The connection was refused: the host is up and nothing listens on the port.
    Refused,
    /// The server does not accept our credentials, or we do not trust its certificate.
    Rejected(String),
    /// The server is limiting requests, as with status 429, so its answer shows nothing of readiness.
    Throttled,
    /// The probe could not be sent for a local reason, such as a lack of file descriptors.
    Unasked(String),
}

/// A sign of trouble that makes the judge probe a backend now. A hint never causes an eviction by
/// itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hint {
    /// A dial made for a client failed.
    DialFailed,
    /// A new connection was slow to open, or was not served once open.
    DialSlow,
    /// The backend reset a connection or left a client unanswered, or a probe connection was lost.
    Disturbance,
}

/// The client traffic that the workers see for a backend.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traffic {
    /// The number of open connections, including those that are still being dialled.
    pub open: u32,
    /// When the backend last sent a byte to a client.
    pub heard_at: Option<Instant>,
}

/// A backend's health. The order is from best to worst, so a greater state is a worse one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    /// It passes its tests.
    Ready,
    /// It passes again after a failure, but its hold-down time has not ended.
    Recovering,
    /// It has not answered yet, or a problem on our side hides whether it is ready.
    Unknown,
    /// It is shutting down or no longer listed, and still serves.
    Leaving,
    /// A test is failing or its answer is overdue, but the fail timeout has not expired.
    Suspect,
    /// It failed readiness, or left it unanswered for the fail timeout.
    NotReady,
    /// It failed the heartbeat for the fail timeout, or refused a probe's connection.
    Down,
}

impl State {
    pub const ALL: [Self; 7] = [
        Self::Ready,
        Self::Recovering,
        Self::Unknown,
        Self::Leaving,
        Self::Suspect,
        Self::NotReady,
        Self::Down,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Ready => "ready",
            Self::Recovering => "recovering",
            Self::Unknown => "unknown",
            Self::Leaving => "leaving",
            Self::Suspect => "suspect",
            Self::NotReady => "not-ready",
            Self::Down => "down",
        }
    }
}

/// Something that the judge's caller must do or log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Send this probe.
    Ask(Probe),
    /// A backend's state has changed.
    Changed { backend: Address, from: State, to: State, reason: String },
    /// Reset the backend's connections.
    Evict { backend: Address, witness: Address, connections: u32, reason: String },
    /// The backend is due for eviction, but keeps its connections because there is no witness.
    Hold { backend: Address, reason: String },
    /// A problem on our side hides whether the backends are ready. `rejected` is true if the problem
    /// is with credentials or certificates, and false if probes could not be sent.
    OwnTrouble { rejected: bool, reason: String },
}

/// The judge's current verdict on one backend, from which routing is derived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Standing {
    pub backend: Address,
    pub state: State,
    /// New connections go to the backends with the lowest rank.
    pub rank: u8,
    /// Whether the backend is not excluded. This is also true of a last resort, so call
    /// [`Self::eligibility`] to learn whether a backend is usable.
    pub usable: bool,
    /// A counter that goes up by one for each eviction, and wraps.
    pub evictions: u32,
    /// The round trip, rounded down to 10 ms so that noise does not cause a new plan.
    pub round_trip: Duration,
    /// Since when its heartbeat has been passing. It is `None` while the backend is suspect.
    pub reachable_since: Option<Instant>,
}

impl Standing {
    /// The rank of a backend that would be usable but for a timed order. Like one that is leaving, it
    /// still serves, so it comes after every usable backend and before every failing one.
    pub(super) const TIMED_ORDER_RANK: u8 = 7;
    /// The rank of a ready backend whose host's supervisor is down.
    pub(super) const DEMOTED_RANK: u8 = 1;

    /// Whether it is ready, and ranks below the other ready ones because its supervisor is down.
    pub fn is_demoted(&self) -> bool {
        self.rank == Self::DEMOTED_RANK
    }

    /// The one definition of a usable backend, which routing, `drain`, `/readyz` and the metrics use.
    pub fn eligibility(&self) -> Eligibility {
        if !self.usable {
            return Eligibility::Excluded;
        }
        if self.rank == Self::TIMED_ORDER_RANK {
            return Eligibility::LastResort;
        }
        match self.state {
            State::Ready | State::Recovering | State::Unknown => Eligibility::Usable,
            State::Leaving | State::Suspect | State::NotReady | State::Down => {
                Eligibility::LastResort
            }
        }
    }
}
