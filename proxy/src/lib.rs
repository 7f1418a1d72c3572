//! A node-local TCP load balancer for Kubernetes. The program is the product, so this library has
//! no interface but [`main`].
//!
//! Each module imports only from those below it in this table.
//!
//! | Module | Job |
//! |---|---|
//! | `cli`, `demo` | The commands and their output |
//! | `daemon` | The main loop of `hawser run`: start, signals, reload, upgrade and shutdown |
//! | `admin` | The control socket, `status`, and the metrics |
//! | `upgrade` | The hand-over from an old process to a new one |
//! | `service` | The one owner of listeners and monitors, which publishes the plan to the workers |
//! | `listener` | Binding and sharing a port |
//! | `config` | Flags, variables and the file |
//! | `node` | Reading the files of RKE2 and k3s |
//!
//! Connections are accepted and relayed in the crate `hawser-dataplane`. Backends are discovered,
//! probed and judged in `hawser-health`.

mod admin;
mod blocking_reader;
mod cli;
mod config;
mod daemon;
mod demo;
mod failure;
#[cfg(fuzzing)]
pub mod fuzzing;
mod health_thread;
mod listener;
mod liveness;
mod log;
mod node;
mod service;
mod unix_socket;
mod upgrade;

pub use cli::main;
