//! What identifies a backend.

use std::collections::BTreeSet;
use std::fmt;
use std::net::SocketAddr;
use std::sync::{Mutex, PoisonError};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::target::Target;

/// The address by which a backend is known to the judge, the workers and the operator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Address {
    /// An IP address and a port.
    Ip(SocketAddr),
    /// A name that an egress proxy resolves, and a port.
    Name(&'static str, u16),
}

impl Address {
    /// Makes an [`Address::Name`]. Each distinct name is allocated once and never freed, so that an
    /// address is `Copy`. Pass only configured names, whose number is bounded.
    pub fn named(name: &str, port: u16) -> Self {
        static NAMES: Mutex<BTreeSet<&'static str>> = Mutex::new(BTreeSet::new());
        let mut names = NAMES.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(&known) = names.get(name) {
            return Self::Name(known, port);
        }
        let name: &'static str = name.to_owned().leak();
        names.insert(name);
        Self::Name(name, port)
    }

    /// The name or the IP address, without brackets.
    pub fn host(self) -> String {
        match self {
            Self::Ip(address) => address.ip().to_string(),
            Self::Name(name, _) => name.to_owned(),
        }
    }

    /// The same host on another port.
    pub fn with_port(mut self, port: u16) -> Self {
        match &mut self {
            Self::Ip(address) => address.set_port(port),
            Self::Name(_, own) => *own = port,
        }
        self
    }

    /// The TCP port.
    pub fn port(self) -> u16 {
        match self {
            Self::Ip(address) => address.port(),
            Self::Name(_, port) => port,
        }
    }
}

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Self {
        Self::Ip(address)
    }
}

impl Serialize for Address {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Address {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        let target = text.parse().map_err(serde::de::Error::custom)?;
        Ok(match target {
            Target::Address(address) => Self::Ip(address),
            Target::Name(name, port) => Self::named(&name, port),
        })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ip(address) => address.fmt(f),
            Self::Name(name, port) => write!(f, "{name}:{port}"),
        }
    }
}
