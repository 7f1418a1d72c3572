//! Finds a backend for each client. The best backend is tried first, the next at once if that
//! fails, and the next in parallel if it is slow.
//!
//! No client byte is read until a backend has accepted, so any attempt can be abandoned.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::dial_attempt::{Attempt, AttemptStatus};
use super::routing_table::{BackendId, BackupUse, RoutingTable};
use super::session::Established;
use super::source_rotation::SourceRotation;
use crate::counters::ResetCause;
use crate::driver::{Descriptor, Driver, Event, Leg, Owner, Socket};
use crate::migrated::MigratedHalf;
use crate::record::ConnectionRecord;
use crate::report::{DialError, FailedDial, Report, Symptom};
use crate::report_queue::ReportQueue;
use crate::shared::Client;
use crate::socket;
use crate::table::Slot;

/// How long a client waits for any backend before it is reset.
const DIAL_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a client waits for a silent primary before a backup is dialled too. A lost SYN is sent
/// again after 1 s, and must not send the client to a backup.
const BACKUP_DELAY: Duration = Duration::from_millis(2_500);
const PARALLEL_ATTEMPTS_MAX: usize = 4;
/// The most backends to try for one client, so that an outage of many does not multiply the work.
const ATTEMPTS_MAX: usize = 16;

/// One client's search for a backend. Between events it is stored in the connection table.
pub(super) struct Dial {
    slot: Slot,
    service: u32,
    client: Socket,
    started_at: Instant,
    /// This is later than `started_at` if the client had to wait for the first verdicts.
    first_attempt_at: Option<Instant>,
    /// When the dial next needs attention. This begins its key in `Dialer::deadlines`.
    deadline: Instant,
    attempts: [Option<Attempt>; PARALLEL_ATTEMPTS_MAX],
    failures: Vec<FailedDial>,
}

impl Dial {
    pub(super) fn service(&self) -> u32 {
        self.service
    }

    pub(super) fn deadline(&self) -> Instant {
        self.deadline
    }

    pub(super) fn record(&self, driver: &impl Driver, now: Instant) -> ConnectionRecord {
        ConnectionRecord {
            client: socket::peer_address(driver.fd(&self.client)),
            backend: None,
            age: now.saturating_duration_since(self.started_at),
            bytes: [0; 2],
        }
    }

    /// Resets the client, and counts and logs that.
    fn reset(
        self,
        cause: ResetCause,
        routing: &RoutingTable,
        driver: &mut impl Driver,
        now: Instant,
    ) {
        if let Some(counters) = routing.service_counters(self.service) {
            counters.count_reset(cause);
        }
        if let Some(service) = routing.service(self.service)
            && let Some(access_log) = &service.connections.access_log
        {
            access_log.add(self.record(driver, now), Some(cause), now);
        }
        driver.reset(self.client);
    }

    fn attempts(&self) -> impl Iterator<Item = &Attempt> + Clone {
        self.attempts.iter().flatten()
    }

    /// Returns when backups stop waiting for the attempts to primaries.
    fn backups_at(&self) -> Instant {
        self.first_attempt_at.unwrap_or(self.started_at) + BACKUP_DELAY
    }

    fn backup_use(&self, now: Instant) -> BackupUse {
        if self.failures.len() + self.attempts().count() + 1 == ATTEMPTS_MAX {
            // Many primaries that have just failed must not use up all of the client's attempts.
            BackupUse::First
        } else if now < self.backups_at() {
            BackupUse::AfterPrimaries
        } else {
            BackupUse::InOrder
        }
    }

    /// Records that a backend could not be reached, and reports it if the backend is to blame.
    fn record_failure(
        &mut self,
        backend: BackendId,
        cause: DialError,
        routing: &mut RoutingTable,
        now: Instant,
    ) {
        let route = routing.route(backend);
        let proxy = route.target.proxy.clone();
        let is_backend_at_fault = match cause {
            DialError::Socket(errno) => proxy.is_none() && !socket::is_local_shortage(errno),
            DialError::Tunnel(refusal) => refusal.is_about_the_backend(),
            DialError::TunnelTimeout => true,
            DialError::Cancelled => false,
        };
        self.failures.push(FailedDial { backend: route.backend.address, proxy, cause });
        if is_backend_at_fault {
            routing.report_symptom(backend, Symptom::DialFailed, now);
        }
    }
}

