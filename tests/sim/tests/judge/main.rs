//! The judge under simulated faults. Unless a test says otherwise, there is one node with an idle
//! connection to server A, and servers B and C are on standby.

mod chaos;
mod diverting;
mod draining;
mod etcd;
mod eviction;
mod fallback;
mod fleet;
mod last_resort;
mod model;
mod own_trouble;
mod pairs;
mod probe_interval;
mod probe_schedule;
mod rebalance;
mod scenarios;
mod shared_failure;
mod slow_backends;
mod support;
mod watching;
