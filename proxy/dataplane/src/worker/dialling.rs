//! Finds a backend for a client. No client byte is read until one has accepted, so any attempt
//! can be abandoned.

use std::sync::Arc;
use std::time::{Duration, Instant};

use hawser_net::egress::{Handshake, Step};
use rustix::io::Errno;

use super::{Connection, Worker};
use crate::choice::next_route;
use crate::counters::{ResetCause, ServiceCounters};
use crate::driver::{Descriptor, Driver, Event, Leg, Owner, Socket, Wait};
use crate::plan::{DialError, Eligibility, FailedDial, MigratedHalf, Report, Route, Symptom};
use crate::pool::Client;
use crate::socket;
use crate::table::Slot;

const DIAL_LIMIT: Duration = Duration::from_secs(10);
/// How long an attempt runs alone, beyond what its link's round trip explains.
const HEAD_START: Duration = Duration::from_millis(250);
const PARALLEL_ATTEMPTS_MAX: usize = 4;

pub(super) struct Dial {
    service: u32,
    client: Socket,
    give_up_at: Instant,
    /// Its key in the worker's `dials`.
    due: Instant,
    attempts: [Option<Attempt>; PARALLEL_ATTEMPTS_MAX],
    failures: Vec<FailedDial>,
}

struct Attempt {
    socket: Socket,
    lane: usize,
    /// The lane's count when the attempt began.
    evictions: u32,
    slow_at: Instant,
    is_proxied: bool,
    handshake: Option<Box<Handshake>>,
}

impl Attempt {
    fn timed_out(&self) -> DialError {
        if self.handshake.is_some() {
            DialError::TunnelSilent
        } else {
            DialError::Socket(Errno::TIMEDOUT)
        }
    }
}