#[must_use]
pub(super) enum DialStatus {
    /// The caller must store the dial, and resume it at its deadline.
    Pending(Box<Dial>),
    Connected(Established),
    /// No backend could be reached, and the client has been reset.
    Failed,
}

pub(super) struct Dialer<'a> {
    /// The deadline, slot and service of every pending dial, except the one being handled.
    deadlines: BTreeSet<(Instant, Slot, u32)>,
    /// The number of attempts over all dials. Each holds a descriptor.
    attempt_count: usize,
    /// How many attempts there may be beyond one for each dial.
    extra_attempts_max: usize,
    sources: SourceRotation<'a>,
    reports: &'a ReportQueue,
}

impl<'a> Dialer<'a> {
    pub(super) fn new(extra_attempts_max: usize, reports: &'a ReportQueue) -> Self {
        let sources = SourceRotation::new(reports);
        Self { deadlines: BTreeSet::new(), attempt_count: 0, extra_attempts_max, sources, reports }
    }

    /// Begins the dial of a new client, for which the caller has reserved `slot`.
    pub(super) fn start(
        &mut self,
        slot: Slot,
        client: Client,
        routing: &mut RoutingTable,
        driver: &mut impl Driver,
        now: Instant,
    ) -> DialStatus {
        let owner = Owner::Leg { slot, leg: Leg::Client };
        let dial = Dial {
            slot,
            service: client.service,
            client: driver.add(Descriptor::Owned(client.socket), owner),
            started_at: now,
            first_attempt_at: None,
            deadline: now,
            attempts: Default::default(),
            failures: Vec::new(),
        };
        self.advance(Box::new(dial), routing, driver, now)
    }

    /// Continues a dial after its deadline has passed or the plan has changed.
    pub(super) fn resume(
        &mut self,
        dial: Box<Dial>,
        routing: &mut RoutingTable,
        driver: &mut impl Driver,
        now: Instant,
    ) -> DialStatus {
        self.remove_deadline(&dial);
        self.advance(dial, routing, driver, now)
    }

    /// Continues a dial after an event on the socket of its attempt at `index`.
    pub(super) fn on_attempt_event(
        &mut self,
        mut dial: Box<Dial>,
        index: u8,
        event: &Event,
        routing: &mut RoutingTable,
        driver: &mut impl Driver,
        now: Instant,
    ) -> DialStatus {
        self.remove_deadline(&dial);
        let index = usize::from(index);
        let mut attempt = dial.attempts[index].take().expect("the attempt is pending");
        let mut status = attempt.on_event(event, routing.route(attempt.backend()), driver);
        if let Ok(AttemptStatus::Connected { .. }) = status
            && let Some(service) = routing.service(dial.service)
            && let Some(version) = service.connections.dial.send_proxy
        {
            status = attempt.send_header(version, &dial.client, driver).and(status);
        }
        match status {
            Ok(AttemptStatus::Pending) => dial.attempts[index] = Some(attempt),
            Ok(AttemptStatus::Connected { early_bytes }) => {
                return self.succeed(*dial, attempt, early_bytes, routing, driver, now);
            }
            Err(cause) => self.fail_attempt(&mut dial, attempt, cause, routing, driver, now),
        }
        self.advance(dial, routing, driver, now)
    }

    /// Ends a dial without a result. Returns the client's socket, from which nothing was read.
    pub(super) fn cancel(
        &mut self,
        mut dial: Dial,
        routing: &mut RoutingTable,
        driver: &mut impl Driver,
        now: Instant,
    ) -> Socket {
        self.remove_deadline(&dial);
        self.cancel_attempts(&mut dial, routing, driver, now);
        dial.client
    }

    /// Ends a dial because the worker is stopping, and resets its client.
    pub(super) fn stop(
        &mut self,
        mut dial: Dial,
        routing: &mut RoutingTable,
        driver: &mut impl Driver,
        now: Instant,
    ) {
        self.remove_deadline(&dial);
        self.cancel_attempts(&mut dial, routing, driver, now);
        dial.reset(ResetCause::Stopping, routing, driver, now);
    }

