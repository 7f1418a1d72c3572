//! The epoll driver, for hosts where io_uring is denied. It does the accept or the receive itself
//! when a socket is ready, and so yields the same events as the io_uring driver.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::buffer::spare_capacity;
use rustix::event::Timespec;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SocketFlags, accept_with, recv};
use slab::Slab;

use super::interface::{Descriptor, Driver, Event, Interest, Owner, PollMode, Socket};
use crate::counters::WorkerCounters;
use crate::settings::WorkerSizes;
use crate::sys::BUFFER_BYTES;

const EVENTS_PER_TURN: usize = 256;
const ACCEPTS_PER_TURN: u8 = 32;

/// A FIN, an error or urgent data. After one of these, a short read does not prove that there is
/// nothing more to read.
const EXCEPTIONAL: EventFlags =
    EventFlags::RDHUP.union(EventFlags::HUP).union(EventFlags::ERR).union(EventFlags::PRI);
const INPUT: EventFlags = EXCEPTIONAL.union(EventFlags::IN);
const OUTPUT: EventFlags = EventFlags::OUT.union(EventFlags::HUP).union(EventFlags::ERR);

pub(crate) struct Epoll {
    epoll: OwnedFd,
    entries: Slab<Entry>,
    events: Vec<epoll::Event>,
    /// The entries to look at in this turn. An index may be stale, which is harmless, because what
    /// to do is always read from the entry.
    ready: VecDeque<usize>,
    /// The entries to look at in the next turn even if epoll reports nothing for them.
    ready_next_turn: Vec<usize>,
    buffer: Vec<u8>,
    accepts_left: u8,
    is_suspended: bool,
    last_generation: u32,
}

struct Entry {
    fd: Descriptor,
    owner: Owner,
    /// Tells this socket's events from those of an earlier socket with the same index. A closed
    /// socket stays in epoll while another process has a copy, as any child has until its `exec`.
    generation: u32,
    input: Option<Interest>,
    output: Option<Interest>,
    /// The edges that epoll has reported and that have not been acted on.
    input_edges: EventFlags,
    output_edges: EventFlags,
    is_registered: bool,
    /// The error with which `epoll_ctl` refused this socket. It is delivered as `Event::Failed`.
    registration_error: Option<Errno>,
}

impl Driver for Epoll {
    const NAME: &'static str = "epoll";
    const HAS_MULTISHOT: bool = false;

    fn new(_: WorkerSizes) -> io::Result<Self> {
        Ok(Self {
            epoll: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            entries: Slab::new(),
            events: Vec::with_capacity(EVENTS_PER_TURN),
            ready: VecDeque::new(),
            ready_next_turn: Vec::new(),
            buffer: Vec::with_capacity(BUFFER_BYTES),
            accepts_left: 0,
            is_suspended: false,
            last_generation: 0,
        })
    }

    fn add(&mut self, fd: Descriptor, owner: Owner) -> Socket {
        self.last_generation = self.last_generation.wrapping_add(1);
        Socket::new(self.entries.insert(Entry {
            fd,
            owner,
            generation: self.last_generation,
            input: None,
            output: None,
            input_edges: EventFlags::empty(),
            output_edges: EventFlags::empty(),
            is_registered: false,
            registration_error: None,
        }))
    }

    fn set_owner(&mut self, socket: &Socket, owner: Owner) {
        self.entries[socket.index()].owner = owner;
    }

