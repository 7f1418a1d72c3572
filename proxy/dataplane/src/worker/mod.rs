//! One worker thread: an event loop, and the parts to which it passes events.
//!
//! Each part owns its state. It gets the driver, the time and any other part that it needs as
//! arguments, and returns what the event loop has to pass on, such as a deadline for the timer.

mod acceptor;
mod backlog_watch;
mod busy_poll;
mod connection_table;
mod dial_attempt;
mod dialer;
mod dispatcher;
mod event_loop;
mod evictor;
mod flow_scanner;
mod flow_state;
mod idle_scanner;
mod lister;
mod lost_flow;
mod migration;
mod mover;
mod response_wait;
mod routing_table;
mod scans;
mod session;
mod source_rotation;
mod splice_queue;
mod stall_detector;
mod timer;
mod waiter;

pub use dispatcher::CANARY_GREETING;
pub use event_loop::Leaks;
pub(crate) use event_loop::Worker;
