//! The relay, dialling, balancing and eviction, on both drivers.

mod balance;
mod dial;
mod driver_choice;
mod endings;
mod eviction;
mod panic;
mod random_traffic;
mod relay;
mod shutdown;
mod stalls;