    fn fd(&self, socket: &Socket) -> BorrowedFd<'_> {
        self.entries[socket.index()].fd.as_fd()
    }

    fn arm(&mut self, socket: &Socket, interest: Interest) {
        let entry = &mut self.entries[socket.index()];
        if interest.is_input() {
            entry.input = Some(interest);
        } else {
            entry.output = Some(interest);
        }
        match entry.register(&self.epoll, socket.index(), interest) {
            Ok(()) => entry.is_registered = true,
            Err(errno) => {
                entry.registration_error.get_or_insert(errno);
            }
        }
        // Earlier edges may be stale, and registering has made epoll report the present state.
        if interest == Interest::Readable {
            entry.input_edges = EventFlags::empty();
        }
        let may_have_bytes = interest == Interest::Receive && !entry.input_edges.is_empty();
        if may_have_bytes || entry.registration_error.is_some() {
            self.ready_next_turn.push(socket.index());
        }
    }

    fn disarm_input(&mut self, socket: &Socket) {
        self.entries[socket.index()].input = None;
    }

    fn queue_send(&mut self, _: &Socket, _: &Socket) -> bool {
        false
    }

    fn close(&mut self, socket: Socket) {
        let entry = self.entries.remove(socket.index());
        // Closing removes a socket from epoll only if no other descriptor refers to it.
        if entry.is_registered && matches!(entry.fd, Descriptor::Shared(_)) {
            let _ = epoll::delete(&self.epoll, &entry.fd);
        }
    }

    // With epoll no operation is ever in flight, so a suspension only has to stop the reading.
    fn suspend_connections(&mut self) {
        self.is_suspended = true;
    }

    fn resume_connections(&mut self) {
        self.is_suspended = false;
    }

    fn is_quiescent(&self) -> bool {
        true
    }

    fn take(&mut self, socket: Socket) -> OwnedFd {
        let fd = self.entries.remove(socket.index()).fd.into_owned();
        let _ = epoll::delete(&self.epoll, &fd);
        fd
    }

    fn poll(&mut self, mode: PollMode) -> io::Result<()> {
        let may_sleep = mode == PollMode::Wait && self.ready_next_turn.is_empty();
        let timeout = if may_sleep { None } else { Some(Timespec::default()) };
        match epoll::wait(&self.epoll, spare_capacity(&mut self.events), timeout.as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(errno) => return Err(errno.into()),
        }
        for epoll::Event { flags, data, .. } in self.events.drain(..) {
            let (index, generation) = decode_data(data);
            if let Some(entry) = self.entries.get_mut(index)
                && entry.generation == generation
            {
                entry.input_edges |= flags & INPUT;
                entry.output_edges |= flags & OUTPUT;
                self.ready.push_back(index);
            }
        }
        self.ready.extend(self.ready_next_turn.drain(..));
        // Each socket gets one place in the queue. Otherwise a busy one would gain one every turn.
        if self.ready.len() > 1 {
            let mut ready = Vec::from(std::mem::take(&mut self.ready));
            ready.sort_unstable();
            ready.dedup();
            self.ready = ready.into();
        }
        self.accepts_left = ACCEPTS_PER_TURN;
        Ok(())
    }

    fn try_poll(&mut self) -> io::Result<bool> {
        self.poll(PollMode::NoWait)?;
        Ok(!self.ready.is_empty())
    }

    fn next_event(&mut self, _: &WorkerCounters) -> Option<(Owner, Event)> {
        self.buffer.clear();
        while let Some(index) = self.ready.pop_front() {
            let Some(entry) = self.entries.get_mut(index) else { continue };
            let owner = entry.owner;
            if self.is_suspended && owner.is_connection() {
                continue;
            }
            if let Some(errno) = entry.registration_error.take() {
                return Some((owner, Event::Failed(errno)));
            }
            if let Some(event) = entry.output_event() {
                // The same socket may have input too.
                self.ready.push_front(index);
                return Some((owner, event));
            }
            let Some(event) = entry.input_event(&mut self.buffer) else { continue };
            if matches!(event, Event::Accepted(_)) && self.accepts_left > 0 {
                self.accepts_left -= 1;
                self.ready.push_back(index);
            }
            return Some((owner, event));
        }
        None
    }

    fn received(&self) -> &[u8] {
        &self.buffer
    }

    fn burst_bytes(&self) -> usize {
        self.buffer.len()
    }

    fn buffers_lent(&self) -> usize {
        if self.buffer.is_empty() { 0 } else { 1 }
    }
}

impl Entry {
    /// Tells epoll about an interest that has just been armed, if it needs to know.
    fn register(&self, epoll: &OwnedFd, index: usize, interest: Interest) -> Result<(), Errno> {
        let flags = if matches!(interest, Interest::Accept | Interest::AcceptOnce) {
            EventFlags::IN | EventFlags::EXCLUSIVE
        } else if self.output.is_some() {
            INPUT | OUTPUT | EventFlags::ET
        } else {
            INPUT | EventFlags::ET
        };
        let data = encode_data(index, self.generation);
        if !self.is_registered {
            return epoll::add(epoll, &self.fd, data, flags);
        }
        match interest {
            Interest::Accept | Interest::AcceptOnce | Interest::Receive | Interest::ReceiveMany => {
                Ok(())
            }
            // Modifying makes the kernel report the present state as a new edge.
            Interest::Readable | Interest::Connected | Interest::StateChanges => {
                epoll::modify(epoll, &self.fd, data, flags)
            }
        }
    }

    fn output_event(&mut self) -> Option<Event> {
        let edges = std::mem::replace(&mut self.output_edges, EventFlags::empty());
        if edges.is_empty() {
            return None;
        }
        let interest = self.output?;
        if interest == Interest::Connected {
            self.output = None;
        }
        Some(if edges.contains(EventFlags::ERR) { Event::ErrorPending } else { Event::Writable })
    }

    fn input_event(&mut self, buffer: &mut Vec<u8>) -> Option<Event> {
        if self.input_edges.is_empty() {
            return None;
        }
        let result = match self.input? {
            Interest::Accept | Interest::AcceptOnce => self.accept(),
            Interest::Receive => self.receive(buffer),
            _ => Ok(Event::Readable),
        };
        let event = match result {
            Ok(event) => event,
            Err(Errno::AGAIN) => {
                self.input_edges = EventFlags::empty();
                return None;
            }
            Err(errno) => Event::Failed(errno),
        };
        // Only `Accept` stays armed after it has yielded an event.
        if !matches!((self.input, &event), (Some(Interest::Accept), Event::Accepted(_))) {
            self.input = None;
        }
        Some(event)
    }

    fn accept(&self) -> Result<Event, Errno> {
        let client = accept_with(&self.fd, SocketFlags::NONBLOCK | SocketFlags::CLOEXEC)?;
        Ok(Event::Accepted(client))
    }

    fn receive(&mut self, buffer: &mut Vec<u8>) -> Result<Event, Errno> {
        recv(&self.fd, spare_capacity(buffer), RecvFlags::empty())?;
        // A short read has emptied the socket, which saves a second read that would find nothing.
        if buffer.len() < BUFFER_BYTES && !self.input_edges.intersects(EXCEPTIONAL) {
            self.input_edges = EventFlags::empty();
        }
        Ok(Event::Received)
    }
}

/// An event's data is its entry's generation in the high half and its index in the low half.
fn encode_data(index: usize, generation: u32) -> EventData {
    EventData::new_u64((u64::from(generation) << 32) | index as u64)
}

/// Returns the entry's index and its generation.
fn decode_data(data: EventData) -> (usize, u32) {
    (data.u64() as u32 as usize, (data.u64() >> 32) as u32)
}
