//! Tests of a whole worker, and of the drivers, on real sockets.

mod allocations;
mod choice;
mod counts;
mod drivers;
mod harness;
mod life_cycle;
mod listing;
mod low_water;
mod multishot;
mod several_workers;
