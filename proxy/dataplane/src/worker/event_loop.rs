//! A worker's event loop. It takes no lock and waits for nothing but its own driver.

use std::io;
use std::time::{Duration, Instant};

use super::acceptor::Acceptor;
use super::busy_poll::BusyPoll;
use super::connection_table::{Connection, ConnectionTable};
use super::dialer::{DialStatus, Dialer};
use super::dispatcher::Dispatcher;
use super::evictor::Evictor;
use super::migration;
use super::routing_table::RoutingTable;
use super::scans::Scans;
use super::session::{Established, Session};
use super::splice_queue::{Splice, SpliceQueue};
use super::stall_detector::StallDetector;
use super::timer::Timer;
use super::waiter;
use crate::copied::CopyBudget;
use crate::counters::ResetCause;
use crate::driver::{Descriptor, Driver, Event, Interest, Leg, Owner, PollMode, Socket};
use crate::migrated::MigratedConnection;
use crate::pipe_pool::PipePool;
use crate::plan::Mode;
use crate::relay::{Progress, Relay, RelayIo};
use crate::shared::{Client, Shared, WorkerHandle};
use crate::table::Slot;

/// The longest that a half-closed connection goes without being monitored for a RST. Most end long
/// before, and are spared the cost. A write to the leg finds the RST at once in any case.
const HALF_CLOSE_MONITOR_DELAY: Duration = Duration::from_millis(250);

/// What was still lent out when a worker ended. Anything but zero is a bug.
pub struct Leaks {
    /// The number of receive buffers.
    pub buffers: usize,
    /// The number of pipes.
    pub pipes: usize,
}

pub(crate) struct Worker<'a, D> {
    shared: &'a Shared,
    handle: &'a WorkerHandle,
    driver: D,
    pipes: PipePool,
    copies: CopyBudget,
    inbox_waker: Socket,
    timer: Timer,
    /// The clock is read once in each turn, and every part is given this value.
    now: Instant,

    routing: RoutingTable<'a>,
    acceptor: Acceptor<'a>,
    dispatcher: Dispatcher<'a>,
    dialer: Dialer<'a>,
    connections: ConnectionTable<'a>,
    busy_poll: BusyPoll,
    splices: SpliceQueue,
    /// The sessions that were half-closed since the timer last fired. Most slots will be stale.
    half_closed: Vec<Slot>,
    evictor: Evictor,
    stall_detector: StallDetector,
    scans: Scans<'a>,
}

impl<'a, D: Driver> Worker<'a, D> {
    pub(crate) fn new(shared: &'a Shared, index: usize) -> io::Result<Self> {
        let Shared { settings, workers, reports, .. } = shared;
        let handle = &workers[index];
        let mut driver = D::new(settings.worker_sizes())?;
        let inbox_waker = driver.add(Descriptor::Shared(handle.inbox.waker()), Owner::Inbox);
        driver.arm(&inbox_waker, Interest::Readable);
        let timer = Timer::new(&mut driver)?;
        let acceptor = Acceptor::new(index, workers.len(), reports, &handle.counters, &mut driver)?;
        Ok(Self {
            shared,
            handle,
            driver,
            pipes: PipePool::new(settings.sizes.pipes),
            copies: CopyBudget::default(),
            inbox_waker,
            timer,
            now: Instant::now(),
            routing: RoutingTable::new(index, workers.len(), reports),
            acceptor,
            dispatcher: Dispatcher::new(shared, index, Instant::now()),
            dialer: Dialer::new(settings.extra_dials, reports),
            connections: ConnectionTable::new(handle),
            busy_poll: BusyPoll::new(Instant::now()),
            splices: SpliceQueue::default(),
            half_closed: Vec::new(),
            evictor: Evictor::default(),
            stall_detector: StallDetector::default(),
            scans: Scans::new(handle, reports),
        })
    }

