//! A node-local TCP load balancer for Kubernetes. The program is the product: this library has no
//! interface but `main`.

mod admin;
mod cli;
mod config;
mod daemon;
mod demo;
mod failure;
#[cfg(fuzzing)]
pub mod fuzzing;
mod log;
mod node;

pub use cli::main;
