//! Moves one connection's bytes: two independent halves, each named for the leg that it reads.
//!
//! A half never reads while it has bytes unsent. That is the back-pressure, and it bounds what a
//! stalled reader can cost to one buffer's or one pipe's worth.

use std::os::fd::BorrowedFd;

use rustix::io::Errno;
use rustix::net::{SendFlags, Shutdown, send, shutdown};
use rustix::pipe::{SpliceFlags, splice};

use super::counters::Counters;
use super::driver::{BUFFER_BYTES, Driver, Event, Leg, Socket, Wait};
use super::pipes::{Pipe, Pipes};
use super::plan::MigratedHalf;

/// Copying is cheaper than splicing below about this size.
const SHORT_SPLICE_BYTES: usize = 16 * 1024;
/// Bulk transfers have short reads too, so it takes several in a row to go back to copying.
const SHORT_SPLICES_TO_COPY: u8 = 4;

/// What a relay borrows from its worker.
pub(super) struct Io<'a, D> {
    pub(super) driver: &'a mut D,
    pub(super) pipes: &'a mut Pipes,
    pub(super) counters: &'a Counters,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Progress {
    Nothing,
    /// Bytes were read from the event's leg.
    Bytes,
    /// There is bulk to splice from the event's leg, which waits for `catch_up`.
    Postponed,
    /// Both halves have ended and everything was passed on.
    Finished,
    /// This leg was reset or timed out, so the other must be reset.
    Broken(Leg),
}

pub(super) struct Relay {
    halves: [Half; 2],
    fault: Option<Fault>,
}

struct Half {
    source: Socket,
    flow: Flow,
    /// While this is above zero the half splices.
    short_splices_left: u8,
    /// `Wait::Changes` is armed on the source. Most connections never need it.
    watched: bool,
    /// Nothing is armed for input, because a splice is due.
    readable: bool,
}

enum Flow {
    Reading,
    Blocked(Unsent),
    Ended,
}

enum Unsent {
    /// Copied out, because a stalled reader must not keep one of the shared buffers.
    Bytes {
        bytes: Box<[u8]>,
        sent: u32,
    },
    Piped(Pipe),
}

/// A leg that failed, whose last bytes are still being passed on.
#[derive(Clone, Copy)]
struct Fault {
    leg: Leg,
    /// A write took the error, so the end of the stream that a read now finds is no FIN.
    hidden: bool,
}

impl Relay {
    pub(super) fn start(
        legs: [Socket; 2],
        halves: [MigratedHalf; 2],
        io: &mut Io<impl Driver>,
    ) -> Self {
        let half = |source| Half {
            source,
            flow: Flow::Reading,
            short_splices_left: 0,
            watched: false,
            readable: false,
        };
        let mut relay = Self { halves: legs.map(half), fault: None };
        for (leg, MigratedHalf { unsent, ended }) in
            [Leg::Client, Leg::Backend].into_iter().zip(halves)
        {
            if ended {
                relay.half(leg).flow = Flow::Ended;
                relay.watch(leg, io);
            } else {
                let unsent =
                    (!unsent.is_empty()).then(|| Unsent::Bytes { bytes: unsent.into(), sent: 0 });
                relay.after_write(leg, Ok(unsent), io);
            }
        }
        relay
    }

    /// Takes out what another relay needs to go on. Nothing if the connection is already broken.
    pub(super) fn pack(&mut self, pipes: &mut Pipes) -> Option<[MigratedHalf; 2]> {
        let pack = |half: &mut Half| {
            let unsent = match std::mem::replace(&mut half.flow, Flow::Ended) {
                Flow::Ended => return Some(MigratedHalf { unsent: Vec::new(), ended: true }),
                Flow::Reading => Vec::new(),
                Flow::Blocked(Unsent::Bytes { bytes, sent }) => bytes[sent as usize..].to_vec(),
                Flow::Blocked(Unsent::Piped(mut pipe)) => {
                    let bytes = pipe.empty();
                    pipes.put(pipe);
                    bytes.ok()?
                }
            };
            Some(MigratedHalf { unsent, ended: false })
        };
        let [client, backend] = self.halves.each_mut().map(pack);
        Some([client?, backend?]).filter(|_| self.fault.is_none())
    }

    /// Drops what is unsent.
    pub(super) fn into_sockets(self, pipes: &mut Pipes) -> [Socket; 2] {
        self.halves.map(|half| {
            if let Flow::Blocked(Unsent::Piped(pipe)) = half.flow {
                pipes.put(pipe);
            }
            half.source
        })
    }

