//! Parsers for the value of one setting, which flags, variables and the file share.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use clap::ValueEnum;
use clap::builder::{PathBufValueParser, TypedValueParser};
use hawser_net::Target;
use hawser_net::text::{printable, secret};

use crate::log::LogLevel;

const FAILOVER_AFTER_RANGE: RangeInclusive<Duration> =
    Duration::from_millis(50)..=Duration::from_secs(3600);
const REBALANCE_OVER_RANGE: RangeInclusive<Duration> =
    Duration::from_secs(1)..=Duration::from_secs(24 * 3600);
/// The kernel's idle times wrap around after 49 days.
const IDLE_TIMEOUT_RANGE: RangeInclusive<Duration> =
    Duration::from_millis(100)..=Duration::from_secs(30 * 86_400);
const PROBE_INTERVAL_RANGE: RangeInclusive<Duration> =
    Duration::from_millis(100)..=Duration::from_secs(60);
const PROBE_PATH_KIB_MAX: usize = 8;
/// Linux's `PATH_MAX`, less the terminating NUL.
const PATH_BYTES_MAX: usize = 4095;
const WORKERS_MAX: usize = 1024;
const WEIGHT_MAX: u16 = 1000;
const POWER_OF_TWO_MAX: u16 = 4096;
/// A request for one of these paths registers the caller as the node's tunnel.
const TUNNEL_PATHS: [&str; 2] = ["/v1-rke2/connect", "/v1-k3s/connect"];

/// Why a value is refused. The message follows "is not valid:". Where the value is simply not of
/// the expected form, the message states that form, and there is no separate remedy.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ValueError {
    #[error("{0}")]
    Address(<Target as FromStr>::Err),
    #[error("it is a name")]
    ListenName,
    #[error("its port is 0")]
    BackendPortZero,
    #[error("that is a key, token or file's contents")]
    SecretAsPath,
    #[error("it is longer than the limit of {PATH_BYTES_MAX} bytes for a path")]
    PathTooLong,
    #[error("it is longer than the limit of {PROBE_PATH_KIB_MAX} KiB")]
    ProbePathTooLong,
    #[error("the server would send this node's kubectl exec traffic into it")]
    ProbePathIsTunnel,
    #[error("give a path that begins with /, with spaces and the like percent-encoded")]
    ExpectedProbePath,
    #[error("give a time with its unit, from 100ms to 1m, such as 500ms or 10s")]
    ExpectedProbeInterval,
    #[error("give a time with its unit, from 50ms to 1h, such as 200ms or 2s")]
    ExpectedFailoverTime,
    #[error("give a time with its unit, above 0 and up to 365d, such as 90s or 2h")]
    ExpectedOrderLength,
    #[error("give off, or a time with its unit, from 1s to 24h, such as 10m")]
    ExpectedRebalanceTime,
    #[error("give off, or a time with its unit, from 100ms to 30d, such as 30s or 10m")]
    ExpectedIdleTime,
    #[error("give an IP address of this host, without a port or a prefix length")]
    ExpectedSource,
    #[error("it is a wildcard, multicast, broadcast or IPv6 link-local address")]
    SourceNotUnicast,
    #[error("give a number from 1 to {WORKERS_MAX}")]
    ExpectedWorkerCount,
    #[error("write it as HOST:PORT=N, with a whole number from 1 to {WEIGHT_MAX}")]
    ExpectedWeight,
    #[error("a weight cannot be 0")]
    WeightZero,
    #[error("give a whole number above 0")]
    ExpectedPositiveNumber,
    #[error("give a power of two up to {POWER_OF_TWO_MAX}")]
    ExpectedPowerOfTwo,
    #[error("give error, warn, info or debug, or a filter such as info,hawser::probe=debug")]
    ExpectedLogLevel,
    #[error("choose one of {}", .0.join(", "))]
    ExpectedOneOf(Vec<String>),
}

