//! The data plane of hawser: worker threads that accept TCP clients, dial backends and relay bytes
//! between them. It knows nothing of Kubernetes or of health checks.
//!
//! The rest of the program starts a [`WorkerPool`] and publishes a [`Plan`], which lists the
//! listeners and their backends. Workers answer with [`Report`]s and [`WorkerCounters`]. A worker takes
//! no lock, never logs, and allocates nothing to relay a message.
//!
//! # Where things happen
//!
//! Each worker runs the event loop in `worker/event_loop.rs`, which passes events to these parts:
//!
//! | A connection is | in |
//! |---|---|
//! | accepted | `worker/acceptor.rs`, or after `worker/backlog_watch.rs` has found it waiting |
//! | kept, or passed to a worker with fewer connections | `worker/dispatcher.rs` |
//! | dialled | `worker/dialer.rs`, with one `worker/dial_attempt.rs` for each backend tried |
//! | given a backend | `worker/routing_table.rs`, by the rules in `choice.rs` |
//! | relayed | `relay.rs`, in a mode from `read_mode.rs`; bulk transfers wait their turn in `worker/splice_queue.rs` |
//! | reported when its backend does not respond | `worker/stall_detector.rs` |
//! | kept alive, or reset when the network has lost it | `worker/flow_scanner.rs` |
//! | reset for being idle | `worker/idle_scanner.rs` |
//! | listed for an operator | `worker/lister.rs` |
//! | evicted | `worker/evictor.rs` |
//! | chosen for a planned move | `worker/mover.rs` |
//! | counted, and recorded in the access log | `worker/session.rs` |
//! | migrated to another process in an upgrade | `worker/migration.rs` |
//!
//! `driver/` hides the difference between io_uring and epoll, `shared.rs` is all that the threads
//! share, and `sys/` holds all `unsafe` code.
//!
//! # Terms
//!
//! - A **leg** is one of a connection's two sockets: the client's or the backend's.
//! - A **half** is one direction of a connection, named for the leg that it reads.
//! - A **dial** is the search for a backend for one client. It makes one or more **attempts**.
//! - A **session** is a connection that has reached its backend and is being relayed.
//! - A **turn** is one iteration of a worker's event loop.
//! - To **evict** a backend is to reset its connections, so that their clients reconnect.

#![warn(missing_docs)]

pub mod bench_support;
mod choice;
mod control_frame;
mod copied;
mod counters;
mod driver;
mod listing;
mod message_queue;
mod migrated;
mod move_request;
mod pipe_pool;
mod plan;
mod pool;
mod read_mode;
mod record;
mod relay;
mod report;
mod report_queue;
mod rotation;
mod settings;
mod shared;
mod socket;
mod sys;
mod table;
#[cfg(test)]
mod tests;
mod unsent;
mod worker;
mod worker_balance;

pub use counters::{
    BackendTotals, Counter, DIAL_BUCKETS, DialHistogram, ResetCause, ServiceCounters,
    WorkerCounters,
};
pub use hawser_net::Eligibility;
pub use listing::Listing;
pub use migrated::{MigratedBackend, MigratedConnection, MigratedHalf};
pub use move_request::MoveRequest;
pub use plan::{Backend, BalanceMode, ConnectionOptions, Mode, Plan, Route, ServicePlan};
pub use pool::WorkerPool;
pub use record::{AccessLog, AccessQueue, ConnectionRecord, EndedConnection, OpenConnection};
pub use report::{DialError, FailedDial, Report, Symptom};
pub use report_queue::ReportQueue;
pub use settings::{DriverChoice, PoolSettings, RingFeatures, WorkerSizes};
pub use socket::{bind, listen};
pub use sys::{smoothed_round_trip, steer};
pub use worker::{CANARY_GREETING, Leaks};
