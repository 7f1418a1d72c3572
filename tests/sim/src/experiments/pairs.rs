//! Two faults on a LAN, the second shortly after the first. The second makes the clients of the
//! server in use hang, and a healthy server is left to go to.

use std::time::Duration;

use hawser_health::judge::Hint;

use crate::model::condition::Condition;
use crate::setup::{Clients, Setup};
use crate::sim::Sim;
use crate::time::{millis, seconds};

const IN_USE: usize = 0;
const STANDBY: usize = 1;

/// The faults that make a server's clients hang.
pub const HANGS: [Condition; 6] = [
    Condition::PoweredOff,
    Condition::Partitioned,
    Condition::Firewalled,
    Condition::Frozen,
    Condition::LostEtcd,
    Condition::NoLeader,
];

/// The fault that comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum First {
    None,
    InUse(Condition),
    Standby(Condition),
    /// The server in use closes its listener, and a client's dial finds that out.
    RefusedDial,
    /// hawser stops for this long, just as it has sent a probe.
    OwnStall(Duration),
}

impl First {
    pub fn all() -> Vec<Self> {
        let mut all = vec![Self::None, Self::RefusedDial];
        all.extend([60, 120, 150, 300].map(|stall| Self::OwnStall(millis(stall))));
        all.extend([Condition::NotListening, Condition::ShuttingDown].map(Self::InUse));
        all.extend(HANGS.map(Self::InUse));
        all.extend(HANGS.map(Self::Standby));
        all.extend([Condition::Crashed, Condition::Starting].map(Self::Standby));
        all
    }
}

/// Returns the time from the second fault until the client's connection is gone.
pub fn time_to_leave(clients: Clients, first: First, second: Condition, seed: u64) -> Duration {
    let mut sim = Sim::new(Setup { clients, ..Setup::default() }, seed);
    let warm_up = sim.between(seconds(4), seconds(10));
    sim.run(warm_up);
    match first {
        First::None => {}
        First::InUse(fault) => sim.add(IN_USE, fault),
        First::Standby(fault) => sim.add(STANDBY, fault),
        First::RefusedDial => {
            sim.add(IN_USE, Condition::NotListening);
            sim.hint(IN_USE, Hint::DialFailed);
        }
        First::OwnStall(duration) => sim.pause_during_probe(IN_USE, duration),
    }
    let hangs_already = matches!(first, First::InUse(fault) if HANGS.contains(&fault));
    let gap = sim.between(Duration::ZERO, seconds(if hangs_already { 1 } else { 3 }));
    sim.run(gap);
    sim.add(IN_USE, second);
    sim.run_until(seconds(60), |sim| sim.connections()[IN_USE] == 0)
}
