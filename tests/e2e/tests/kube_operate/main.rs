//! hawser in everyday use with a real control plane: kubectl, upgrades and the static pod.

mod kubectl;
mod static_pod;
mod upgrade;
