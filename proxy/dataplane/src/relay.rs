//! Moves one connection's bytes, on either driver.
//!
//! A relay is two independent halves, each named for the leg that it reads. That leg is the half's
//! source, and the other leg is its sink. A half copies small messages and splices bulk transfers.
//!
//! A half stops reading when its sink is full. That is the back-pressure: a stalled reader costs one
//! pipe, or a copy of the bytes that had been received by then.

use rustix::io::Errno;
use rustix::net::{Shutdown, shutdown};
use rustix::pipe::{SpliceFlags, splice};

use crate::control_frame::is_http2_control_frame;
use crate::copied::CopyBudget;
use crate::counters::WorkerCounters;
use crate::driver::{Driver, Event, Interest, Leg, Socket};
use crate::migrated::MigratedHalf;
use crate::pipe_pool::PipePool;
use crate::read_mode::{LOW_WATER_BYTES, ReadMode};
use crate::sys;
use crate::unsent::Unsent;

/// What a relay borrows from its worker in order to move bytes.
pub(crate) struct RelayIo<'a, D> {
    pub(crate) driver: &'a mut D,
    pub(crate) pipes: &'a mut PipePool,
    pub(crate) copies: &'a CopyBudget,
    pub(crate) counters: &'a WorkerCounters,
}

/// The result of an event or a splice on one leg.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Progress {
    /// The caller has nothing to do.
    Nothing,
    /// Bytes were read from the leg.
    BytesRead,
    /// The leg has bytes to splice. The caller must call `splice_if_ready` when it has time.
    SpliceReady,
    /// The leg's FIN was passed on. The caller must call `monitor_ended` before long.
    HalfClosed,
    /// Both halves have ended and every byte was passed on. The caller must close both legs.
    Finished,
    /// The given leg was reset or timed out. The caller must reset the other.
    Failed(Leg),
}

pub(crate) struct Relay {
    /// The halves, indexed by the [`Leg`] that they read.
    halves: [Half; 2],
    fault: Option<Fault>,
    /// The bytes read so far from each [`Leg`].
    pub(crate) bytes: [u64; 2],
}

struct Half {
    source: Socket,
    state: HalfState,
    /// Only `set_mode` changes this, so that the socket's low-water mark always agrees with it.
    mode: ReadMode,
    /// Whether `Interest::StateChanges` is armed on the source. Most connections never need it.
    is_monitored: bool,
}

// Every idle connection has two halves.
const _: () = assert!(size_of::<Half>() <= 32);

enum HalfState {
    Reading,
    /// The half is waiting for `splice_if_ready`.
    SpliceReady,
    /// The sink is full.
    Blocked(Unsent),
    Ended,
}

/// A leg that has failed, and whose last bytes are still being passed on.
#[derive(Clone, Copy)]
struct Fault {
    leg: Leg,
    /// Whether a write consumed the socket's error. A read then finds an ordinary end of stream,
    /// which must not be passed on as a FIN.
    hides_reset: bool,
}

impl Half {
    fn new(source: Socket) -> Self {
        Self { source, state: HalfState::Reading, mode: ReadMode::START, is_monitored: false }
    }

    fn set_mode(&mut self, mode: ReadMode, driver: &impl Driver) {
        if mode.has_low_water_mark() != self.mode.has_low_water_mark() {
            let bytes = if mode.has_low_water_mark() { LOW_WATER_BYTES } else { 1 };
            // After a failure the mode stays as it is, so a mark is never left without its timer.
            if sys::set_low_water_mark(driver.fd(&self.source), bytes).is_err() {
                return;
            }
        }
        self.mode = mode;
    }

