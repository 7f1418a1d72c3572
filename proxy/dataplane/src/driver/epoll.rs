//! The epoll driver, for where io_uring is denied. It turns readiness into the same events.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::buffer::spare_capacity;
use rustix::event::Timespec;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SocketFlags, accept_with, recv};
use slab::Slab;

use super::{BUFFER_BYTES, Descriptor, Driver, Event, Owner, Socket, Wait, WorkerSizes};

const EVENTS_PER_TURN: usize = 256;
const ACCEPTS_PER_TURN: u8 = 32;

/// After these, a short read does not prove that nothing more is there to read.
const IRREGULAR: EventFlags =
    EventFlags::RDHUP.union(EventFlags::HUP).union(EventFlags::ERR).union(EventFlags::PRI);
const INPUT: EventFlags = IRREGULAR.union(EventFlags::IN);
const OUTPUT: EventFlags = EventFlags::OUT.union(EventFlags::HUP).union(EventFlags::ERR);

pub(crate) struct Epoll {
    epoll: OwnedFd,
    entries: Slab<Entry>,
    events: Vec<epoll::Event>,
    /// Entries to look at in this turn and in the next. An index may be stale: what is due is
    /// always read from the entry.
    due: VecDeque<usize>,
    due_next: Vec<usize>,
    buffer: Vec<u8>,
    accepts_left: u8,
    frozen: bool,
    next_serial: u32,
}

struct Entry {
    fd: Descriptor,
    owner: Owner,
    /// Tells its events from those of the socket that had its index. That one stays in epoll for
    /// as long as another process has a copy of it, as any child has until it executes.
    serial: u32,
    input: Option<Wait>,
    output: Option<Wait>,
    /// Edges not acted on yet.
    input_edges: EventFlags,
    output_edges: EventFlags,
    registered: bool,

    /// Why the kernel would not watch this socket.
    refusal: Option<Errno>,
}

impl Driver for Epoll {
    fn new(_: WorkerSizes) -> io::Result<Self> {
        Ok(Self {
            epoll: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            entries: Slab::new(),
            events: Vec::with_capacity(EVENTS_PER_TURN),
            due: VecDeque::new(),
            due_next: Vec::new(),
            buffer: Vec::with_capacity(BUFFER_BYTES),
            accepts_left: 0,
            frozen: false,
            next_serial: 0,
        })
    }

    fn add(&mut self, fd: Descriptor, owner: Owner) -> Socket {
        self.next_serial = self.next_serial.wrapping_add(1);
        Socket(self.entries.insert(Entry {
            fd,
            owner,
            serial: self.next_serial,
            input: None,
            output: None,
            input_edges: EventFlags::empty(),
            output_edges: EventFlags::empty(),
            registered: false,
            refusal: None,
        }) as u32)
    }

    fn set_owner(&mut self, socket: &Socket, owner: Owner) {
        self.entries[socket.index()].owner = owner;
    }

