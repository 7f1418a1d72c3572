//! Decides when to reset the connections that the other listener on a shared port carries, so that
//! their clients return through hawser. It is pure.
//!
//! Those connections work, so this is a planned move, and follows a [`Schedule`]. This module adds
//! what is special to it: a failed backend ends the wait, and clients that return stop it.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use hawser_net::moves::{Activity, Pace, RETURN_WINDOW, ROUND_INTERVAL, Schedule};

use super::socket_table::TcpSocket;

/// A failure may be one that all backends share, and a reset would then not help. In this time the
/// others are probed, and the caller postpones the resets if none passes.
const WITNESS_WAIT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct ReclaimPolicy {
    /// This is set while there are connections to reclaim.
    schedule: Option<Schedule>,
    /// From this time on, every connection is reset at once.
    urgent_at: Option<Instant>,
    last_round: Option<Round>,
    repaired_at: Option<Instant>,
    /// Clients have returned to the other listener, so more resets would only hurt them.
    has_stopped: bool,
}

struct Round {
    at: Instant,
    /// The inodes of the connections that the other listener had then, or in an earlier round.
    inodes: HashSet<u64>,
}

impl ReclaimPolicy {
    pub(crate) fn has_stopped(&self) -> bool {
        self.has_stopped
    }

    pub(crate) fn is_urgent(&self, now: Instant) -> bool {
        self.urgent_at.is_some_and(|at| now >= at)
    }

    /// The other listener's connections may lead to the evicted backend, and would hang there.
    pub(crate) fn on_eviction(&mut self, now: Instant) {
        self.urgent_at = Some(now);
    }

    /// A backend has failed. It is not evicted unless hawser itself has connections to it.
    pub(crate) fn on_backend_failure(&mut self, now: Instant) {
        self.urgent_at.get_or_insert(now + WITNESS_WAIT);
    }

    /// Broken steering explains why clients went to the other listener, so they are reclaimed
    /// again. If it keeps breaking, they would be reset without end.
    pub(crate) fn on_steering_repaired(&mut self, now: Instant) {
        if self.repaired_at.is_none_or(|at| now >= at + RETURN_WINDOW) {
            *self = Self::default();
        }
        self.repaired_at = Some(now);
    }

    /// Takes the connections that the other listener has now. `random_delay` is used if they are
    /// the first ones.
    pub(crate) fn on_connections(
        &mut self,
        now: Instant,
        connections: &[TcpSocket],
        random_delay: Duration,
    ) {
        if connections.is_empty() {
            self.schedule = None;
            self.urgent_at = None;
            return;
        }
        self.schedule.get_or_insert(Schedule::together(now, Pace::RECLAIM, random_delay));
        if let Some(round) = &self.last_round
            && now < round.at + RETURN_WINDOW
            && connections.iter().any(|connection| !round.inodes.contains(&connection.inode))
        {
            self.has_stopped = true;
        }
    }

    /// No backend is ready. The wait begins again when one is, since every node sees that at once.
    pub(crate) fn postpone(&mut self) {
        self.schedule = None;
        self.urgent_at = None;
    }

    /// When [`Self::select`] may next return any connection.
    pub(crate) fn next_round(&self, now: Instant) -> Option<Instant> {
        if self.has_stopped {
            return None;
        }
        let starts_at = self.schedule.as_ref()?.starts_at();
        let due_at = self.urgent_at.map_or(starts_at, |urgent_at| urgent_at.min(starts_at));
        Some(due_at.max(now + ROUND_INTERVAL))
    }

    /// Returns the connections to reset now.
    pub(crate) fn select(&self, now: Instant, connections: &[TcpSocket]) -> Vec<TcpSocket> {
        let Some(schedule) = &self.schedule else { return Vec::new() };
        if self.has_stopped {
            return Vec::new();
        }
        if self.is_urgent(now) {
            return connections.to_vec();
        }
        let allowance = schedule.allowance(now);
        let is_due = |socket: &&TcpSocket| {
            allowance.overdue > 0 || socket.activity.is_some_and(Activity::is_quiet)
        };
        connections.iter().filter(is_due).take(allowance.due as usize).cloned().collect()
    }

    /// Some of these connections, which are all that the other listener had, have been reset.
    pub(crate) fn on_reset(&mut self, now: Instant, connections: &[TcpSocket]) {
        if let Some(schedule) = &mut self.schedule {
            schedule.on_round(now);
        }
        // A listing can miss a socket while others open and close, so earlier rounds still count.
        let recent_round = self.last_round.take().filter(|round| now < round.at + RETURN_WINDOW);
        let mut inodes = recent_round.map(|round| round.inodes).unwrap_or_default();
        inodes.extend(connections.iter().map(|connection| connection.inode));
        self.last_round = Some(Round { at: now, inodes });
    }
}

#[cfg(test)]
mod tests {
    use hawser_net::moves::RESETS_PER_ROUND_MAX;

    use super::*;

    const DELAY: Duration = Duration::from_secs(4);

    fn connection(inode: u64, idle_millis: u64) -> TcpSocket {
        let idle_for = Duration::from_millis(idle_millis);
        let activity = Activity { idle_for, is_answered: true, has_queued_bytes: false };
        let local = "127.0.0.1:6443".parse().unwrap();
        TcpSocket { local, remote_port: 1, inode, activity: Some(activity), id: None }
    }

    fn idle(inode: u64) -> TcpSocket {
        connection(inode, 8_990)
    }