    /// Serves until the plan says to stop, and then resets the connections that are still open.
    pub(crate) fn run(mut self) -> Leaks {
        while self.routing.plan().mode != Mode::Stop {
            let has_work =
                self.evictor.is_active() || self.scans.is_scanning() || !self.splices.is_empty();
            self.step(if has_work { PollMode::NoWait } else { PollMode::Wait });
        }
        self.reset_all_connections();
        // This lets the kernel finish the cancellations, so the listeners close with this thread.
        self.turn(PollMode::NoWait);
        Leaks { buffers: self.driver.buffers_lent(), pipes: self.pipes.lent() }
    }

    /// Takes one turn, and then exports the connections if the plan has just asked for that.
    pub(crate) fn step(&mut self, mode: PollMode) {
        self.turn(mode);
        if self.routing.take_pause_request() {
            self.export_connections();
        }
    }

    /// Handles the events that are ready, and then a bounded share of each background task.
    fn turn(&mut self, mode: PollMode) {
        let polled = if mode == PollMode::Wait && self.shared.settings.busy_poll {
            waiter::wait(&mut self.busy_poll, &mut self.driver, &self.handle.counters)
        } else {
            self.driver.poll(mode)
        };
        // A worker without its driver can serve nobody, and the panic ends the process.
        polled.expect("waiting for sockets failed");
        self.now = Instant::now();
        self.handle.counters.turns.add(1);
        let mut events = 0;
        while let Some((owner, event)) = self.driver.next_event(&self.handle.counters) {
            self.on_event(owner, event);
            events += 1;
        }
        if self.acceptor.must_rejoin_wait_queue() {
            for client in self.acceptor.rejoin_wait_queue(events, &mut self.driver) {
                self.on_client(client);
            }
        }
        if self.copies.update() {
            self.withdraw_multishot();
        }
        self.splice_batch(events);
        let Self { connections, routing, pipes, driver, .. } = self;
        if self.evictor.is_active() {
            self.evictor.evict_batch(connections, routing, pipes, driver, self.now);
        }
        if self.scans.is_scanning() {
            self.scans.scan_batch(connections, routing, pipes, driver, self.now);
        }
    }

    fn on_event(&mut self, owner: Owner, event: Event) {
        match owner {
            Owner::Leg { slot, leg } => {
                if matches!(event, Event::Received) {
                    self.busy_poll.on_message(slot);
                    self.splices.on_message(self.now);
                }
                self.relay(slot, leg, |relay, io| relay.on_event(leg, &event, io));
            }
            Owner::Attempt { slot, index } => self.on_attempt_event(slot, index, &event),
            Owner::Listener { service, index } => self.on_listener_event(service, index, event),
            Owner::Backlog => {
                let check_at = self.acceptor.on_backlog(&mut self.driver, self.now);
                self.wake_by(check_at);
            }
            Owner::Inbox => self.on_inbox(),
            Owner::Timer => self.on_timer(),
            Owner::PendingClose => {}
        }
    }

    fn on_inbox(&mut self) {
        // These are counted before the plan is read, so that none is newer than the plan.
        let clients = self.handle.inbox.receive_all();
        let exported = self.handle.take_exported();
        self.apply_latest_plan();
        // A paused worker leaves them for `WorkerPool::export_connections`.
        if !self.is_paused() {
            self.import_connections(exported);
            for client in clients {
                self.start_dial(client);
            }
        }
        for request in self.handle.take_move_requests() {
            self.evictor.start_moves(request, &self.connections, &self.routing);
        }
        self.scans.lister.start_if_asked(&self.connections);
        self.driver.arm(&self.inbox_waker, Interest::Readable);
    }

    fn apply_latest_plan(&mut self) {
        let plan = self.shared.plan.load();
        let Some(change) = self.routing.apply(&plan) else { return };
        self.evictor.activate(change.evicted);
        self.acceptor.update_listeners(&plan, &mut self.driver);
        let next_scan = self.scans.idle.on_plan(&plan, self.now);
        self.wake_by(next_scan);
        // The new plan may have the backend that a dial has been waiting for.
        for slot in self.dialer.pending_in(&change.services) {
            self.resume_dial(slot);
        }
    }

