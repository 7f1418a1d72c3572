//! Times the requests for a list: often after a change among the servers, and otherwise seldom.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::peer::DiscoveryPeer;
use crate::Address;
use crate::judge::State;
use crate::probe_interval::ProbeInterval;

/// The mean times between two requests, at the default probe interval.
#[derive(Clone, Copy)]
pub(super) struct PollSchedule {
    /// This applies to the first `polls_after_change` requests after the start and after a change.
    pub(super) after_change: Duration,
    pub(super) polls_after_change: u32,
    pub(super) settled: Duration,
    /// Each time varies at random by this fraction, either way.
    pub(super) jitter: f32,
}

impl PollSchedule {
    pub(super) const fn fixed(period: Duration) -> Self {
        Self { after_change: period, polls_after_change: 0, settled: period, jitter: 0.2 }
    }
}

pub(super) struct PollTimer {
    schedule: PollSchedule,
    interval: ProbeInterval,
    peers: watch::Receiver<Vec<DiscoveryPeer>>,
    known_servers: BTreeSet<Server>,
    polls_since_change: u32,
}

/// What counts as a change about a peer. Its place in the order and an overdue probe do not.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Server {
    address: Address,
    is_member: bool,
    is_up: bool,
}

impl PollTimer {
    pub(super) fn new(
        schedule: PollSchedule,
        interval: ProbeInterval,
        peers: watch::Receiver<Vec<DiscoveryPeer>>,
    ) -> Self {
        let known_servers = servers(&peers.borrow());
        Self { schedule, interval, peers, known_servers, polls_since_change: 0 }
    }

    /// Waits until the next request is due.
    pub(super) async fn wait(&mut self) {
        let PollSchedule { after_change, polls_after_change, settled, .. } = self.schedule;
        if self.polls_since_change >= polls_after_change {
            let further = self.randomize(settled.saturating_sub(after_change));
            let change = self.peers.wait_for(|peers| servers(peers) != self.known_servers);
            let _ = timeout(further, change).await;
        }
        let current = servers(&self.peers.borrow());
        if current != self.known_servers {
            self.known_servers = current;
            self.polls_since_change = 0;
        }
        self.polls_since_change = self.polls_since_change.saturating_add(1);
        // Every node sees a change at the same moment, so none of them asks at once.
        sleep(self.randomize(after_change)).await;
    }

    fn randomize(&self, period: Duration) -> Duration {
        let jitter = self.schedule.jitter;
        self.interval.scale(period).mul_f32(1.0 - jitter + 2.0 * jitter * fastrand::f32())
    }
}

fn servers(peers: &[DiscoveryPeer]) -> BTreeSet<Server> {
    let server = |peer: &DiscoveryPeer| Server {
        address: peer.address,
        is_member: peer.is_member,
        is_up: peer.is_ready() || peer.state == State::Suspect,
    };
    peers.iter().map(server).collect()
}

#[cfg(test)]
mod tests {
    use std::net::SocketAddr;

    use futures_util::FutureExt;

    use super::*;

    fn peer(state: State) -> Vec<DiscoveryPeer> {
        let address = SocketAddr::from(([10, 0, 0, 1], 6443)).into();
        vec![DiscoveryPeer { address, name: None, state, is_member: true }]
    }

    #[test]
    fn polls_are_frequent_only_after_the_start_and_after_a_change() {
        let schedule = PollSchedule {
            after_change: Duration::from_millis(1),
            polls_after_change: 2,
            settled: Duration::from_secs(3600),
            jitter: 0.2,
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        runtime.block_on(async {
            let (peers, receiver) = watch::channel(peer(State::Ready));
            let mut timer = PollTimer::new(schedule, ProbeInterval::DEFAULT, receiver);
            let soon = Duration::from_secs(30);
            timeout(soon, timer.wait()).await.unwrap();
            timeout(soon, timer.wait()).await.unwrap();
            {
                let mut settled = std::pin::pin!(timer.wait());
                peers.send_replace(peer(State::Suspect));
                assert!(timeout(Duration::from_millis(100), &mut settled).await.is_err());
                peers.send_replace(peer(State::Down));
                assert!((&mut settled).now_or_never().is_none(), "it asks at once");
                timeout(soon, settled).await.unwrap();
            }
            timeout(soon, timer.wait()).await.unwrap();
            assert!(timeout(Duration::from_millis(100), timer.wait()).await.is_err());
        });
    }
}
