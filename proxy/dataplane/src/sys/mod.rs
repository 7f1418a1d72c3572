//! Safe wrappers around the kernel interfaces that no crate offers safely. All `unsafe` is here.
#![allow(unsafe_code)]

mod buffer_ring;
mod low_water;
mod peer_name;
mod port_range;
mod receive_buffers;
mod reuseport;
mod ring;
mod send_ring;
mod tcp_state;

pub(crate) use low_water::set_low_water_mark;
pub(crate) use peer_name::last_peer_address;
pub(crate) use port_range::use_whole_port_range;
pub(crate) use receive_buffers::BUFFER_BYTES;
pub use reuseport::steer;
pub(crate) use ring::{Completion, Operation, Ring};
pub(crate) use send_ring::SendRing;
pub use tcp_state::smoothed_round_trip;
pub(crate) use tcp_state::{Acknowledgements, TcpState, has_undelivered, tcp_state};