    fn on_timer(&mut self) {
        self.timer.acknowledge(&mut self.driver);
        self.acceptor.resume_if_due(self.routing.plan(), &mut self.driver, self.now);
        self.take_over_from_starved_workers();
        // Resuming a dial ends it or moves its deadline into the future, so this loop ends.
        while let Some(slot) = self.dialer.first_due(self.now) {
            self.resume_dial(slot);
        }
        self.flush_below_low_water();
        self.monitor_half_closed();
        self.stall_detector.check_if_due(&mut self.connections, &mut self.routing, self.now);
        let next_scan = self.scans.start_if_due(&self.connections, &mut self.pipes, self.now);
        self.wake_by(next_scan);

        let deadlines = [
            self.dialer.next_deadline(),
            self.acceptor.next_deadline(),
            self.dispatcher.next_deadline(),
            self.splices.next_deadline(),
            self.stall_detector.next_deadline(),
            self.scans.next_deadline(),
        ];
        self.wake_by(deadlines.into_iter().flatten().min());
    }

    fn wake_by(&mut self, deadline: Option<Instant>) {
        if let Some(deadline) = deadline {
            self.timer.wake_by(deadline, &self.driver);
        }
    }

    fn on_listener_event(&mut self, service: u32, index: u16, event: Event) {
        match event {
            Event::Accepted(socket) => {
                self.acceptor.note_accepted(service, index);
                self.on_client(Client { service, socket });
            }
            Event::Failed(errno) => {
                let resume_at = self.acceptor.back_off(errno, self.now);
                self.timer.wake_by(resume_at, &self.driver);
                self.acceptor.update_listeners(self.routing.plan(), &mut self.driver);
            }
            _ => {}
        }
    }

    fn on_client(&mut self, client: Client) {
        match self.dispatcher.dispatch(client, self.now) {
            Some(client) => self.start_dial(client),
            None => self.wake_by(self.dispatcher.next_deadline()),
        }
    }

    /// Serves the clients that are waiting for a worker which is not running.
    fn take_over_from_starved_workers(&mut self) {
        for client in self.acceptor.take_overlooked_clients(&mut self.driver, self.now) {
            self.on_client(client);
        }
        while let Some(starved) = self.dispatcher.next_starved_worker(self.now) {
            // In a pause the pool empties the inboxes, and it must find every client there.
            if !self.is_paused() {
                // They are taken before the plan is read, so that none is newer than the plan. If
                // that plan begins a pause, their dials are exported with this worker's others.
                let clients: Vec<_> = starved.inbox.drain().collect();
                self.apply_latest_plan();
                for client in clients {
                    starved.move_client_to(self.handle);
                    self.start_dial(client);
                }
            }
        }
    }

    fn is_paused(&self) -> bool {
        matches!(self.routing.plan().mode, Mode::Pause(_))
    }

    fn start_dial(&mut self, client: Client) {
        self.handle.counters.connections.add(1);
        // An evicted connection stops counting against the connection limit before its descriptors
        // are closed. Closing one for each new client keeps the descriptors within their limit.
        self.evictor.close_pending(1, &mut self.driver);
        let slot = self.connections.reserve();
        let status = self.dialer.start(slot, client, &mut self.routing, &mut self.driver, self.now);
        self.on_dial_status(slot, status);
    }

    fn resume_dial(&mut self, slot: Slot) {
        let dial = self.connections.take_dial(slot);
        let status = self.dialer.resume(dial, &mut self.routing, &mut self.driver, self.now);
        self.on_dial_status(slot, status);
    }

