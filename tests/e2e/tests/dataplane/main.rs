//! The relay, dialling, balancing and eviction, on both drivers.

mod backpressure;
mod backup;
mod balance;
mod busy_poll;
mod dial;
mod driver_choice;
mod eviction;
mod fin_and_reset;
mod panic;
mod random_traffic;
mod relay;
mod shares;
mod shutdown;
