//! The settings that apply to each connection of a service.

use std::net::IpAddr;
use std::time::Duration;

use clap::ValueEnum;
use hawser_net::dial::{DialOptions, ProxyProtocol};

use super::flags::{SendProxy, ServiceFlags};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ConnectionConfig {
    pub(crate) dial: DialOptions,
    pub(crate) idle_timeout: Option<Duration>,
    pub(crate) access_log: bool,
}

impl ConnectionConfig {
    pub(super) fn from_flags(flags: &ServiceFlags) -> Self {
        let send_proxy = match flags.send_proxy {
            Some(SendProxy::V1) => Some(ProxyProtocol::V1),
            Some(SendProxy::V2) => Some(ProxyProtocol::V2),
            Some(SendProxy::Off) | None => None,
        };
        Self {
            dial: DialOptions { sources: without_repeats(&flags.source), send_proxy },
            idle_timeout: flags.idle_timeout.and_then(|timeout| timeout.0),
            access_log: flags.access_log,
        }
    }

    /// Returns the value of `--send-proxy` that gives this configuration.
    pub(crate) fn send_proxy(&self) -> impl ValueEnum {
        match self.dial.send_proxy {
            Some(ProxyProtocol::V1) => SendProxy::V1,
            Some(ProxyProtocol::V2) => SendProxy::V2,
            None => SendProxy::Off,
        }
    }
}

/// An address that took two turns would run out of ports before the others.
fn without_repeats(sources: &[IpAddr]) -> Vec<IpAddr> {
    let mut distinct = Vec::new();
    for &source in sources {
        if !distinct.contains(&source) {
            distinct.push(source);
        }
    }
    distinct
}
