//! The state file of the load balancer that is built into RKE2 and k3s.

use serde::Deserialize;

use crate::Target;

/// The contents of a built-in balancer's state file, from any version of RKE2 or k3s.
#[derive(Debug, Deserialize)]
pub struct StateFile {
    #[serde(rename = "ServerURL")]
    server_url: Option<String>,
    #[serde(rename = "ServerAddresses")]
    server_addresses: Option<Vec<String>>,
}

impl StateFile {
    /// Returns `None` if `json` is not a whole state file. RKE2 and k3s do not write the file
    /// atomically, so a reader sometimes sees it empty or cut short.
    pub fn parse(json: &str) -> Option<Self> {
        serde_json::from_str(json).ok()
    }

    /// The URL of the balancer's default server, as written. It may not be a valid URL.
    pub fn server_url(&self) -> Option<&str> {
        self.server_url.as_deref()
    }

    /// The listed servers in the file's order, without entries that are not `HOST:PORT`.
    /// Returns `None` if the file has no list, as opposed to an empty one.
    pub fn servers(&self) -> Option<Vec<Target>> {
        let entries = self.server_addresses.as_ref()?;
        Some(entries.iter().filter_map(|entry| entry.parse().ok()).collect())
    }
}
