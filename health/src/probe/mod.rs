//! Runs the tests that the judge asks for against one backend.
//!
//! Each kind of probe has a heartbeat and a readiness test. A test returns an `Outcome` when the
//! server has answered, and a `TransportError` when it has not. The [`Prober`] may then try a new
//! connection, before it turns the error into an outcome too.

mod apiserver;
mod connection;
pub(crate) mod etcd;
mod etcd_host;
pub(crate) mod grpc;
mod kind;
mod outcome;
mod prober;
mod supervisor;
mod tcp;
mod web;

pub(crate) use connection::Connection;
pub(crate) use etcd::{EtcdClusterId, EtcdView};
pub(crate) use etcd_host::watch_supervisor;
pub use kind::ProbeKind;
pub(crate) use outcome::Answer;
pub(crate) use prober::Prober;
