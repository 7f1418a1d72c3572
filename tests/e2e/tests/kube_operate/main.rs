//! hawser in everyday use with a real control plane: kubectl, rebalancing, upgrades and the static pod.

mod kubectl;
mod rebalance;
mod static_pod;
mod upgrade;
