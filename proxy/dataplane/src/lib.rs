//! Accepts, dials and relays on worker threads. It knows nothing of Kubernetes or of health.

pub mod bench_support;
mod choice;
mod counters;
mod driver;
mod lost_flow;
mod mailbox;
mod pipes;
mod plan;
mod pool;
mod relay;
mod socket;
mod sys;
mod table;
mod worker;

pub use counters::{Counter, Counters};
pub use counters::{DIAL_BUCKETS, DialHistogram, ResetCause, ServiceCounters};
pub use mailbox::Mailbox;
pub use plan::{
    Backend, DialError, Eligibility, FailedDial, MigratedBackend, MigratedConnection, MigratedHalf,
    Mode, Plan, Report, Route, ServicePlan, Symptom,
};
pub use pool::{CANARY_GREETING, DriverChoice, PoolSettings, WorkerPool};
pub use socket::{bind, listen};
pub use sys::steer;
pub use worker::Leaks;

/// Each worker's share of kernel resources.
#[derive(Clone, Copy, Debug)]
pub struct WorkerSizes {
    pub ring_entries: u32,
    pub buffers: u16,
    pub pipes: usize,
}

impl Default for WorkerSizes {
    fn default() -> Self {
        Self { ring_entries: 256, buffers: 64, pipes: 32 }
    }
}