impl ValueError {
    pub(crate) fn remedy(&self) -> Option<&'static str> {
        match self {
            Self::ListenName => Some("give an IP address of this host, such as 127.0.0.1:6443"),
            Self::BackendPortZero => Some("give the port that the server listens on"),
            Self::SourceNotUnicast => Some("give another address of this host"),
            Self::WeightZero => Some("use --backup, or `hawser drain`"),
            Self::SecretAsPath => Some("give a path"),
            Self::ProbePathIsTunnel => Some("use --probe supervisor"),
            _ => None,
        }
    }
}

/// Returns a refused value in a form that a message may quote: one bounded line, without a secret
/// or the login of a URL.
pub(crate) fn redacted(value: &str) -> String {
    let value = secret::hidden(value.to_owned());
    match value.rsplit_once('@') {
        Some((_login, host)) => printable(&format!("...@{host}")),
        None => printable(&value),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Listen {
    Address(SocketAddr),
    /// Both loopback addresses, or the one that this host has.
    Localhost(u16),
}

impl FromStr for Listen {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        match text.parse().map_err(ValueError::Address)? {
            Target::Address(address) => Ok(Self::Address(address)),
            Target::Name(name, port) if name == "localhost" => Ok(Self::Localhost(port)),
            Target::Name(..) => Err(ValueError::ListenName),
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
                vec![(Ipv4Addr::LOCALHOST, port).into(), (Ipv6Addr::LOCALHOST, port).into()]
            }
        }
    }

    pub(super) fn port(self) -> u16 {
        match self {
            Self::Address(address) => address.port(),
            Self::Localhost(port) => port,
        }
    }
}

pub(super) fn backend(text: &str) -> Result<Target, ValueError> {
    let target: Target = text.parse().map_err(ValueError::Address)?;
    if target.port() == 0 {
        return Err(ValueError::BackendPortZero);
    }
    Ok(target)
}

/// One entry of `--weight`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Weight {
    pub(crate) backend: Target,
    pub(crate) weight: u16,
}

impl fmt::Display for Weight {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.backend, self.weight)
    }
}

pub(super) fn weight(text: &str) -> Result<Weight, ValueError> {
    let (target, number) = text.rsplit_once('=').ok_or(ValueError::ExpectedWeight)?;
    match number.trim().parse() {
        Ok(0) => Err(ValueError::WeightZero),
        Ok(weight @ 1..=WEIGHT_MAX) => Ok(Weight { backend: backend(target)?, weight }),
        _ => Err(ValueError::ExpectedWeight),
    }
}

/// The parser of a flag that takes a path, which need not be UTF-8.
pub(super) fn path() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().try_map(|path| check_path(&path).map(|()| path))
}

/// Paths are printed, logged and created, so a secret that was given as one is refused here.
pub(super) fn check_path(path: &Path) -> Result<(), ValueError> {
    if secret::has_its_form(&path.to_string_lossy()) && !path.exists() {
        return Err(ValueError::SecretAsPath);
    }
    if path.as_os_str().len() > PATH_BYTES_MAX {
        return Err(ValueError::PathTooLong);
    }
    Ok(())
}

pub(super) fn probe_path(text: &str) -> Result<String, ValueError> {
    if text.len() > PROBE_PATH_KIB_MAX * 1024 {
        return Err(ValueError::ProbePathTooLong);
    }
    let is_encoded = text.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'#');
    if !text.starts_with('/') || !is_encoded || text.parse::<hyper::Uri>().is_err() {
        return Err(ValueError::ExpectedProbePath);
    }
    if TUNNEL_PATHS.iter().any(|tunnel| text.starts_with(tunnel)) {
        return Err(ValueError::ProbePathIsTunnel);
    }
    Ok(text.to_owned())
}

pub(super) fn probe_interval(text: &str) -> Result<Duration, ValueError> {
    match humantime::parse_duration(text) {
        Ok(time) if PROBE_INTERVAL_RANGE.contains(&time) => Ok(time),
        _ => Err(ValueError::ExpectedProbeInterval),
    }
}