    /// Ends the half and takes out its unsent bytes.
    fn export(&mut self, pipes: &mut PipePool, driver: &impl Driver) -> MigratedHalf {
        // The mark belongs to the socket, and the next process would know nothing of it.
        self.set_mode(ReadMode::START, driver);
        let mut half = MigratedHalf::default();
        match std::mem::replace(&mut self.state, HalfState::Ended) {
            HalfState::Ended => half.ended = true,
            HalfState::Reading | HalfState::SpliceReady => {}
            HalfState::Blocked(Unsent::Copied(copy)) => half.unsent = copy.into_unsent(),
            HalfState::Blocked(Unsent::Piped(pipe)) => half.pipe = Some(pipes.export(pipe)),
        }
        half
    }
}

impl Relay {
    /// Starts to relay between `legs`, beginning with the bytes that `halves` has in flight.
    pub(crate) fn start(
        legs: [Socket; 2],
        halves: [MigratedHalf; 2],
        io: &mut RelayIo<impl Driver>,
    ) -> Self {
        let mut relay = Self { halves: legs.map(Half::new), fault: None, bytes: [0; 2] };
        for (leg, half) in [Leg::Client, Leg::Backend].into_iter().zip(halves) {
            if half.ended {
                relay.half(leg).state = HalfState::Ended;
                relay.monitor(leg, io);
            } else if let Some(pipe) = half.pipe {
                relay.half(leg).state = HalfState::Blocked(Unsent::Piped(io.pipes.import(pipe)));
                relay.monitor_both(leg, io);
            } else if half.unsent.is_empty() {
                relay.arm_read(leg, io);
            } else {
                let unsent = Unsent::Copied(io.copies.keep(half.unsent));
                relay.half(leg).state = HalfState::Blocked(unsent);
                relay.monitor_both(leg, io);
            }
        }
        relay
    }

    /// Takes out what another relay needs to carry on, after which this one can only be closed.
    /// Returns `None` if the connection has already failed.
    pub(crate) fn export(
        &mut self,
        pipes: &mut PipePool,
        driver: &impl Driver,
    ) -> Option<[MigratedHalf; 2]> {
        let from_client = self.half(Leg::Client).export(pipes, driver);
        let from_backend = self.half(Leg::Backend).export(pipes, driver);
        if self.fault.is_some() {
            return None;
        }
        Some([from_client, from_backend])
    }

    /// Returns the legs, and drops any unsent bytes.
    pub(crate) fn into_sockets(self, pipes: &mut PipePool) -> [Socket; 2] {
        self.halves.map(|half| {
            if let HalfState::Blocked(Unsent::Piped(pipe)) = half.state {
                pipes.put(pipe);
            }
            half.source
        })
    }

    pub(crate) fn socket(&self, leg: Leg) -> &Socket {
        &self.halves[leg as usize].source
    }

    pub(crate) fn is_reading(&self, leg: Leg) -> bool {
        matches!(self.halves[leg as usize].state, HalfState::Reading | HalfState::SpliceReady)
    }

    pub(crate) fn has_ended(&self, leg: Leg) -> bool {
        matches!(self.halves[leg as usize].state, HalfState::Ended)
    }

    pub(crate) fn on_event(
        &mut self,
        leg: Leg,
        event: &Event,
        io: &mut RelayIo<impl Driver>,
    ) -> Progress {
        match event {
            Event::Received => self.copy(leg, io),
            Event::SendShort => {
                io.counters.short_sends.add(1);
                self.send_received(leg, io).unwrap_or(Progress::Nothing)
            }
            Event::SendFailed(errno) => {
                self.after_write(leg, Err(*errno), io).unwrap_or(Progress::Nothing)
            }
            Event::Readable => self.announce_splice(leg),
            Event::Writable => self.retry_write(leg.other(), io),
            Event::ErrorPending => self.on_fault(Fault { leg, hides_reset: false }, io),
            Event::Failed(_) | Event::Accepted(_) => Progress::Failed(leg),
        }
    }

