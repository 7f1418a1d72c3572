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
    AwaitingBuffer(Interest),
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
    /// Whether the operation in `output` has been asked to end.
    is_output_cancelled: bool,
    /// Whether the worker has closed the socket, which stays open until nothing is in flight.
    pub(super) is_closing: bool,
}

// Every idle connection has two entries.
const _: () = assert!(size_of::<Entry>() <= 32);

impl Entry {
    pub(super) fn new(fd: Descriptor, owner: Owner) -> Self {
        Self {
            fd,
            owner,
            wanted: None,
            input: Input::Idle,
            output: None,
            is_output_cancelled: false,
            is_closing: false,
        }
    }

    pub(super) fn in_flight(&self, side: Side) -> Option<Interest> {
        match (side, self.input) {
            (Side::Input, Input::InFlight(interest) | Input::Cancelling(interest)) => {
                Some(interest)
            }
            (Side::Input, Input::Idle | Input::AwaitingBuffer(_)) => None,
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
            Input::InFlight(interest) | Input::AwaitingBuffer(interest)
                if self.wanted == Some(interest) => {}
            Input::InFlight(interest) => {
                ring.cancel(encode_key(index, Side::Input), operation(interest));
                self.input = Input::Cancelling(interest);
            }
            Input::Idle | Input::AwaitingBuffer(_) => {
                self.input = Input::Idle;
                if let Some(interest) = self.wanted {
                    self.start_input(index, interest, operation(interest), ring);
                }
            }
        }
    }

    /// Starts a receive that awaits a buffer again. Returns false if the entry has none.
    pub(super) fn restart_receive(
        &mut self,
        index: usize,
        interest: Interest,
        ring: &mut Ring,
    ) -> bool {
        if self.input != Input::AwaitingBuffer(interest) {
            return false;
        }
        let is_single = interest == Interest::Receive;
        let operation = if is_single { Operation::ReceiveWithoutPoll } else { operation(interest) };
        self.start_input(index, interest, operation, ring);
        true
    }

    pub(super) fn start_output(&mut self, index: usize, interest: Interest, ring: &mut Ring) {
        debug_assert_eq!(self.output, None);
        self.output = Some(interest);
        self.is_output_cancelled = false;
        ring.start(encode_key(index, Side::Output), self.fd.as_fd(), operation(interest));
    }

    pub(super) fn cancel_all(&mut self, index: usize, ring: &mut Ring) {
        self.wanted = None;
        self.update_input(index, ring);
        if let Some(interest) = self.output {
            self.is_output_cancelled = true;
            ring.cancel(encode_key(index, Side::Output), operation(interest));
        }
    }

    /// Repeats a cancellation that missed, if an operation that should end is still in flight. The
    /// kernel runs cancellations in order, so this one cannot hit an operation that starts later.
    pub(super) fn cancel_again(&self, index: usize, side: Side, ring: &mut Ring) {
        let is_cancelled = match side {
            Side::Input => matches!(self.input, Input::Cancelling(_)),
            Side::Output => self.is_output_cancelled,
        };
        if is_cancelled && let Some(interest) = self.in_flight(side) {
            ring.cancel(encode_key(index, side), operation(interest));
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