    pub(super) fn socket(&self, leg: Leg) -> &Socket {
        &self.halves[leg as usize].source
    }

    pub(super) fn is_reading(&self, leg: Leg) -> bool {
        matches!(self.halves[leg as usize].flow, Flow::Reading)
    }

    pub(super) fn has_ended(&self, leg: Leg) -> bool {
        matches!(self.halves[leg as usize].flow, Flow::Ended)
    }

    pub(super) fn on_event(
        &mut self,
        leg: Leg,
        event: &Event,
        io: &mut Io<impl Driver>,
    ) -> Progress {
        match event {
            Event::Received => self.copy(leg, io),
            Event::Readable => {
                self.half(leg).readable = true;
                Progress::Postponed
            }
            Event::Writable => self.resume(leg.other(), io),
            Event::Broken => self.fail(Fault { leg, hidden: false }),
            Event::Failed(_) | Event::Accepted(_) => Progress::Broken(leg),
        }
    }

    /// Does the work that `Progress::Postponed` announced, if it is still to be done.
    pub(super) fn catch_up(&mut self, leg: Leg, most: usize, io: &mut Io<impl Driver>) -> Progress {
        let is_readable = std::mem::take(&mut self.half(leg).readable);
        if is_readable { self.splice(leg, most, io) } else { Progress::Nothing }
    }

    fn half(&mut self, leg: Leg) -> &mut Half {
        &mut self.halves[leg as usize]
    }

    fn copy(&mut self, from: Leg, io: &mut Io<impl Driver>) -> Progress {
        let bytes = io.driver.received();
        if bytes.is_empty() {
            return self.end(from, io);
        }
        io.counters.copied_bytes.add(bytes.len());
        if bytes.len() == BUFFER_BYTES {
            self.half(from).short_splices_left = SHORT_SPLICES_TO_COPY;
        }
        let sink = io.driver.fd(self.socket(from.other()));
        let unsent = send_all(sink, bytes).map(|sent| {
            (sent < bytes.len()).then(|| Unsent::Bytes { bytes: bytes[sent..].into(), sent: 0 })
        });
        self.after_write(from, unsent, io).unwrap_or(Progress::Bytes)
    }

    fn splice(&mut self, from: Leg, most: usize, io: &mut Io<impl Driver>) -> Progress {
        let Some(mut pipe) = io.pipes.take() else {
            self.half(from).short_splices_left = 0;
            self.read(from, io);
            return Progress::Nothing;
        };
        let source = io.driver.fd(self.socket(from));
        let filled = splice(source, None, &pipe.input, None, most, SpliceFlags::NONBLOCK);
        pipe.held = filled.unwrap_or(0);
        io.counters.spliced_bytes.add(pipe.held);
        let half = self.half(from);
        half.short_splices_left = match filled {
            // Splice also stops at urgent data, so only a receive can tell that the stream ended.
            Ok(0) => 0,
            Ok(SHORT_SPLICE_BYTES..) => SHORT_SPLICES_TO_COPY,
            Ok(_) | Err(Errno::AGAIN | Errno::INTR) => half.short_splices_left - 1,
            Err(_) => {
                io.pipes.put(pipe);
                return Progress::Broken(from);
            }
        };
        let progress = if pipe.held > 0 { Progress::Bytes } else { Progress::Nothing };
        let unsent = self.flush(from, Unsent::Piped(pipe), io);
        self.after_write(from, unsent, io).unwrap_or(progress)
    }

    fn resume(&mut self, from: Leg, io: &mut Io<impl Driver>) -> Progress {
        match std::mem::replace(&mut self.half(from).flow, Flow::Reading) {
            Flow::Blocked(unsent) => {
                let unsent = self.flush(from, unsent, io);
                self.after_write(from, unsent, io).unwrap_or(Progress::Nothing)
            }
            flow => {
                self.half(from).flow = flow;
                Progress::Nothing
            }
        }
    }