    /// Does the splice that `Progress::SpliceReady` announced. It does nothing if none is due, as
    /// when the announcement came from an earlier connection in the same slot.
    pub(crate) fn splice_if_ready(
        &mut self,
        leg: Leg,
        max_bytes: usize,
        io: &mut RelayIo<impl Driver>,
    ) -> Progress {
        let half = self.half(leg);
        if !matches!(half.state, HalfState::SpliceReady) {
            return Progress::Nothing;
        }
        half.state = HalfState::Reading;
        self.splice(leg, max_bytes, io)
    }

    /// Returns whether `splice_if_ready` has left a further splice due, which the caller must queue.
    pub(crate) fn is_splice_ready(&self, leg: Leg) -> bool {
        matches!(self.halves[leg as usize].state, HalfState::SpliceReady)
    }

    /// Replaces multishot receives with single ones, once the copy budget is exceeded.
    pub(crate) fn withdraw_multishot(&mut self, io: &mut RelayIo<impl Driver>) {
        for leg in [Leg::Client, Leg::Backend] {
            if self.is_reading(leg) && self.half(leg).mode == ReadMode::Multishot {
                self.arm_read(leg, io);
            }
        }
    }

    /// Watches for a RST on the legs that have sent their FIN, and so are no longer read.
    pub(crate) fn monitor_ended(&mut self, io: &mut RelayIo<impl Driver>) {
        for leg in [Leg::Client, Leg::Backend] {
            if self.has_ended(leg) {
                self.monitor(leg, io);
            }
        }
    }

    /// Returns whether the caller must call `flush_below_low_water` for this leg at short intervals.
    pub(crate) fn has_low_water_mark(&self, leg: Leg) -> bool {
        self.halves[leg as usize].mode.has_low_water_mark()
    }

    /// Has the bytes that lie below a leg's low-water mark spliced, since no more may follow.
    /// Returns `None` if the leg has no mark.
    pub(crate) fn flush_below_low_water(
        &mut self,
        leg: Leg,
        io: &mut RelayIo<impl Driver>,
    ) -> Option<Progress> {
        if !self.has_low_water_mark(leg) {
            return None;
        }
        io.counters.tail_releases.add(1);
        let half = self.half(leg);
        half.set_mode(half.mode.after_release(), io.driver);
        Some(self.announce_splice(leg))
    }

    fn announce_splice(&mut self, leg: Leg) -> Progress {
        let half = self.half(leg);
        if !matches!(half.state, HalfState::Reading) {
            return Progress::Nothing;
        }
        half.state = HalfState::SpliceReady;
        Progress::SpliceReady
    }

    /// Tells the other half that the half `from` has read bytes.
    fn note_reply(&mut self, from: Leg, driver: &impl Driver) {
        let other = self.half(from.other());
        other.set_mode(other.mode.after_reply(), driver);
    }

    fn half(&mut self, leg: Leg) -> &mut Half {
        &mut self.halves[leg as usize]
    }

    /// Sends on the bytes that the driver has just received.
    fn copy(&mut self, from: Leg, io: &mut RelayIo<impl Driver>) -> Progress {
        let len = io.driver.received().len();
        io.counters.copied_bytes.add(len);
        self.bytes[from as usize] += len as u64;
        if !self.is_reading(from) {
            return self.keep_late_bytes(from, io);
        }
        if len == 0 {
            return self.on_end_of_stream(from, io);
        }
        let half = self.half(from);
        half.set_mode(half.mode.after_receive(io.driver.burst_bytes()), io.driver);
        self.note_reply(from, io.driver);
        let is_message = !is_http2_control_frame(io.driver.received());
        let progress = if is_message { Progress::BytesRead } else { Progress::Nothing };
        if io.driver.queue_send(self.socket(from), self.socket(from.other())) {
            self.arm_read(from, io);
            return progress;
        }
        self.send_received(from, io).unwrap_or(progress)
    }

    /// Writes the present event's bytes at once. The result is that of `after_write`.
    fn send_received(&mut self, from: Leg, io: &mut RelayIo<impl Driver>) -> Option<Progress> {
        let sink = io.driver.fd(self.socket(from.other()));
        let unsent = Unsent::send(sink, io.driver.received(), io.copies);
        self.after_write(from, unsent, io)
    }

