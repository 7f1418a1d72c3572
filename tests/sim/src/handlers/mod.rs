//! What each event does. Calls run one way: `monitor` calls `client` and `prober`, which call
//! `judge_input`. They, `server` and `stream` send packets through `network`.

mod client;
mod judge_input;
mod monitor;
mod network;
mod prober;
mod server;
mod stream;
mod waiting;
