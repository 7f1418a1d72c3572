//! The thin layer between a worker and the kernel's two ways of waiting for sockets.
//! `interface.rs` states what a driver promises, and `uring.rs` and `epoll.rs` implement it.

mod epoll;
mod interface;
mod send_batch;
mod uring;
mod uring_entry;

pub(crate) use epoll::Epoll;
pub(crate) use interface::{Descriptor, Driver, Event, Interest, Leg, Owner, PollMode, Socket};
pub(crate) use uring::Uring;
