//! What goes into the judge and what comes out.

use std::fmt;
use std::time::{Duration, Instant};

use crate::{Address, Eligibility};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Policy {
    /// How long a backend must fail a test, on a good link, before its connections are reset.
    pub failover_after: Duration,
    pub tests: Tests,
    /// Give nothing to a backend that has not passed readiness.
    pub refuse_unready: bool,
}

/// Which tests the probe offers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tests {
    /// Dials are the only evidence.
    None,
    /// A heartbeat that costs a connection, so it is asked seldom and stands for readiness too.
    Connect,
    Both,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Test {
    /// Cheap: does the process answer at all?
    Heartbeat,
    /// Dear: would it serve a request?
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

/// Why a backend is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Member,
    /// Configured but not in the discovered list, so perhaps a VIP in front of the members.
    Fallback,
}

/// A question to put to a backend. One that gets no answer need not be reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Probe {
    pub backend: Address,
    pub test: Test,
    pub asked_at: Instant,
    /// Do not use a kept connection. A probe also gets a new one while the kept one is busy.
    pub fresh: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Passed,
    Failed(String),
    /// Failed, and no use even as a last resort, like an etcd learner.
    Unfit(String),
    /// The server says that it is shutting down, and otherwise passes.
    Leaving(String),
    /// The host is up and nothing listens.
    Refused,
    /// It does not accept our credentials, or we do not trust its certificate.
    Rejected(String),
    /// It answered, but not the question.
    Throttled,
    /// We could not ask.
    Unasked(String),
}

/// A reason to ask now. It never convicts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hint {
    DialFailed,
    /// A new connection was slow to open, or was not served once open.
    DialSlow,
    /// A reset, an unanswered client, or a lost probe connection.
    Disturbance,
}

/// What the relay sees of a backend.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traffic {
    pub open: u32,
    pub heard_at: Option<Instant>,
}

/// Best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    Ready,
    /// Passing again after a failure, but not yet for long enough.
    Recovering,
    /// Not asked yet, or not able to tell us.
    Unknown,
    /// Shutting down or no longer listed, and still serving.
    Leaving,
    /// An answer is overdue.
    Suspect,
    NotReady,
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

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    Ask(Probe),
    Changed {
        backend: Address,
        from: State,
        to: State,
        reason: String,
    },
    /// Reset the backend's connections.
    Evict {
        backend: Address,
        witness: Address,
        connections: u32,
        reason: String,
    },
    /// The backend deserves eviction, but there is nowhere better to go.
    Hold {
        backend: Address,
        reason: String,
    },
    /// Readiness cannot be told for a reason on our side.
    OwnTrouble {
        rejected: bool,
        reason: String,
    },
}

/// How a backend may be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Standing {
    pub backend: Address,
    pub state: State,
    /// Lower is better.
    pub rank: u8,
    /// Whether it may get new connections at all.
    pub usable: bool,
    /// Goes up by one for each eviction.
    pub evictions: u32,
    /// Rounded down to 10 ms, so that noise publishes nothing new.
    pub round_trip: Duration,
    /// Since when its heartbeat has been answered.
    pub reachable_since: Option<Instant>,
}

impl Standing {
    /// The one definition of a usable backend, which routing, `drain`, `/readyz` and the metrics use.
    pub fn eligibility(&self) -> Eligibility {
        if !self.usable {
            return Eligibility::Excluded;
        }
        match self.state {
            State::Ready | State::Recovering | State::Unknown => Eligibility::Usable,
            State::Leaving | State::Suspect | State::NotReady | State::Down => {
                Eligibility::LastResort
            }
        }
    }
}
