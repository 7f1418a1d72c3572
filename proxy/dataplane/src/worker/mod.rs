//! One worker's event loop. It takes no lock and waits for nothing but its own driver.

mod accepting;
mod carrying;
mod dialling;
mod evicting;
mod planning;
mod relaying;
#[cfg(test)]
mod tests;
mod timer;
mod watching;

use std::collections::{BTreeSet, VecDeque};
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use slab::Slab;

use self::accepting::Listener;
use self::dialling::Dial;
use self::planning::{Lane, Service};
use self::relaying::Session;
use self::timer::Timer;
use self::watching::Watch;
use super::counters::ResetCause;
use super::driver::{Descriptor, Driver, Event, Leg, Owner, Socket, Wait};
use super::pipes::Pipes;
use super::plan::{Mode, Plan, Report};
use super::pool::{Desk, Mail, Shared};
use super::table::{Slot, Table};

/// What was not returned when a worker ended. Anything but zero is a leak.
pub struct Leaks {
    pub buffers: usize,
    pub pipes: usize,
}

enum Connection {
    Dialling(Box<Dial>),
    Relaying(Session),
}

pub(super) struct Worker<'a, D> {
    shared: &'a Shared,
    index: usize,
    desk: &'a Desk,
    driver: D,
    pipes: Pipes,
    bell: Socket,
    timer: Timer,
    /// Read once for each turn.
    now: Instant,

    plan: Arc<Plan>,
    services: Vec<Service>,
    lanes: Slab<Lane>,
    /// Some lane has connections from before its last eviction, or `condemned` is not empty.
    evicting: bool,
    /// The legs of evicted connections whose clients have been told.
    condemned: Vec<[Socket; 2]>,
    /// The plan has just turned to `Mode::Pause`.
    pausing: bool,

    listeners: Vec<Listener>,
    resume_accepting_at: Option<Instant>,
    /// Given up for a moment when descriptors run out, so that clients can still be refused.
    spare: Option<OwnedFd>,
    next_worker: usize,

    connections: Table<Connection>,
    /// Halves with something to splice, oldest first. A slot may have been reused meanwhile.
    bulk: VecDeque<(Slot, Leg)>,
    last_spliced: Option<Slot>,
    /// When each dial needs attention next.
    dials: BTreeSet<(Instant, Slot)>,
    /// The dials' sockets to backends.
    attempts: usize,
    watch: Watch,
}

impl<'a, D: Driver> Worker<'a, D> {
    pub(super) fn new(shared: &'a Shared, index: usize) -> io::Result<Self> {
        let desk = &shared.desks[index];
        let mut driver = D::new(shared.settings.sizes)?;
        let bell = driver.add(Descriptor::Shared(desk.clients.waker()), Owner::Mailbox);
        driver.arm(&bell, Wait::Readable);
        Ok(Self {
            shared,
            index,
            desk,
            pipes: Pipes::new(shared.settings.sizes.pipes),
            bell,
            timer: Timer::new(&mut driver)?,
            driver,
            now: Instant::now(),
            plan: Arc::default(),
            services: Vec::new(),
            lanes: Slab::new(),
            evicting: false,
            condemned: Vec::new(),
            pausing: false,
            listeners: Vec::new(),
            resume_accepting_at: None,
            spare: accepting::spare_descriptor(),
            next_worker: index,
            connections: Table::default(),
            bulk: VecDeque::new(),
            last_spliced: None,
            dials: BTreeSet::new(),
            attempts: 0,
            watch: Watch::default(),
        })
    }

    pub(super) fn run(mut self) -> Leaks {
        while self.plan.mode != Mode::Stop {
            self.step(!self.evicting && !self.watch.is_sweeping() && self.bulk.is_empty());
        }
        self.close_condemned(usize::MAX);
        for slot in self.connections.slots().collect::<Vec<_>>() {
            self.close(slot, Some(ResetCause::Stopping));
        }
        // Lets the kernel finish the cancellations, so that the listeners close with this thread.
        self.turn(false);
        Leaks { buffers: self.driver.buffers_lent(), pipes: self.pipes.lent() }
    }

    fn step(&mut self, block: bool) {
        self.turn(block);
        if std::mem::take(&mut self.pausing) {
            self.give_up_connections();
        }
    }

    fn turn(&mut self, block: bool) {
        // Without its driver a worker serves nobody, and the panic ends the process.
        self.driver.turn(block).expect("waiting for sockets failed");
        self.now = Instant::now();
        self.desk.counters.turns.add(1);
        let mut events = 0;
        while let Some((owner, event)) = self.driver.next() {
            self.dispatch(owner, event);
            events += 1;
        }
        self.splice_some(events);
        if self.evicting {
            self.evict_some();
        }
        if self.watch.is_sweeping() {
            self.sweep_some();
        }
    }

    fn dispatch(&mut self, owner: Owner, event: Event) {
        match owner {
            Owner::Leg { slot, leg } => self.on_leg_event(slot, leg, &event),
            Owner::Attempt { slot, number } => self.on_attempt_event(slot, number, &event),
            Owner::Listener { service } => self.on_listener_event(service, event),
            Owner::Mailbox => self.on_mail(),
            Owner::Timer => self.on_timer(),
            Owner::Nobody => {}
        }
    }

    fn on_mail(&mut self) {
        let mail = self.desk.clients.collect();
        self.follow_plan();
        // While paused, the mail is left for whoever collects the connections.
        for mail in mail.take(if matches!(self.plan.mode, Mode::Pause(_)) { 0 } else { usize::MAX })
        {
            match mail {
                Mail::Client(client) => self.serve(client),
                Mail::Carried(all) => all.into_iter().for_each(|carried| self.adopt(carried)),
            }
        }
        self.driver.arm(&self.bell, Wait::Readable);
    }

    fn on_timer(&mut self) {
        self.timer.acknowledge(&mut self.driver);
        self.resume_accepting();
        self.advance_due_dials();
        self.look_for_silence();
        self.begin_due_sweep();
        let dial = self.dials.first().map(|&(due, _)| due);
        let deadlines = [dial, self.resume_accepting_at, self.watch.next_due()];
        if let Some(next) = deadlines.into_iter().flatten().min() {
            self.wake_at(next);
        }
    }

    fn wake_at(&mut self, when: Instant) {
        self.timer.wake_by(when, &self.driver);
    }

    fn report(&self, report: Report) {
        let _ = self.shared.reports.post(report);
    }

    /// Ends a connection in either phase.
    fn close(&mut self, slot: Slot, reset: Option<ResetCause>) {
        match self.connections.take(slot) {
            Connection::Dialling(dial) => self.abandon_dial(slot, *dial),
            Connection::Relaying(session) => self.end_session(slot, session, reset),
        }
        self.free(slot);
    }

    fn free(&mut self, slot: Slot) {
        self.connections.free(slot);
        self.desk.load.fetch_sub(1, Relaxed);
    }
}