pub(super) fn failover_after(text: &str) -> Result<Duration, ValueError> {
    match humantime::parse_duration(text) {
        Ok(time) if FAILOVER_AFTER_RANGE.contains(&time) => Ok(time),
        _ => Err(ValueError::ExpectedFailoverTime),
    }
}

/// Returns zero for `off`, with which one source can override another.
pub(super) fn rebalance_over(text: &str) -> Result<Duration, ValueError> {
    match humantime::parse_duration(text) {
        Ok(time) if REBALANCE_OVER_RANGE.contains(&time) => Ok(time),
        _ if text.trim() == "off" => Ok(Duration::ZERO),
        _ => Err(ValueError::ExpectedRebalanceTime),
    }
}

/// This holds `None` for `off`, with which a service overrides the timeout of the other services.
#[derive(Clone, Copy, Debug)]
pub(crate) struct IdleTimeout(pub(super) Option<Duration>);

pub(super) fn idle_timeout(text: &str) -> Result<IdleTimeout, ValueError> {
    if text == "off" {
        return Ok(IdleTimeout(None));
    }
    match humantime::parse_duration(text) {
        Ok(time) if IDLE_TIMEOUT_RANGE.contains(&time) => Ok(IdleTimeout(Some(time))),
        _ => Err(ValueError::ExpectedIdleTime),
    }
}

/// Whether the host has the address is not checked, because it may gain it after hawser has started.
pub(super) fn source(text: &str) -> Result<IpAddr, ValueError> {
    let text = text.trim();
    let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
    let ip = bare.parse::<IpAddr>().map_err(|_| ValueError::ExpectedSource)?.to_canonical();
    let is_special = match ip {
        IpAddr::V4(ip) => ip.is_broadcast(),
        IpAddr::V6(ip) => ip.is_unicast_link_local(),
    };
    if is_special || ip.is_unspecified() || ip.is_multicast() {
        return Err(ValueError::SourceNotUnicast);
    }
    Ok(ip)
}

pub(super) fn workers(text: &str) -> Result<usize, ValueError> {
    match text.trim().parse() {
        Ok(count @ 1..=WORKERS_MAX) => Ok(count),
        _ => Err(ValueError::ExpectedWorkerCount),
    }
}

pub(super) fn max_connections(text: &str) -> Result<u32, ValueError> {
    match text.trim().parse() {
        Ok(count @ 1..) => Ok(count),
        _ => Err(ValueError::ExpectedPositiveNumber),
    }
}

/// Metrics are served on one address, so `localhost` means 127.0.0.1 alone.
pub(super) fn metrics(text: &str) -> Result<SocketAddr, ValueError> {
    match text.parse()? {
        Listen::Address(address) => Ok(address),
        Listen::Localhost(port) => Ok((Ipv4Addr::LOCALHOST, port).into()),
    }
}

pub(super) fn log_level(text: &str) -> Result<LogLevel, ValueError> {
    text.parse().map_err(|_| ValueError::ExpectedLogLevel)
}

pub(super) fn power_of_two(text: &str) -> Result<u16, ValueError> {
    match text.parse::<u16>() {
        Ok(count) if count.is_power_of_two() && count <= POWER_OF_TWO_MAX => Ok(count),
        _ => Err(ValueError::ExpectedPowerOfTwo),
    }
}

/// Accepts the names and aliases that clap accepts for a flag of this type.
pub(super) fn choice<T: ValueEnum>(text: &str) -> Result<T, ValueError> {
    let ignore_case = false;
    T::from_str(text, ignore_case).map_err(|_| {
        let choices = T::value_variants().iter().filter_map(T::to_possible_value);
        ValueError::ExpectedOneOf(choices.map(|choice| choice.get_name().to_owned()).collect())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_probe_path_must_be_a_valid_request_target() {
        assert!(probe_path("/readyz?exclude=etcd&a=%22").is_ok());
        for path in ["/readyz?a=\"b", "/a<b", "/a b", "/a#b", "readyz"] {
            assert!(probe_path(path).is_err(), "{path}");
        }
    }
}
