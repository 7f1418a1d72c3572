//! Follows a name's addresses at the pace of its TTL.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use hickory_resolver::config::{LookupIpStrategy, ResolverConfig};
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use hickory_resolver::{ResolverBuilder, TokioResolver};
use tokio::time::sleep;

use crate::text::printable;

const REFRESH_AFTER_MIN: Duration = Duration::from_secs(1);
const REFRESH_AFTER_MAX: Duration = Duration::from_secs(300);
/// The hosts file has no TTL.
const REFRESH_HOSTS_AFTER: Duration = Duration::from_secs(5);
const RETRY_AFTER_MAX: Duration = Duration::from_secs(8);

/// Reports each answer, and the first of each run of failures.
pub(crate) async fn follow(name: &str, report: impl AsyncFn(Result<Vec<IpAddr>, String>)) {
    let mut retry_after: Option<Duration> = None;
    loop {
        match resolve(name).await {
            Ok((addresses, valid_for)) => {
                retry_after = None;
                report(Ok(addresses)).await;
                sleep(valid_for.clamp(REFRESH_AFTER_MIN, REFRESH_AFTER_MAX)).await;
            }
            Err(error) => {
                if retry_after.is_none() {
                    report(Err(printable(&error))).await;
                }
                let wait =
                    retry_after.map_or(REFRESH_AFTER_MIN, |wait| (wait * 2).min(RETRY_AFTER_MAX));
                sleep(*retry_after.insert(wait)).await;
            }
        }
    }
}

/// The system's files are read each time, because at boot they may not be written yet.
pub(super) async fn resolve(name: &str) -> Result<(Vec<IpAddr>, Duration), String> {
    // Asked alone first, or a name with one family there would wait for DNS about the other.
    let no_servers = ResolverConfig::from_parts(None, Vec::new(), Vec::new());
    let hosts_only =
        TokioResolver::builder_with_config(no_servers, TokioRuntimeProvider::default());
    if let Ok((addresses, _)) = look_up(hosts_only, name).await {
        return Ok((addresses, REFRESH_HOSTS_AFTER));
    }
    look_up(TokioResolver::builder_tokio().map_err(|error| error.to_string())?, name).await
}

async fn look_up(
    mut builder: ResolverBuilder<TokioRuntimeProvider>,
    name: &str,
) -> Result<(Vec<IpAddr>, Duration), String> {
    let options = builder.options_mut();
    (options.ip_strategy, options.cache_size) = (LookupIpStrategy::Ipv4AndIpv6, 0);
    let resolver = builder.build().map_err(|error| error.to_string())?;
    let answer =
        resolver.lookup_ip(name).await.map_err(|error| match error.is_no_records_found() {
            true => "there is no such name".to_owned(),
            false => error.to_string(),
        })?;
    let addresses: Vec<_> = answer.iter().collect();
    if addresses.is_empty() {
        return Err("it has no address".to_owned());
    }
    Ok((addresses, answer.valid_until().saturating_duration_since(Instant::now())))
}
