//! Operating a running hawser: the file, reload, the control socket, doctor and metrics.

mod check;
mod doctor;
mod file;
mod manual;
mod metrics;
mod orders;
mod reload;
mod site;
mod status;
mod unruly;
