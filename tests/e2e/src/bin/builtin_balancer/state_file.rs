//! The balancer's state file, in the form that it has had since December 2024.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::servers::ServerList;

#[derive(Deserialize, Serialize)]
struct State {
    #[serde(rename = "ServerURL")]
    default_url: String,
    #[serde(rename = "ServerAddresses")]
    addresses: Vec<String>,
}

/// Returns the saved addresses, if they were saved under the present default server.
pub(crate) fn read(path: &Path, servers: &ServerList) -> Option<Vec<String>> {
    let state: State = serde_json::from_slice(&fs::read(path).ok()?).ok()?;
    (state.default_url == default_url(servers)).then_some(state.addresses)
}

/// Writes in place, as the real balancer does, so a reader can find the file empty.
pub(crate) fn write(path: &Path, servers: &ServerList) -> Result<()> {
    let state = State { default_url: default_url(servers), addresses: servers.listed() };
    fs::create_dir_all(path.parent().context("the state file has no directory")?)?;
    fs::write(path, serde_json::to_string_pretty(&state)?)
        .with_context(|| format!("write {}", path.display()))
}

fn default_url(servers: &ServerList) -> String {
    format!("https://{}", servers.default_address().unwrap_or_default())
}
