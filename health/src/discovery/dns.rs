//! Resolves a name, and resolves it again whenever its TTL runs out.

use std::error::Error;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hickory_resolver::config::{LookupIpStrategy, ResolveHosts, ResolverConfig};
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use hickory_resolver::{Hosts, ResolverBuilder, TokioResolver};
use tokio::time::{sleep, timeout};

use crate::backoff::Backoff;
use crate::file_thread;

const HOSTS_FILE: &str = "/etc/hosts";
const RESOLVER_FILE: &str = "/etc/resolv.conf";
const READ_TIMEOUT: Duration = Duration::from_secs(10);
const TTL_MIN: Duration = Duration::from_secs(1);
const TTL_MAX: Duration = Duration::from_secs(300);
/// The hosts file has no TTL of its own.
const HOSTS_FILE_TTL: Duration = Duration::from_secs(5);
const RETRY_BACKOFF: Backoff =
    Backoff { initial: Duration::from_secs(1), max: Duration::from_secs(8) };

#[derive(Debug, thiserror::Error)]
pub(crate) enum ResolveError {
    #[error("there is no such name")]
    NoSuchName,
    #[error("it has no address")]
    NoAddress,
    #[error("{0} cannot be read in time")]
    FileTimeout(&'static str),
    /// The resolver could not be set up, or got no answer. Its message may quote a name server.
    #[error(transparent)]
    Resolver(Box<dyn Error + Send + Sync>),
}

pub(super) struct Resolved {
    pub(super) addresses: Vec<IpAddr>,
    ttl: Duration,
}

/// Reports each answer, and the first of each run of failures.
pub(crate) async fn follow(name: &str, report: impl AsyncFn(Result<Vec<IpAddr>, ResolveError>)) {
    let mut failures: u32 = 0;
    loop {
        match resolve(name).await {
            Ok(Resolved { addresses, ttl }) => {
                failures = 0;
                report(Ok(addresses)).await;
                sleep(ttl.clamp(TTL_MIN, TTL_MAX)).await;
            }
            Err(error) => {
                if failures == 0 {
                    report(Err(error)).await;
                }
                sleep(RETRY_BACKOFF.delay(failures)).await;
                failures = failures.saturating_add(1);
            }
        }
    }
}

/// Reads the system's configuration each time, because at boot it may not be written yet.
pub(super) async fn resolve(name: &str) -> Result<Resolved, ResolveError> {
    // The hosts file is asked alone first. Otherwise a name that has only one address family there
    // would wait for a name server's answer about the other.
    let hosts = Arc::new(read(HOSTS_FILE, Hosts::from_system).await?.unwrap_or_default());
    let no_servers = ResolverConfig::from_parts(None, Vec::new(), Vec::new());
    let hosts_only =
        TokioResolver::builder_with_config(no_servers, TokioRuntimeProvider::default());
    if let Ok(resolved) = look_up(hosts_only, Arc::clone(&hosts), name).await {
        return Ok(Resolved { ttl: HOSTS_FILE_TTL, ..resolved });
    }
    let system = read(RESOLVER_FILE, TokioResolver::builder_tokio).await?;
    look_up(system.map_err(|error| ResolveError::Resolver(error.into()))?, hosts, name).await
}

/// Runs `reader`, which reads the file at `path`, on another thread.
async fn read<T: Send + 'static>(path: &'static str, reader: fn() -> T) -> Result<T, ResolveError> {
    match timeout(READ_TIMEOUT, file_thread::run(vec![path.into()], reader)).await {
        Ok(result) => result.map_err(|error| ResolveError::Resolver(error.into())),
        Err(_) => Err(ResolveError::FileTimeout(path)),
    }
}

async fn look_up(
    mut builder: ResolverBuilder<TokioRuntimeProvider>,
    hosts: Arc<Hosts>,
    name: &str,
) -> Result<Resolved, ResolveError> {
    let options = builder.options_mut();
    options.ip_strategy = LookupIpStrategy::Ipv4AndIpv6;
    options.cache_size = 0;
    // Otherwise the resolver would read the hosts file itself, on this thread.
    options.use_hosts_file = ResolveHosts::Never;
    let mut resolver = builder.build().map_err(|error| ResolveError::Resolver(error.into()))?;
    resolver.set_hosts(hosts);
    let answer = match resolver.lookup_ip(name).await {
        Ok(answer) => answer,
        Err(error) if error.is_no_records_found() => return Err(ResolveError::NoSuchName),
        Err(error) => return Err(ResolveError::Resolver(error.into())),
    };
    let addresses: Vec<_> = answer.iter().collect();
    if addresses.is_empty() {
        return Err(ResolveError::NoAddress);
    }
    Ok(Resolved { addresses, ttl: answer.valid_until().saturating_duration_since(Instant::now()) })
}
