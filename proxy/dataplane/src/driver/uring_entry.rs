//! One socket of the io_uring driver, and the operations that are in flight on it.

use std::os::fd::AsFd;

use rustix::event::PollFlags;

use super::interface::{Descriptor, Interest, Owner};
use crate::sys::{Operation, Ring};

/// A socket has at most one operation in flight on each side.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Side {
    Input,
    Output,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Input {
    Idle,
    /// The receive found no buffer, and waits in the driver for its turn to be started again.
    Parked(Interest),
    InFlight(Interest),
    /// The operation may still yield results before it ends.
    Cancelling(Interest),
}

pub(super) struct Entry {
    pub(super) fd: Descriptor,
    pub(super) owner: Owner,
    /// The input interest that the worker has armed. `input` follows it as soon as it can.
    pub(super) wanted: Option<Interest>,
    pub(super) input: Input,
    pub(super) output: Option<Interest>,
    /// Whether the worker has closed the socket, which stays open until nothing is in flight.
    pub(super) is_closing: bool,
}

// Every idle connection has two entries.
const _: () = assert!(size_of::<Entry>() <= 32);

impl Entry {
    pub(super) fn new(fd: Descriptor, owner: Owner) -> Self {
        Self { fd, owner, wanted: None, input: Input::Idle, output: None, is_closing: false }
    }

    pub(super) fn in_flight(&self, side: Side) -> Option<Interest> {
        match (side, self.input) {
            (Side::Input, Input::InFlight(interest) | Input::Cancelling(interest)) => {
                Some(interest)
            }
            (Side::Input, Input::Idle | Input::Parked(_)) => None,
            (Side::Output, _) => self.output,
        }
    }

    pub(super) fn has_any_in_flight(&self) -> bool {
        self.in_flight(Side::Input).is_some() || self.output.is_some()
    }

    /// Starts the wanted input operation, or cancels the one that is in its way. In that case it
    /// must be called again when that one has ended.
    pub(super) fn update_input(&mut self, index: usize, ring: &mut Ring) {
        match self.input {
            Input::Cancelling(_) => {}
            Input::InFlight(interest) | Input::Parked(interest)
                if self.wanted == Some(interest) => {}
            Input::InFlight(interest) => {
                ring.cancel(encode_key(index, Side::Input), operation(interest));
                self.input = Input::Cancelling(interest);
            }
            Input::Idle | Input::Parked(_) => {
                self.input = Input::Idle;
                if let Some(interest) = self.wanted {
                    self.start_input(index, interest, operation(interest), ring);
                }
            }
        }
    }

    /// Starts a parked receive again. Returns false if the entry has no such receive.
    pub(super) fn unpark(&mut self, index: usize, interest: Interest, ring: &mut Ring) -> bool {
        if self.input != Input::Parked(interest) {
            return false;
        }
        let is_single = interest == Interest::Receive;
        let operation = if is_single { Operation::ReceiveFirst } else { operation(interest) };
        self.start_input(index, interest, operation, ring);
        true
    }

    pub(super) fn start_output(&mut self, index: usize, interest: Interest, ring: &mut Ring) {
        debug_assert_eq!(self.output, None);
        self.output = Some(interest);
        ring.start(encode_key(index, Side::Output), self.fd.as_fd(), operation(interest));
    }

    pub(super) fn cancel_all(&mut self, index: usize, ring: &mut Ring) {
        self.wanted = None;
        self.update_input(index, ring);
        if let Some(interest) = self.output {
            ring.cancel(encode_key(index, Side::Output), operation(interest));
        }
    }

    fn start_input(
        &mut self,
        index: usize,
        interest: Interest,
        operation: Operation,
        ring: &mut Ring,
    ) {
        self.input = Input::InFlight(interest);
        ring.start(encode_key(index, Side::Input), self.fd.as_fd(), operation);
    }
}

/// An operation's key is its entry's index, followed by one bit for its side.
fn encode_key(index: usize, side: Side) -> u64 {
    ((index << 1) | side as usize) as u64
}

/// Returns the entry's index and the side.
pub(super) fn decode_key(key: u64) -> (usize, Side) {
    let side = if key & 1 == Side::Input as u64 { Side::Input } else { Side::Output };
    ((key >> 1) as usize, side)
}

fn operation(interest: Interest) -> Operation {
    match interest {
        Interest::Accept => Operation::Accept,
        Interest::AcceptOnce => Operation::AcceptOnce,
        Interest::Receive => Operation::Receive,
        Interest::ReceiveMany => Operation::ReceiveMany,
        Interest::Readable => Operation::PollOnce(PollFlags::IN),
        Interest::Connected => Operation::PollOnce(PollFlags::OUT),
        Interest::StateChanges => Operation::PollEdges(PollFlags::OUT),
    }
}
