//! A node-local TCP load balancer for Kubernetes. The program is the product: this library has no
//! interface but `main`.

mod cli;
mod config;
mod control;
mod daemon;
mod dataplane;
mod demo;
mod failure;
#[cfg(fuzzing)]
pub mod fuzzing;
mod log;
mod node;
mod sys;

pub use cli::main;
