//! Tests of whole surveys, and of port selection alone.

mod fake_node;
mod limits;
mod port_selection;
mod roles;
mod sources;
mod units;
