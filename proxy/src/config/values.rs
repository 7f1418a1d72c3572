//! Parsers for single settings. Each error is the cause and the remedy.

use std::fmt;
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use clap::builder::{PathBufValueParser, TypedValueParser};
use hawser_health::Target;
use hawser_health::text::secret;

const FAILOVER_AFTER: RangeInclusive<Duration> =
    Duration::from_millis(50)..=Duration::from_secs(3600);
const PROBE_PATH_BYTES_MAX: usize = 8 * 1024;
/// The kernel's own.
const PATH_BYTES_MAX: usize = 4095;
const WORKERS: RangeInclusive<usize> = 1..=1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Listen {
    Address(SocketAddr),
    /// Both loopback addresses, or the one that this host has.
    Localhost(u16),
}

impl FromStr for Listen {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.parse()? {
            Target::Address(address) => Ok(Self::Address(address)),
            Target::Name(name, port) if name == "localhost" => Ok(Self::Localhost(port)),
            Target::Name(..) => {
                Err("it is a name; give an IP address of this host, such as 127.0.0.1:6443")
            }
        }
    }
}

impl fmt::Display for Listen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Address(address) => address.fmt(f),
            Self::Localhost(port) => write!(f, "localhost:{port}"),
        }
    }
}

impl Listen {
    pub(crate) fn addresses(self) -> Vec<SocketAddr> {
        match self {
            Self::Address(address) => vec![address],
            Self::Localhost(port) => {
                vec![([127, 0, 0, 1], port).into(), (std::net::Ipv6Addr::LOCALHOST, port).into()]
            }
        }
    }
}

pub(super) fn backend(text: &str) -> Result<Target, &'static str> {
    let target: Target = text.parse()?;
    if target.port() == 0 {
        return Err("its port is 0; give the port that the server listens on");
    }
    Ok(target)
}

/// Paths are printed, logged and created, so a secret must not get as far as being one.
pub(super) fn path() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().try_map(|path| {
        if secret::has_its_form(&path.to_string_lossy()) && !path.exists() {
            return Err("that is a key, token or file's contents; give a path");
        }
        if path.as_os_str().len() > PATH_BYTES_MAX {
            return Err("it is longer than the limit of 4095 bytes for a path");
        }
        Ok(path)
    })
}

pub(super) fn probe_path(text: &str) -> Result<String, &'static str> {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'#');
    if text.len() > PROBE_PATH_BYTES_MAX {
        return Err("it is longer than the limit of 8 KiB");
    }
    if !(text.starts_with('/') && is_plain && text.parse::<hyper::Uri>().is_ok()) {
        return Err("give a path that begins with /, with spaces and the like percent-encoded");
    }
    if ["/v1-rke2/connect", "/v1-k3s/connect"].iter().any(|tunnel| text.starts_with(tunnel)) {
        return Err(
            "the server would send this node's kubectl exec traffic into it; use --probe supervisor",
        );
    }
    Ok(text.to_owned())
}

pub(super) fn failover_after(text: &str) -> Result<Duration, &'static str> {
    let time = humantime::parse_duration(text).ok().filter(|time| FAILOVER_AFTER.contains(time));
    time.ok_or("give a time with its unit, from 50ms to 1h, such as 200ms or 2s")
}

pub(super) fn workers(text: &str) -> Result<usize, &'static str> {
    text.trim()
        .parse()
        .ok()
        .filter(|count| WORKERS.contains(count))
        .ok_or("give a number from 1 to 1024")
}

pub(super) fn max_connections(text: &str) -> Result<u32, &'static str> {
    text.trim().parse().ok().filter(|&count| count > 0).ok_or("give a whole number above 0")
}

pub(super) fn metrics(text: &str) -> Result<SocketAddr, &'static str> {
    Ok(text.parse::<Listen>()?.addresses()[0])
}

pub(super) fn power_of_two(text: &str) -> Result<u16, &'static str> {
    text.parse::<u16>()
        .ok()
        .filter(|count| count.is_power_of_two() && *count <= 4096)
        .ok_or("give a power of two up to 4096")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_probe_path_is_one_that_can_be_asked_for() {
        assert!(probe_path("/readyz?exclude=etcd&a=%22").is_ok());
        for path in ["/readyz?a=\"b", "/a<b", "/a b", "/a#b", "readyz"] {
            assert!(probe_path(path).is_err(), "{path}");
        }
    }
}