    fn on_attempt_event(&mut self, slot: Slot, index: u8, event: &Event) {
        let dial = self.connections.take_dial(slot);
        let Self { dialer, routing, driver, .. } = self;
        let status = dialer.on_attempt_event(dial, index, event, routing, driver, self.now);
        self.on_dial_status(slot, status);
    }

    fn on_dial_status(&mut self, slot: Slot, status: DialStatus) {
        match status {
            DialStatus::Pending(dial) => {
                self.timer.wake_by(dial.deadline(), &self.driver);
                self.connections.put_dial(slot, dial);
            }
            DialStatus::Connected(established) => self.start_session(slot, established),
            DialStatus::Failed => self.connections.free(slot),
        }
    }

    fn start_session(&mut self, slot: Slot, established: Established) {
        let Self { driver, pipes, copies, .. } = self;
        let mut io = RelayIo { driver, pipes, copies, counters: &self.handle.counters };
        let session = Session::start(slot, established, &self.routing, &mut io);
        self.connections.put_session(slot, session);
        let next_scan = self.scans.schedule(self.now);
        self.wake_by(next_scan);
    }

    fn splice_batch(&mut self, events: usize) {
        for _ in 0..self.splices.batch_size(events) {
            let Some(Splice { slot, leg, max_bytes }) = self.splices.pop(self.now) else { return };
            self.busy_poll.on_other_work();
            self.relay(slot, leg, |relay, io| relay.splice_if_ready(leg, max_bytes, io));
            let Some(session) = self.connections.session_mut(slot) else { continue };
            if session.relay.is_splice_ready(leg) {
                self.splices.push(slot, leg);
            }
            if session.relay.has_low_water_mark(leg) {
                let next_release = self.splices.on_low_water_leg(slot, leg, self.now);
                self.timer.wake_by(next_release, &self.driver);
            }
        }
    }

    fn flush_below_low_water(&mut self) {
        let Self { driver, pipes, copies, .. } = self;
        let mut io = RelayIo { driver, pipes, copies, counters: &self.handle.counters };
        self.splices.release_if_due(self.now, |slot, leg| {
            self.connections.session_mut(slot)?.relay.flush_below_low_water(leg, &mut io)
        });
    }

    /// A multishot receive that is already armed could otherwise still add a large copy.
    fn withdraw_multishot(&mut self) {
        let Self { driver, pipes, copies, .. } = self;
        let mut io = RelayIo { driver, pipes, copies, counters: &self.handle.counters };
        for slot in self.connections.slots() {
            if let Some(session) = self.connections.session_mut(slot) {
                session.relay.withdraw_multishot(&mut io);
            }
        }
    }

    fn monitor_half_closed(&mut self) {
        let Self { driver, pipes, copies, .. } = self;
        let mut io = RelayIo { driver, pipes, copies, counters: &self.handle.counters };
        for slot in self.half_closed.drain(..) {
            if let Some(session) = self.connections.session_mut(slot) {
                session.relay.monitor_ended(&mut io);
            }
        }
    }

    /// Runs `operation` on the relay in `slot`, if there is one, and acts on the result.
    fn relay(
        &mut self,
        slot: Slot,
        leg: Leg,
        operation: impl FnOnce(&mut Relay, &mut RelayIo<D>) -> Progress,
    ) {
        let Some(session) = self.connections.session_mut(slot) else { return };
        let Self { driver, pipes, copies, .. } = self;
        let mut io = RelayIo { driver, pipes, copies, counters: &self.handle.counters };
        match operation(&mut session.relay, &mut io) {
            Progress::Nothing => {}
            Progress::SpliceReady => self.splices.push(slot, leg),
            Progress::BytesRead if leg == Leg::Client => {
                session.is_answered = false;
                let next_check = self.stall_detector.on_client_bytes(slot, session, self.now);
                self.wake_by(next_check);
            }
            Progress::BytesRead => session.on_backend_bytes(&self.routing, self.now),
            Progress::HalfClosed => {
                self.half_closed.push(slot);
                self.timer.wake_by(self.now + HALF_CLOSE_MONITOR_DELAY, &self.driver);
            }
            Progress::Finished => self.close_session(slot, None),
            Progress::Failed(Leg::Client) => self.close_session(slot, Some(ResetCause::ByClient)),
            Progress::Failed(Leg::Backend) => {
                let symptom = session.response_wait.symptom_of_reset();
                self.routing.report_symptom(session.backend(), symptom, self.now);
                self.close_session(slot, Some(ResetCause::ByBackend));
            }
        }
    }

