//! Resolves a name as Go and glibc do, and resolves it again whenever its TTL runs out.
//!
//! | Question | Module |
//! |---|---|
//! | What do the system's files say? | `hosts`, `resolv_conf` |
//! | When are they read? | `system_file` |
//! | Which names are tried, and which answer counts? | `lookup` |
//! | Which name server is asked, and how? | `query` |

mod error;
mod hosts;
mod lookup;
mod query;
mod resolv_conf;
mod system_file;

use std::net::IpAddr;
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until, timeout};

pub(crate) use self::error::ResolveError;
use self::lookup::{Found, Source};
use self::query::{Family, Records};
use crate::backoff::Backoff;

const TTL_MIN: Duration = Duration::from_secs(1);
const TTL_MAX: Duration = Duration::from_secs(300);
const RETRY_BACKOFF: Backoff =
    Backoff { initial: Duration::from_secs(1), max: Duration::from_secs(8) };
/// How long the addresses of one family are held back, so that both can be reported together.
const SECOND_FAMILY_DELAY: Duration = Duration::from_millis(50);
/// How long the second family is awaited when the first may be of no use. A query is resent in this time.
const SECOND_FAMILY_TIMEOUT: Duration = Duration::from_secs(2);

/// A name's last good addresses. A family whose query goes unanswered keeps those that it had.
struct Addresses {
    source: Option<Source>,
    ipv4: Vec<IpAddr>,
    ipv6: Vec<IpAddr>,
}

impl Addresses {
    fn new(known: Vec<IpAddr>) -> Self {
        let (ipv4, ipv6) = known.into_iter().partition(IpAddr::is_ipv4);
        Self { source: None, ipv4, ipv6 }
    }

    /// Returns the records' TTL.
    fn update(&mut self, source: &Source, records: Records) -> Duration {
        if self.source.as_ref().is_some_and(|previous| previous != source) {
            self.ipv4.clear();
            self.ipv6.clear();
        }
        self.source = Some(source.clone());
        match records.family {
            Family::Ipv4 => self.ipv4 = records.addresses,
            Family::Ipv6 => self.ipv6 = records.addresses,
        }
        records.ttl
    }

    fn all(&self) -> Vec<IpAddr> {
        [self.ipv4.as_slice(), &self.ipv6].concat()
    }
}

/// Reports each answer, and the first of each run of failures. `known` is the last answer from before
/// a reload or an upgrade.
pub(crate) async fn follow(
    name: &str,
    known: Vec<IpAddr>,
    report: impl AsyncFn(Result<Vec<IpAddr>, ResolveError>),
) {
    let mut failures: u32 = 0;
    let mut addresses = Addresses::new(known);
    loop {
        let Found { source, first, mut second } =
            match lookup::find(name, addresses.source.as_ref()).await {
                Ok(found) => found,
                Err(error) => {
                    if failures == 0 {
                        report(Err(error)).await;
                    }
                    sleep(RETRY_BACKOFF.delay(failures)).await;
                    failures = failures.saturating_add(1);
                    continue;
                }
            };
        failures = 0;
        let answered_at = Instant::now();
        let awaits_ipv4 = first.family == Family::Ipv6;
        let mut ttl = addresses.update(&source, first);
        // Many hosts have no IPv6 route, and there an answer without IPv4 would reset waiting clients.
        let lacks_ipv4 = awaits_ipv4 && addresses.ipv4.is_empty();
        let delay = if lacks_ipv4 { SECOND_FAMILY_TIMEOUT } else { SECOND_FAMILY_DELAY };
        let second = match timeout(delay, &mut second).await {
            Ok(second) => second,
            Err(_) => {
                report(Ok(addresses.all())).await;
                second.await
            }
        };
        match second {
            Ok(records) => ttl = ttl.min(addresses.update(&source, records)),
            Err(_) if awaits_ipv4 => ttl = ttl.min(RETRY_BACKOFF.max),
            Err(_) => {}
        }
        report(Ok(addresses.all())).await;
        sleep_until(answered_at + ttl.clamp(TTL_MIN, TTL_MAX)).await;
    }
}

/// Looks a name up once. The result is never empty.
pub(super) async fn resolve(name: &str) -> Result<Vec<IpAddr>, ResolveError> {
    let Found { first, second, .. } = lookup::find(name, None).await?;
    let mut addresses = first.addresses;
    if let Ok(Ok(records)) = timeout(SECOND_FAMILY_TIMEOUT, second).await {
        addresses.extend(records.addresses);
    }
    Ok(addresses)
}