impl<D: Driver> Worker<'_, D> {
    pub(super) fn serve(&mut self, client: Client) {
        self.desk.counters.connections.add(1);
        // An evicted connection no longer counts against the limit, but its descriptors do.
        self.close_condemned(1);
        let slot = self.connections.reserve();
        let owner = Owner::Leg { slot, leg: Leg::Client };
        let dial = Dial {
            service: client.service,
            client: self.driver.add(Descriptor::Own(client.socket), owner),
            give_up_at: self.now + DIAL_LIMIT,
            due: self.now,
            attempts: Default::default(),
            failures: Vec::new(),
        };
        self.advance(slot, Box::new(dial));
    }

    pub(super) fn on_attempt_event(&mut self, slot: Slot, number: u8, event: &Event) {
        let mut dial = self.take_dial(slot);
        let place = usize::from(number);
        let mut attempt = dial.attempts[place].take().expect("the attempt is pending");
        match self.continue_attempt(&mut attempt, event) {
            Ok(None) => dial.attempts[place] = Some(attempt),
            Ok(Some(early)) => {
                self.drop_attempts(&mut dial);
                self.attempts -= 1;
                self.count_dial(&dial, |counters, took| counters.dials_succeeded.add(took));
                let halves =
                    [MigratedHalf::default(), MigratedHalf { unsent: early, ended: false }];
                return self.begin_session(
                    slot,
                    [dial.client, attempt.socket],
                    attempt.lane,
                    halves,
                );
            }
            Err(cause) => self.fail_attempt(&mut dial, attempt, cause),
        }
        self.advance(slot, dial);
    }

    /// Once the backend is reached, returns what it has already said through a tunnel.
    fn continue_attempt(
        &mut self,
        attempt: &mut Attempt,
        event: &Event,
    ) -> Result<Option<Vec<u8>>, DialError> {
        let route = &self.lanes[attempt.lane].route;
        let (fd, received) = (self.driver.fd(&attempt.socket), self.driver.received());
        let step = match (event, &mut attempt.handshake, &route.target.proxy) {
            (Event::Broken, ..) => return Err(DialError::Socket(socket::take_error(fd))),
            (Event::Failed(errno), ..) => return Err(DialError::Socket(*errno)),
            // The backend was taken away while this was on its way.
            _ if route.evictions != attempt.evictions
                || route.eligibility == Eligibility::Excluded =>
            {
                return Err(DialError::Withdrawn);
            }
            _ if route.target.proxy.is_some() != attempt.is_proxied => {
                return Err(DialError::Withdrawn);
            }
            (_, Some(handshake), _) => handshake.feed(received).map_err(DialError::Tunnel)?,
            (_, None, Some(proxy)) => {
                let (handshake, greeting) =
                    Handshake::begin(Arc::clone(proxy), route.backend.address);
                attempt.handshake = Some(Box::new(handshake));
                Step::Send(greeting)
            }
            (_, None, None) => Step::Open { surplus: 0 },
        };
        match step {
            Step::Open { surplus } => {
                return Ok(Some(received[received.len() - surplus..].to_vec()));
            }
            Step::Send(bytes) => socket::send_small(fd, &bytes).map_err(DialError::Socket)?,
            Step::Receive => {}
        }
        self.driver.arm(&attempt.socket, Wait::Receive);
        Ok(None)
    }

    pub(super) fn advance_due_dials(&mut self) {
        // Advancing moves a dial's deadline into the future, so this ends.
        while let Some(&(_, slot)) = self.dials.first().filter(|&&(due, _)| due <= self.now) {
            let dial = self.take_dial(slot);
            self.advance(slot, dial);
        }
    }

    /// A new plan may hold the backend that a dial has been waiting for.
    pub(super) fn reconsider_dials(&mut self) {
        for (_, slot) in self.dials.clone() {
            let dial = self.take_dial(slot);
            self.advance(slot, dial);
        }
    }

    pub(super) fn abandon_dial(&mut self, slot: Slot, dial: Dial) {
        let (_, client) = self.withdraw_dial(slot, dial);
        self.driver.reset(client);
    }

    /// Returns the service and its client, untouched.
    pub(super) fn withdraw_dial(&mut self, slot: Slot, mut dial: Dial) -> (u32, Socket) {
        self.dials.remove(&(dial.due, slot));
        self.drop_attempts(&mut dial);
        (dial.service, dial.client)
    }

    fn count_dial(&self, dial: &Dial, count: impl FnOnce(&ServiceCounters, Duration)) {
        if let Some(service) = self.plan.services.iter().find(|service| service.id == dial.service)
        {
            count(&service.counters[self.index], self.now + DIAL_LIMIT - dial.give_up_at);
        }
    }

    fn take_dial(&mut self, slot: Slot) -> Box<Dial> {
        let Connection::Dialling(dial) = self.connections.take(slot) else {
            unreachable!("only dials have attempts and deadlines");
        };
        self.dials.remove(&(dial.due, slot));
        dial
    }

    /// Starts another attempt if one is due, and then either waits or gives up.
    fn advance(&mut self, slot: Slot, mut dial: Box<Dial>) {
        let service = self.plan.services.iter().position(|service| service.id == dial.service);
        let Some(service) = service.filter(|_| self.now < dial.give_up_at) else {
            return self.give_up(slot, *dial);
        };
        let settling = self.plan.services[service].settling;
        if !settling && dial.attempts.iter().flatten().all(|attempt| attempt.slow_at <= self.now) {
            for attempt in dial.attempts.iter().flatten() {
                self.report_symptom(attempt.lane, Symptom::DialSlow);
            }
            self.start_attempt(slot, &mut dial, service);
        }
        let slow_at = dial.attempts.iter().flatten().map(|attempt| attempt.slow_at).max();
        if slow_at.is_none() && !settling {
            return self.give_up(slot, *dial);
        }
        dial.due =
            slow_at.filter(|&at| at > self.now).unwrap_or(dial.give_up_at).min(dial.give_up_at);
        self.dials.insert((dial.due, slot));
        self.wake_at(dial.due);
        self.connections.put(slot, Connection::Dialling(dial));
    }

    fn start_attempt(&mut self, slot: Slot, dial: &mut Dial, service: usize) {
        // Each failure rules out one route.
        while let Some(lane) = self.next_lane(dial, service) {
            let Route { target: way, evictions, round_trip, .. } = &self.lanes[lane].route;
            let (is_proxied, evictions) = (way.proxy.is_some(), *evictions);
            let slow_at = self.now + HEAD_START + *round_trip * 2;
            let address = way.dial.ok_or(Errno::DESTADDRREQ);
            let Some(number) = self.make_room(dial, lane) else { return };
            match address.and_then(socket::dial) {
                Ok(fd) => {
                    let owner = Owner::Attempt { slot, number: number as u8 };
                    let socket = self.driver.add(Descriptor::Own(fd), owner);
                    self.driver.arm(&socket, Wait::Connected);
                    self.lanes[lane].enter();
                    self.attempts += 1;
                    dial.attempts[number] = Some(Attempt {
                        socket,
                        lane,
                        evictions,
                        slow_at,
                        is_proxied,
                        handshake: None,
                    });
                    return;
                }
                Err(errno) => self.note_failure(dial, lane, DialError::Socket(errno)),
            }
        }
    }

    fn next_lane(&mut self, dial: &Dial, service: usize) -> Option<usize> {
        let pending =
            || dial.attempts.iter().flatten().map(|attempt| &self.lanes[attempt.lane].route);
        let racing = pending().any(|route| route.eligibility == Eligibility::Usable);
        let is_untried = |route: &Route| {
            let address = route.backend.address;
            !pending().any(|pending| pending.backend.address == address)
                && !dial.failures.iter().any(|failed| failed.backend == address)
        };
        let (plan, service) = (&self.plan.services[service], &mut self.services[service]);
        let position =
            next_route(&plan.routes, plan.least_connections, racing, service.turn, is_untried)?;
        service.turn = service.turn.wrapping_add(1);
        Some(service.lanes[position])
    }

    /// A free place among the attempts for one to `lane`, if need be the oldest one's.
    fn make_room(&mut self, dial: &mut Dial, lane: usize) -> Option<usize> {
        // Parallel dials have a share of the descriptors. Beyond it, only better replaces worse.
        if self.attempts > self.dials.len() + self.shared.settings.extra_dials {
            let rank = |lane: usize| self.lanes[lane].route.rank;
            if dial.attempts.iter().flatten().any(|attempt| rank(attempt.lane) <= rank(lane)) {
                return None;
            }
            self.drop_attempts(dial);
        }
        let age = |number: &usize| dial.attempts[*number].as_ref().map(|attempt| attempt.slow_at);
        let number = (0..PARALLEL_ATTEMPTS_MAX).min_by_key(age)?;
        if let Some(oldest) = dial.attempts[number].take() {
            let cause = oldest.timed_out();
            self.fail_attempt(dial, oldest, cause);
        }
        Some(number)
    }

    fn drop_attempts(&mut self, dial: &mut Dial) {
        for number in 0..PARALLEL_ATTEMPTS_MAX {
            if let Some(attempt) = dial.attempts[number].take() {
                let cause = if attempt.slow_at <= self.now {
                    attempt.timed_out()
                } else {
                    DialError::Withdrawn
                };
                self.fail_attempt(dial, attempt, cause);
            }
        }
    }

    fn fail_attempt(&mut self, dial: &mut Dial, attempt: Attempt, cause: DialError) {
        self.note_failure(dial, attempt.lane, cause);
        self.lanes[attempt.lane].leave();
        self.attempts -= 1;
        self.driver.close(attempt.socket);
    }

    fn note_failure(&mut self, dial: &mut Dial, lane: usize, cause: DialError) {
        let Route { backend, target: way, .. } = &self.lanes[lane].route;
        dial.failures.push(FailedDial {
            backend: backend.address,
            proxy: way.proxy.clone(),
            cause,
        });
        let is_the_backends = match cause {
            DialError::Socket(errno) => way.proxy.is_none() && !socket::is_shortage(errno),
            DialError::Tunnel(refusal) => refusal.is_about_the_backend(),
            DialError::TunnelSilent => true,
            DialError::Withdrawn => false,
        };
        if is_the_backends {
            self.report_symptom(lane, Symptom::DialFailed);
        }
    }

    fn give_up(&mut self, slot: Slot, mut dial: Dial) {
        self.drop_attempts(&mut dial);
        self.count_dial(&dial, |counters, took| {
            counters.dials_failed.add(took);
            counters.resets[ResetCause::Unserved as usize].add(1);
        });
        let failures = std::mem::take(&mut dial.failures);
        self.report(Report::Unserved { service: dial.service, failures });
        self.abandon_dial(slot, dial);
        self.free(slot);
    }
}