    fn close_session(&mut self, slot: Slot, reset: Option<ResetCause>) {
        let Self { connections, routing, pipes, driver, .. } = self;
        connections.close_session(slot, reset, routing, pipes, driver);
    }

    /// Exports every connection for the pool to take, with its bytes in flight.
    fn export_connections(&mut self) {
        self.driver.suspend_connections();
        // A receive that completes before its cancellation has bytes, which these turns relay or
        // keep as usual. Evictions finish first, so that no evicted connection is exported.
        // A rollback does not end this wait, because the driver has forgotten what was armed and
        // only an import arms it all again. The wait depends on no peer and on no other thread.
        while self.evictor.is_active() || !self.driver.is_quiescent() {
            self.turn(if self.evictor.is_active() { PollMode::NoWait } else { PollMode::Wait });
        }
        let Self { connections, dialer, routing, pipes, driver, .. } = self;
        let exported = migration::export_all(connections, dialer, routing, pipes, driver, self.now);
        self.driver.resume_connections();
        self.handle.store_exported(exported);
        // The turns above may have applied a later plan. This export serves for a later pause too.
        self.routing.take_pause_request();
        match self.routing.plan().mode {
            Mode::Pause(number) => {
                self.handle.complete_pause(number);
                let _ = self.shared.pause_signals.try_send(());
            }
            _ => self.import_connections(self.handle.take_exported()),
        }
    }

    fn import_connections(&mut self, connections: impl Iterator<Item = MigratedConnection>) {
        for MigratedConnection { service, client, backend } in connections {
            let client = Client { service, socket: client };
            let Some(backend) = backend else {
                self.start_dial(client);
                continue;
            };
            let slot = self.connections.reserve();
            let Self { routing, driver, .. } = self;
            let established = migration::import(slot, client, backend, routing, driver, self.now);
            self.start_session(slot, established);
        }
    }

    fn reset_all_connections(&mut self) {
        let Self { connections, dialer, routing, pipes, driver, .. } = self;
        self.evictor.close_pending(usize::MAX, driver);
        for slot in connections.slots() {
            match connections.take(slot) {
                Connection::Dialling(dial) => dialer.stop(*dial, routing, driver, self.now),
                Connection::Relaying(session) => {
                    session.close(Some(ResetCause::Stopping), routing, pipes, driver);
                }
            }
            connections.free(slot);
        }
    }
}

/// What the tests need to see of a worker's state.
#[cfg(test)]
impl<D: Driver> Worker<'_, D> {
    pub(crate) fn plan(&self) -> &crate::plan::Plan {
        self.routing.plan()
    }

    pub(crate) fn connection_count(&self) -> usize {
        self.connections.slots().len()
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.connections.is_empty() && !self.evictor.is_active() && self.driver.is_quiescent()
    }

    pub(crate) fn has_low_water_mark(&mut self) -> bool {
        self.connections.slots().into_iter().any(|slot| {
            self.connections.session_mut(slot).is_some_and(|session| {
                [Leg::Client, Leg::Backend].iter().any(|&leg| session.relay.has_low_water_mark(leg))
            })
        })
    }

    pub(crate) fn dial_count(&self) -> usize {
        self.dialer.dial_count()
    }

    pub(crate) fn attempt_count(&self) -> usize {
        self.dialer.attempt_count()
    }

    pub(crate) fn has_pending_close(&self) -> bool {
        self.evictor.has_pending_close()
    }
}