    fn fd(&self, socket: &Socket) -> BorrowedFd<'_> {
        self.entries[socket.index()].fd.as_fd()
    }

    fn arm(&mut self, socket: &Socket, wait: Wait) {
        let entry = &mut self.entries[socket.index()];
        match wait {
            Wait::Accept | Wait::Receive | Wait::Readable => entry.input = Some(wait),
            Wait::Connected | Wait::Changes => entry.output = Some(wait),
        }
        let interest = match (wait, entry.output) {
            (Wait::Accept, _) => EventFlags::IN | EventFlags::EXCLUSIVE,
            (_, None) => INPUT | EventFlags::ET,
            (_, Some(_)) => INPUT | OUTPUT | EventFlags::ET,
        };
        let data = EventData::new_u64(u64::from(entry.serial) << 32 | u64::from(socket.0));
        let watched = match wait {
            _ if !entry.registered => epoll::add(&self.epoll, &entry.fd, data, interest),
            Wait::Accept | Wait::Receive => Ok(()),
            // Modifying makes the kernel report the present state as a new edge.
            _ => epoll::modify(&self.epoll, &entry.fd, data, interest),
        };
        entry.registered |= watched.is_ok();
        entry.refusal = entry.refusal.or(watched.err());
        if wait == Wait::Readable {
            entry.input_edges = EventFlags::empty();
        }
        if entry.refusal.is_some() || (wait == Wait::Receive && !entry.input_edges.is_empty()) {
            self.due_next.push(socket.index());
        }
    }

    fn close(&mut self, socket: Socket) {
        let entry = self.entries.remove(socket.index());
        // Closing removes a socket from epoll only if no other descriptor refers to it.
        if entry.registered && matches!(entry.fd, Descriptor::Shared(_)) {
            let _ = epoll::delete(&self.epoll, &entry.fd);
        }
    }

    // Nothing is ever in flight here, so being frozen only means not reading.
    fn set_frozen(&mut self, frozen: bool) {
        self.frozen = frozen;
    }

    fn is_quiet(&self) -> bool {
        true
    }

    fn take(&mut self, socket: Socket) -> OwnedFd {
        let fd = self.entries.remove(socket.index()).fd.into_own();
        let _ = epoll::delete(&self.epoll, &fd);
        fd
    }

    fn turn(&mut self, block: bool) -> io::Result<()> {
        let at_once = Timespec::default();
        let timeout = (!block || !self.due_next.is_empty()).then_some(&at_once);
        match epoll::wait(&self.epoll, spare_capacity(&mut self.events), timeout) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(errno) => return Err(errno.into()),
        }
        for epoll::Event { flags, data, .. } in self.events.drain(..) {
            let (serial, index) = ((data.u64() >> 32) as u32, data.u64() as u32 as usize);
            if let Some(entry) = self.entries.get_mut(index).filter(|entry| entry.serial == serial)
            {
                entry.input_edges |= flags & INPUT;
                entry.output_edges |= flags & OUTPUT;
                self.due.push_back(index);
            }
        }
        // One place in the queue for each socket, or a busy one would gain a place every turn.
        self.due.extend(self.due_next.drain(..));
        if self.due.len() > 1 {
            let mut due = Vec::from(std::mem::take(&mut self.due));
            due.sort_unstable();
            due.dedup();
            self.due = due.into();
        }
        self.accepts_left = ACCEPTS_PER_TURN;
        Ok(())
    }

    fn next(&mut self) -> Option<(Owner, Event)> {
        self.buffer.clear();
        while let Some(index) = self.due.pop_front() {
            let Some(entry) = self.entries.get_mut(index) else { continue };
            let owner = entry.owner;
            if self.frozen && owner.is_connection() {
                continue;
            }
            if let Some(errno) = entry.refusal.take() {
                return Some((owner, Event::Failed(errno)));
            }
            if let Some(event) = entry.output_event() {
                self.due.push_front(index);
                return Some((owner, event));
            }
            let Some(event) = entry.input_event(&mut self.buffer) else { continue };
            if matches!(event, Event::Accepted(_)) && self.accepts_left > 0 {
                self.accepts_left -= 1;
                self.due.push_back(index);
            }
            return Some((owner, event));
        }
        None
    }

    fn received(&self) -> &[u8] {
        &self.buffer
    }

    fn buffers_lent(&self) -> usize {
        (!self.buffer.is_empty()).into()
    }
}

impl Entry {
    fn output_event(&mut self) -> Option<Event> {
        let edges = std::mem::replace(&mut self.output_edges, EventFlags::empty());
        if edges.is_empty() {
            return None;
        }
        if self.output? == Wait::Connected {
            self.output = None;
        }
        Some(if edges.contains(EventFlags::ERR) { Event::Broken } else { Event::Writable })
    }

    fn input_event(&mut self, buffer: &mut Vec<u8>) -> Option<Event> {
        if self.input_edges.is_empty() {
            return None;
        }
        let result = match self.input? {
            Wait::Accept => accept_with(&self.fd, SocketFlags::NONBLOCK | SocketFlags::CLOEXEC)
                .map(Event::Accepted),
            Wait::Receive => self.receive(buffer),
            _ => Ok(Event::Readable),
        };
        match result {
            Ok(accepted @ Event::Accepted(_)) => return Some(accepted),
            Err(Errno::AGAIN) => {
                self.input_edges = EventFlags::empty();
                return None;
            }
            _ => {}
        }
        self.input = None;
        Some(result.unwrap_or_else(Event::Failed))
    }

    fn receive(&mut self, buffer: &mut Vec<u8>) -> Result<Event, Errno> {
        recv(&self.fd, spare_capacity(buffer), RecvFlags::empty())?;
        if buffer.len() < BUFFER_BYTES && !self.input_edges.intersects(IRREGULAR) {
            self.input_edges = EventFlags::empty();
        }
        Ok(Event::Received)
    }
}