    /// Keeps what a receive that was already in flight has brought to a half that stopped reading.
    /// The end of the stream needs no keeping, because the next receive finds it again.
    fn keep_late_bytes(&mut self, from: Leg, io: &mut RelayIo<impl Driver>) -> Progress {
        let bytes = io.driver.received();
        if bytes.is_empty() {
            return Progress::Nothing;
        }
        // A half that has ended with bytes still to come has lost its sink.
        let HalfState::Blocked(unsent) = &mut self.half(from).state else {
            return Progress::Nothing;
        };
        io.counters.late_receives.add(1);
        // A half splices only once its last receive has ended. If that were ever untrue, a reset
        // would be better than a gap in the stream.
        if unsent.append(bytes) { Progress::BytesRead } else { Progress::Failed(from) }
    }

    /// Moves bytes from the source to the sink through a pipe. With no pipe to be had, the half
    /// goes back to copying.
    fn splice(&mut self, from: Leg, max_bytes: usize, io: &mut RelayIo<impl Driver>) -> Progress {
        let Some(mut pipe) = io.pipes.take() else {
            self.half(from).set_mode(ReadMode::START, io.driver);
            self.arm_read(from, io);
            return Progress::Nothing;
        };
        let source = io.driver.fd(self.socket(from));
        let filled = splice(source, None, &pipe.write_end, None, max_bytes, SpliceFlags::NONBLOCK);
        pipe.len = filled.unwrap_or(0);
        io.counters.spliced_bytes.add(pipe.len);
        self.bytes[from as usize] += pipe.len as u64;
        let half = self.half(from);
        let mode = match filled {
            // A splice also stops at urgent data, so only a receive can tell that the stream ended.
            Ok(0) => ReadMode::START,
            Ok(_) | Err(Errno::AGAIN | Errno::INTR) => half.mode.after_splice(pipe.len),
            Err(_) => {
                io.pipes.put(pipe);
                return Progress::Failed(from);
            }
        };
        half.set_mode(mode, io.driver);
        let mut progress = Progress::Nothing;
        if pipe.len > 0 {
            self.note_reply(from, io.driver);
            progress = Progress::BytesRead;
        }
        let is_full = pipe.len == max_bytes;
        let unsent = self.flush(from, Unsent::Piped(pipe), io);
        let after_fault = self.after_write(from, unsent, io);
        // What a full splice leaves may lie below the mark, and must not wait for the timer again.
        if is_full && self.has_low_water_mark(from) {
            self.announce_splice(from);
        }
        after_fault.unwrap_or(progress)
    }

    /// Writes a blocked half's bytes, now that its sink may have room.
    fn retry_write(&mut self, from: Leg, io: &mut RelayIo<impl Driver>) -> Progress {
        match std::mem::replace(&mut self.half(from).state, HalfState::Reading) {
            HalfState::Blocked(unsent) => {
                let unsent = self.flush(from, unsent, io);
                self.after_write(from, unsent, io).unwrap_or(Progress::Nothing)
            }
            not_blocked => {
                self.half(from).state = not_blocked;
                Progress::Nothing
            }
        }
    }

    /// Writes as much as the sink takes, and returns the rest.
    fn flush(
        &self,
        from: Leg,
        unsent: Unsent,
        io: &mut RelayIo<impl Driver>,
    ) -> Result<Option<Unsent>, Errno> {
        unsent.flush(io.driver.fd(self.socket(from.other())), io.pipes)
    }