    fn busy(inode: u64) -> TcpSocket {
        connection(inode, 10)
    }

    /// Runs one round, and returns the inodes that were reset.
    fn round(policy: &mut ReclaimPolicy, now: Instant, connections: &[TcpSocket]) -> Vec<u64> {
        policy.on_connections(now, connections, DELAY);
        let selected = policy.select(now, connections);
        if !selected.is_empty() {
            policy.on_reset(now, connections);
        }
        selected.iter().map(|connection| connection.inode).collect()
    }

    #[test]
    fn quiet_connections_go_after_the_random_delay_and_busy_ones_at_the_deadline() {
        let (mut policy, start) = (ReclaimPolicy::default(), Instant::now());
        assert_eq!(round(&mut policy, start, &[idle(1), busy(2)]), [0; 0]);
        assert_eq!(policy.next_round(start), Some(start + DELAY));
        assert_eq!(round(&mut policy, start + DELAY, &[idle(1), busy(2)]), [1]);
        let deadline = start + DELAY + Pace::RECLAIM.quiet_wait;
        assert_eq!(round(&mut policy, deadline - ROUND_INTERVAL, &[busy(2)]), [0; 0]);
        assert_eq!(round(&mut policy, deadline, &[busy(2)]), [2]);
        round(&mut policy, deadline + ROUND_INTERVAL, &[]);
        assert_eq!((policy.next_round(deadline), policy.has_stopped()), (None, false));
    }

    #[test]
    fn five_thousand_busy_connections_are_reset_at_a_bounded_rate_within_30_s() {
        let (mut policy, start) = (ReclaimPolicy::default(), Instant::now());
        let mut connections: Vec<_> = (1..=5_000).map(busy).collect();
        policy.on_connections(start, &connections, Pace::RECLAIM.steady_for + Pace::RECLAIM.window);
        let mut now = start;
        while now < start + Duration::from_secs(30) {
            let reset = round(&mut policy, now, &connections);
            assert!(reset.len() <= RESETS_PER_ROUND_MAX as usize);
            connections.retain(|connection| !reset.contains(&connection.inode));
            assert_eq!(round(&mut policy, now, &connections), [0; 0], "two rounds at once");
            now += ROUND_INTERVAL;
        }
        assert_eq!(connections.len(), 0);
    }

    #[test]
    fn an_eviction_ends_the_wait_for_the_connections_of_that_moment_only() {
        let (mut policy, start) = (ReclaimPolicy::default(), Instant::now());
        round(&mut policy, start, &[busy(1)]);
        policy.on_eviction(start);
        assert_eq!(round(&mut policy, start, &[busy(1)]), [1]);

        let later = start + RETURN_WINDOW;
        policy.on_eviction(start);
        round(&mut policy, later, &[]);
        assert_eq!(round(&mut policy, later, &[idle(2)]), [0; 0]);
        assert_eq!(round(&mut policy, later + DELAY, &[idle(2)]), [2]);
    }

    #[test]
    fn a_failure_ends_the_wait_only_if_another_backend_stays_ready() {
        for is_shared_by_all in [false, true] {
            let (mut policy, start) = (ReclaimPolicy::default(), Instant::now());
            policy.on_backend_failure(start);
            assert_eq!(round(&mut policy, start, &[busy(1)]), [0; 0]);
            assert_eq!(policy.next_round(start), Some(start + WITNESS_WAIT));
            if is_shared_by_all {
                policy.postpone();
            }
            let reset = round(&mut policy, start + WITNESS_WAIT, &[busy(1)]);
            assert_eq!(reset.is_empty(), is_shared_by_all);
        }
    }

    #[test]
    fn steering_that_keeps_breaking_is_forgiven_once() {
        let (mut policy, start) = (ReclaimPolicy::default(), Instant::now());
        let mut resets = Vec::new();
        for inode in 1..=5 {
            let now = start + 2 * DELAY * inode;
            policy.on_steering_repaired(now);
            round(&mut policy, now, &[idle(inode.into())]);
            resets.extend(round(&mut policy, now + DELAY, &[idle(inode.into())]));
        }
        assert_eq!((resets, policy.has_stopped()), (vec![1], true));
    }

    #[test]
    fn the_wait_begins_again_after_an_outage() {
        let (mut policy, start) = (ReclaimPolicy::default(), Instant::now());
        round(&mut policy, start, &[idle(1)]);
        policy.on_eviction(start);
        policy.postpone();
        assert_eq!(round(&mut policy, start + 5 * DELAY, &[idle(1)]), [0; 0]);
        assert_eq!(round(&mut policy, start + 6 * DELAY, &[idle(1)]), [1]);
    }

    #[test]
    fn a_client_that_returns_to_the_other_listener_stops_it_even_when_a_backend_fails() {
        let (mut policy, start) = (ReclaimPolicy::default(), Instant::now());
        round(&mut policy, start, &[idle(1)]);
        assert_eq!(round(&mut policy, start + DELAY, &[idle(1), idle(2)]), [1, 2]);
        round(&mut policy, start + 2 * DELAY, &[]);
        round(&mut policy, start + 3 * DELAY, &[idle(3)]);
        assert!(policy.has_stopped());

        policy.on_eviction(start);
        assert_eq!(round(&mut policy, start + 2 * RETURN_WINDOW, &[idle(3)]), [0; 0]);
        assert_eq!(policy.next_round(start), None);
    }
}