    /// Returns the slots of these services' pending dials, earliest deadline first.
    pub(super) fn pending_in(&self, services: &[u32]) -> Vec<Slot> {
        let dials = self.deadlines.iter().filter(|(_, _, service)| services.contains(service));
        dials.map(|&(_, slot, _)| slot).collect()
    }

    /// Returns the slot of the dial with the earliest deadline, if that deadline has passed.
    pub(super) fn first_due(&self, now: Instant) -> Option<Slot> {
        let &(deadline, slot, _) = self.deadlines.first()?;
        if deadline <= now { Some(slot) } else { None }
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.deadlines.first().map(|&(deadline, ..)| deadline)
    }

    #[cfg(test)]
    pub(super) fn attempt_count(&self) -> usize {
        self.attempt_count
    }

    #[cfg(test)]
    pub(super) fn dial_count(&self) -> usize {
        self.deadlines.len()
    }

    fn remove_deadline(&mut self, dial: &Dial) {
        self.deadlines.remove(&(dial.deadline, dial.slot, dial.service));
    }

    /// Starts another attempt if one is due, and then sets the dial's next deadline or fails it.
    fn advance(
        &mut self,
        mut dial: Box<Dial>,
        routing: &mut RoutingTable,
        driver: &mut impl Driver,
        now: Instant,
    ) -> DialStatus {
        let timeout_at = dial.started_at + DIAL_TIMEOUT;
        let is_settling = match routing.service(dial.service) {
            Some(service) if now < timeout_at => service.settling,
            _ => return self.fail(*dial, routing, driver, now),
        };
        if !is_settling && dial.attempts().all(|attempt| attempt.is_slow(now)) {
            for attempt in dial.attempts() {
                routing.report_symptom(attempt.backend(), Symptom::DialSlow, now);
            }
            self.start_attempt(&mut dial, routing, driver, now);
        }
        let all_slow_at = dial.attempts().map(Attempt::slow_at).max();
        if all_slow_at.is_none() && !is_settling {
            return self.fail(*dial, routing, driver, now);
        }
        dial.deadline = match all_slow_at {
            Some(all_slow_at) if all_slow_at > now => all_slow_at.min(timeout_at),
            Some(_) if now < dial.backups_at() && routing.has_backup(dial.service) => {
                dial.backups_at().min(timeout_at)
            }
            _ => timeout_at,
        };
        self.deadlines.insert((dial.deadline, dial.slot, dial.service));
        DialStatus::Pending(dial)
    }

    /// Starts an attempt to the best backend that the dial has not tried, if there is one.
    fn start_attempt(
        &mut self,
        dial: &mut Dial,
        routing: &mut RoutingTable,
        driver: &mut impl Driver,
        now: Instant,
    ) {
        dial.first_attempt_at.get_or_insert(now);
        while dial.failures.len() + dial.attempts().count() < ATTEMPTS_MAX {
            let in_progress = dial.attempts().map(Attempt::backend);
            let chosen = routing.choose_backend(
                dial.service,
                in_progress,
                &dial.failures,
                dial.backup_use(now),
            );
            let Some(backend) = chosen else { return };
            let Some(index) = self.make_room(dial, backend, routing, driver, now) else { return };
            let owner = Owner::Attempt { slot: dial.slot, index: index as u8 };
            match self.sources.start_connect(backend, routing, now) {
                Ok(fd) => {
                    let route = routing.route(backend);
                    let attempt = Attempt::start(fd, backend, route, owner, driver, now);
                    routing.acquire(backend);
                    self.attempt_count += 1;
                    dial.attempts[index] = Some(attempt);
                    return;
                }
                Err(errno) => dial.record_failure(backend, DialError::Socket(errno), routing, now),
            }
        }
    }

