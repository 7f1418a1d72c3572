//! Finds a backend for a client. No client byte is read until one has accepted, so any attempt
//! can be abandoned.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use rustix::io::Errno;

use super::{Connection, Worker};
use crate::dataplane::choice::next_route;
use crate::dataplane::driver::{Descriptor, Driver, Event, Leg, Owner, Socket, Wait};
use crate::dataplane::plan::{Report, Route, Symptom, Usage};
use crate::dataplane::pool::Client;
use crate::dataplane::socket;
use crate::dataplane::table::Slot;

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
    failures: Vec<(SocketAddr, Errno)>,
}

struct Attempt {
    socket: Socket,
    lane: usize,
    /// The lane's count when the attempt began.
    evictions: u32,
    slow_at: Instant,
}

impl<D: Driver> Worker<'_, D> {
    pub(super) fn serve(&mut self, client: Client) {
        self.desk.counters.connections.add(1);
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
        let attempt = dial.attempts[usize::from(number)].take().expect("the attempt is pending");
        let route = &self.lanes[attempt.lane].route;
        let errno = match event {
            Event::Broken => socket::take_error(self.driver.fd(&attempt.socket)),
            Event::Failed(errno) => *errno,
            // The backend was taken away while this was on its way.
            _ if route.evictions != attempt.evictions || route.usage == Usage::Never => {
                Errno::CANCELED
            }
            _ => {
                self.drop_attempts(&mut dial);
                return self.begin_session(slot, dial.client, attempt.socket, attempt.lane);
            }
        };
        self.fail_attempt(&mut dial, attempt, errno);
        self.advance(slot, dial);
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
        for (_, slot) in std::mem::take(&mut self.dials) {
            let dial = self.take_dial(slot);
            self.advance(slot, dial);
        }
    }

    pub(super) fn abandon_dial(&mut self, slot: Slot, mut dial: Dial) {
        self.dials.remove(&(dial.due, slot));
        self.drop_attempts(&mut dial);
        self.driver.reset(dial.client);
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
            let Route { backend, evictions, round_trip, .. } = &self.lanes[lane].route;
            let (address, evictions) = (backend.address, *evictions);
            let slow_at = self.now + HEAD_START + *round_trip * 2;
            match socket::dial(address) {
                Ok(fd) => {
                    let number = self.make_room(dial);
                    let owner = Owner::Attempt { slot, number: number as u8 };
                    let socket = self.driver.add(Descriptor::Own(fd), owner);
                    self.driver.arm(&socket, Wait::Connected);
                    self.lanes[lane].enter();
                    dial.attempts[number] = Some(Attempt { socket, lane, evictions, slow_at });
                    return;
                }
                Err(errno) => self.note_failure(dial, lane, errno),
            }
        }
    }

    fn next_lane(&mut self, dial: &Dial, service: usize) -> Option<usize> {
        let pending =
            || dial.attempts.iter().flatten().map(|attempt| &self.lanes[attempt.lane].route);
        let racing = pending().any(|route| route.usage == Usage::Normal);
        let is_untried = |route: &Route| {
            let address = route.backend.address;
            !pending().any(|pending| pending.backend.address == address)
                && !dial.failures.iter().any(|&(failed, _)| failed == address)
        };
        let (plan, service) = (&self.plan.services[service], &mut self.services[service]);
        let position = next_route(&plan.routes, plan.spread, racing, service.turn, is_untried)?;
        service.turn = service.turn.wrapping_add(1);
        Some(service.lanes[position])
    }

    /// A free place among the attempts, if need be the oldest one's.
    fn make_room(&mut self, dial: &mut Dial) -> usize {
        let age = |number: &usize| dial.attempts[*number].as_ref().map(|attempt| attempt.slow_at);
        let number = (0..PARALLEL_ATTEMPTS_MAX).min_by_key(age).unwrap_or(0);
        if let Some(oldest) = dial.attempts[number].take() {
            self.fail_attempt(dial, oldest, Errno::TIMEDOUT);
        }
        number
    }

    fn drop_attempts(&mut self, dial: &mut Dial) {
        for number in 0..PARALLEL_ATTEMPTS_MAX {
            if let Some(attempt) = dial.attempts[number].take() {
                let errno =
                    if attempt.slow_at <= self.now { Errno::TIMEDOUT } else { Errno::CANCELED };
                self.fail_attempt(dial, attempt, errno);
            }
        }
    }

    fn fail_attempt(&mut self, dial: &mut Dial, attempt: Attempt, errno: Errno) {
        self.note_failure(dial, attempt.lane, errno);
        self.lanes[attempt.lane].leave();
        self.driver.close(attempt.socket);
    }

    fn note_failure(&mut self, dial: &mut Dial, lane: usize, errno: Errno) {
        dial.failures.push((self.lanes[lane].route.backend.address, errno));
        if errno != Errno::CANCELED && !socket::is_shortage(errno) {
            self.report_symptom(lane, Symptom::DialFailed);
        }
    }

    fn give_up(&mut self, slot: Slot, mut dial: Dial) {
        self.drop_attempts(&mut dial);
        let failures = std::mem::take(&mut dial.failures);
        self.report(Report::Unserved { service: dial.service, failures });
        self.abandon_dial(slot, dial);
        self.free(slot);
    }
}
