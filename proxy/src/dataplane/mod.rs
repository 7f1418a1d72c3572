//! Accepts, dials and relays on worker threads. It knows nothing of Kubernetes or of health.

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
mod table;
mod worker;

pub(crate) use counters::{DIAL_BUCKETS, DialTimes, Reset, ServiceCounters};
pub(crate) use plan::{
    Backend, Carried, CarriedBackend, CarriedHalf, Cause, FailedDial, Mode, Plan, Report, Route,
    ServicePlan, Symptom, Usage,
};
pub(crate) use pool::{CANARY_GREETING, DriverChoice, Pool, PoolSettings};
pub(crate) use socket::{bind, listen};

/// Each worker's share of kernel resources.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sizes {
    pub(crate) ring_entries: u32,
    pub(crate) buffers: u16,
    pub(crate) pipes: usize,
}

impl Default for Sizes {
    fn default() -> Self {
        Self { ring_entries: 256, buffers: 64, pipes: 32 }
    }
}