    /// Returns a free index in `dial.attempts` for an attempt to `backend`, ending the oldest
    /// attempt if all are in use. Returns `None` if no descriptor can be spared for the attempt.
    fn make_room(
        &mut self,
        dial: &mut Dial,
        backend: BackendId,
        routing: &mut RoutingTable,
        driver: &mut impl Driver,
        now: Instant,
    ) -> Option<usize> {
        // Parallel attempts have a budget of descriptors. Once it is spent, a new attempt can only
        // replace the dial's present ones, and only if its backend ranks better than all of theirs.
        if self.attempt_count > self.deadlines.len() + self.extra_attempts_max {
            let rank = routing.route(backend).rank;
            if dial.attempts().any(|attempt| routing.route(attempt.backend()).rank <= rank) {
                return None;
            }
            self.cancel_attempts(dial, routing, driver, now);
        }
        // `None` sorts first, so an unused index is preferred to the oldest attempt's.
        let slow_at = |&index: &usize| dial.attempts[index].as_ref().map(Attempt::slow_at);
        let index = (0..PARALLEL_ATTEMPTS_MAX).min_by_key(slow_at)?;
        if let Some(oldest) = dial.attempts[index].take() {
            let cause = oldest.timeout_error();
            self.fail_attempt(dial, oldest, cause, routing, driver, now);
        }
        Some(index)
    }

    /// Ends all of a dial's attempts. Those that were already slow count as timed out.
    fn cancel_attempts(
        &mut self,
        dial: &mut Dial,
        routing: &mut RoutingTable,
        driver: &mut impl Driver,
        now: Instant,
    ) {
        for index in 0..PARALLEL_ATTEMPTS_MAX {
            let Some(attempt) = dial.attempts[index].take() else { continue };
            let cause =
                if attempt.is_slow(now) { attempt.timeout_error() } else { DialError::Cancelled };
            self.fail_attempt(dial, attempt, cause, routing, driver, now);
        }
    }

    fn fail_attempt(
        &mut self,
        dial: &mut Dial,
        attempt: Attempt,
        cause: DialError,
        routing: &mut RoutingTable,
        driver: &mut impl Driver,
        now: Instant,
    ) {
        dial.record_failure(attempt.backend(), cause, routing, now);
        routing.release(attempt.backend());
        self.attempt_count -= 1;
        driver.close(attempt.into_socket());
    }

    /// Ends a dial whose attempt `winner` has reached its backend.
    fn succeed(
        &mut self,
        mut dial: Dial,
        winner: Attempt,
        early_bytes: Vec<u8>,
        routing: &mut RoutingTable,
        driver: &mut impl Driver,
        now: Instant,
    ) -> DialStatus {
        self.cancel_attempts(&mut dial, routing, driver, now);
        // The winner's backend is not released, because the session goes on using it.
        self.attempt_count -= 1;
        if let Some(counters) = routing.service_counters(dial.service) {
            counters.dials_succeeded.add(now - dial.started_at);
        }
        routing.backend_counters(winner.backend()).connections.add(1);
        let bytes = [0, early_bytes.len() as u64];
        if !early_bytes.is_empty() {
            routing.backend_counters(winner.backend()).bytes[Leg::Backend as usize]
                .add(early_bytes.len());
        }
        DialStatus::Connected(Established {
            backend: winner.backend(),
            legs: [dial.client, winner.into_socket()],
            halves: [
                MigratedHalf::default(),
                MigratedHalf { unsent: early_bytes, ..MigratedHalf::default() },
            ],
            has_responded: false,
            accepted_at: dial.started_at,
            bytes,
        })
    }

    /// Ends a dial that has run out of backends or of time, and resets its client.
    fn fail(
        &mut self,
        mut dial: Dial,
        routing: &mut RoutingTable,
        driver: &mut impl Driver,
        now: Instant,
    ) -> DialStatus {
        self.cancel_attempts(&mut dial, routing, driver, now);
        if let Some(counters) = routing.service_counters(dial.service) {
            counters.dials_failed.add(now - dial.started_at);
        }
        let failures = std::mem::take(&mut dial.failures);
        self.reports.send(Report::NoBackend { service: dial.service, failures });
        dial.reset(ResetCause::NoBackend, routing, driver, now);
        DialStatus::Failed
    }
}