    /// Arms the half's next step, given what a write left unsent. Returns `None` unless the write
    /// ran into a fault, whose result then replaces the caller's own.
    fn after_write(
        &mut self,
        from: Leg,
        unsent: Result<Option<Unsent>, Errno>,
        io: &mut RelayIo<impl Driver>,
    ) -> Option<Progress> {
        match unsent {
            Ok(None) => self.arm_read(from, io),
            Ok(Some(unsent)) => {
                self.stop_reading(from, HalfState::Blocked(unsent), io);
                // A RST is not held back for a slow reader. Bytes that do not fit are lost with it.
                if let Some(fault) = self.fault {
                    return Some(Progress::Failed(fault.leg));
                }
                self.monitor_both(from, io);
            }
            Err(errno) => {
                self.stop_reading(from, HalfState::Ended, io);
                // EPIPE means that a FIN came before the RST, so the end of that stream is real.
                let fault = Fault { leg: from.other(), hides_reset: errno != Errno::PIPE };
                return Some(self.on_fault(fault, io));
            }
        }
        None
    }

    fn arm_read<D: Driver>(&mut self, from: Leg, io: &mut RelayIo<D>) {
        let allows_multishot = D::HAS_MULTISHOT && self.fault.is_none() && !io.copies.is_exceeded();
        let interest = match self.halves[from as usize].mode {
            ReadMode::Splice { .. } | ReadMode::LowWater { .. } => Interest::Readable,
            ReadMode::Multishot if allows_multishot => {
                self.monitor(from, io);
                Interest::ReceiveMany
            }
            ReadMode::Multishot | ReadMode::Single { .. } => Interest::Receive,
        };
        io.driver.arm(self.socket(from), interest);
    }

    fn stop_reading(&mut self, from: Leg, state: HalfState, io: &mut RelayIo<impl Driver>) {
        let half = self.half(from);
        half.state = state;
        half.set_mode(half.mode.after_full_sink(), io.driver);
        io.driver.disarm_input(&half.source);
    }

    /// Monitors a blocked half's source for a RST, and its sink for room.
    fn monitor_both(&mut self, from: Leg, io: &mut RelayIo<impl Driver>) {
        self.monitor(from, io);
        self.monitor(from.other(), io);
    }

    /// Asks for an event whenever a leg's state changes. Without that, a RST on a leg that is not
    /// being read would go unnoticed.
    fn monitor(&mut self, leg: Leg, io: &mut RelayIo<impl Driver>) {
        let half = self.half(leg);
        if !half.is_monitored {
            half.is_monitored = true;
            io.driver.arm(&half.source, Interest::StateChanges);
        }
    }

    /// Ends a half whose source has no more bytes, and passes on its FIN if it really sent one.
    fn on_end_of_stream(&mut self, from: Leg, io: &mut RelayIo<impl Driver>) -> Progress {
        self.stop_reading(from, HalfState::Ended, io);
        if self.fault.is_none() && self.has_ended(from.other()) {
            // Closing the legs sends the last FIN.
            return Progress::Finished;
        }
        let source_fault = self.fault.filter(|fault| fault.leg == from);
        if source_fault.is_some_and(|fault| fault.hides_reset) {
            return Progress::Failed(from);
        }
        // If this fails, the sink has an error, which its read or its monitoring will report.
        let _ = shutdown(io.driver.fd(self.socket(from.other())), Shutdown::Write);
        if source_fault.is_some() {
            return Progress::Failed(from);
        }
        Progress::HalfClosed
    }

    /// Records that a leg has failed. A server often sends an error message just before it resets,
    /// so a leg that is being read is read to its end before the reset is passed on.
    fn on_fault(&mut self, fault: Fault, io: &mut RelayIo<impl Driver>) -> Progress {
        let first = self.fault.get_or_insert(fault);
        first.hides_reset |= fault.hides_reset;
        let first_leg = first.leg;
        if first_leg == fault.leg && self.is_reading(fault.leg) {
            // A multishot receive may have missed the error, and a single one cannot.
            if self.half(fault.leg).mode == ReadMode::Multishot {
                self.arm_read(fault.leg, io);
            }
            return Progress::Nothing;
        }
        Progress::Failed(first_leg)
    }
}