    /// Writes as much as the sink takes, and returns the rest.
    fn flush(
        &self,
        from: Leg,
        unsent: Unsent,
        io: &mut Io<impl Driver>,
    ) -> Result<Option<Unsent>, Errno> {
        let sink = io.driver.fd(self.socket(from.other()));
        match unsent {
            Unsent::Bytes { bytes, sent } => {
                let sent = sent + send_all(sink, &bytes[sent as usize..])? as u32;
                Ok(((sent as usize) < bytes.len()).then_some(Unsent::Bytes { bytes, sent }))
            }
            Unsent::Piped(mut pipe) => {
                let held = pipe.held;
                let written = write_all(held, |done| {
                    splice(&pipe.output, None, sink, None, held - done, SpliceFlags::NONBLOCK)
                });
                pipe.held -= written.unwrap_or(0);
                if written.is_ok() && pipe.held > 0 {
                    return Ok(Some(Unsent::Piped(pipe)));
                }
                io.pipes.put(pipe);
                // A partial splice can swallow the error, so an EPIPE here proves no FIN.
                written.map(|_| None).map_err(|_| Errno::CONNRESET)
            }
        }
    }

    /// Arms the half's next step. Returns the connection's end, if this is it.
    fn after_write(
        &mut self,
        from: Leg,
        unsent: Result<Option<Unsent>, Errno>,
        io: &mut Io<impl Driver>,
    ) -> Option<Progress> {
        match unsent {
            Ok(None) => self.read(from, io),
            Ok(Some(unsent)) => {
                self.half(from).flow = Flow::Blocked(unsent);
                // A RST waits for nobody: what the other side has no room for is lost with it.
                if let Some(Fault { leg, .. }) = self.fault {
                    return Some(Progress::Broken(leg));
                }
                self.watch(from, io);
                self.watch(from.other(), io);
            }
            Err(errno) => {
                self.half(from).flow = Flow::Ended;
                // EPIPE means that a FIN came before the RST.
                return Some(self.fail(Fault { leg: from.other(), hidden: errno != Errno::PIPE }));
            }
        }
        None
    }

    fn read(&mut self, from: Leg, io: &mut Io<impl Driver>) {
        let half = self.half(from);
        let wait = if half.short_splices_left > 0 { Wait::Readable } else { Wait::Receive };
        io.driver.arm(&half.source, wait);
    }

    /// A leg that is not being read must be watched, or its RST would go unnoticed.
    fn watch(&mut self, leg: Leg, io: &mut Io<impl Driver>) {
        let half = self.half(leg);
        if !std::mem::replace(&mut half.watched, true) {
            io.driver.arm(&half.source, Wait::Changes);
        }
    }

    fn end(&mut self, from: Leg, io: &mut Io<impl Driver>) -> Progress {
        self.half(from).flow = Flow::Ended;
        let other_ended = matches!(self.half(from.other()).flow, Flow::Ended);
        match self.fault {
            // Closing sends the last FIN.
            None if other_ended => return Progress::Finished,
            Some(Fault { leg, hidden: true }) if leg == from => return Progress::Broken(leg),
            _ => {}
        }
        // If this fails the sink is broken, which its own half or its watch is about to report.
        let _ = shutdown(io.driver.fd(self.socket(from.other())), Shutdown::Write);
        if self.fault.is_some_and(|fault| fault.leg == from) {
            return Progress::Broken(from);
        }
        self.watch(from, io);
        Progress::Nothing
    }

    /// A server often says why just before it resets, so what has already arrived is read first.
    fn fail(&mut self, fault: Fault) -> Progress {
        let first = self.fault.get_or_insert(fault);
        first.hidden |= fault.hidden;
        let first_leg = first.leg;
        match self.half(fault.leg).flow {
            Flow::Reading if first_leg == fault.leg => Progress::Nothing,
            _ => Progress::Broken(first_leg),
        }
    }
}

fn send_all(sink: BorrowedFd<'_>, bytes: &[u8]) -> Result<usize, Errno> {
    write_all(bytes.len(), |done| send(sink, &bytes[done..], SendFlags::NOSIGNAL))
}

/// Writes until all of `len` is written or the sink is full, and returns how much was. Only
/// `EAGAIN` promises a later `Writable`; a short write alone does not.
fn write_all(
    len: usize,
    mut write: impl FnMut(usize) -> Result<usize, Errno>,
) -> Result<usize, Errno> {
    let mut done = 0;
    while done < len {
        match write(done) {
            Ok(0) => return Err(Errno::IO),
            Ok(written) => done += written,
            Err(Errno::AGAIN) => break,
            Err(Errno::INTR) => {}
            Err(errno) => return Err(errno),
        }
    }
    Ok(done)
}
