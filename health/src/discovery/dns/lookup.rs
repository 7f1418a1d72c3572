//! Finds a name's addresses: in the hosts file, or else under each name of the search list in turn.

use std::future::ready;
use std::net::IpAddr;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{Either, LocalBoxFuture, select};
use hickory_proto::rr::Name;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::error::ResolveError;
use super::hosts::Hosts;
use super::query::{Family, NameServers, Records};
use super::resolv_conf::ResolvConf;
use super::system_file::SystemFile;

/// The hosts file has no TTL of its own.
const HOSTS_FILE_TTL: Duration = Duration::from_secs(5);
/// Once the A query has shown that a name does not exist, its AAAA query gets only this long.
const AAAA_AFTER_NO_SUCH_NAME_TIMEOUT: Duration = Duration::from_millis(250);
/// A slow lookup lets the next one start after this long.
const TURN_MAX: Duration = Duration::from_millis(100);

static HOSTS: SystemFile<Hosts> = SystemFile::new("/etc/hosts", Hosts::parse);
static RESOLV_CONF: SystemFile<ResolvConf> = SystemFile::new("/etc/resolv.conf", |text| {
    ResolvConf::parse(text, |name| std::env::var(name).ok())
});
/// The queries for a thousand names at once would overflow a name server's socket.
static TURNS: Semaphore = Semaphore::const_new(32);

/// Where a name's addresses came from.
#[derive(Clone, PartialEq, Eq)]
pub(super) enum Source {
    HostsFile,
    /// The name servers have them under this full name.
    Dns(Name),
}

type PendingRecords = LocalBoxFuture<'static, Result<Records, ResolveError>>;

pub(super) struct Found {
    pub(super) source: Source,
    /// The first family that had addresses.
    pub(super) first: Records,
    /// The other family, whose query may never be answered.
    pub(super) second: PendingRecords,
}

/// `previous` is where the name's last addresses came from.
pub(super) async fn find(name: &str, previous: Option<&Source>) -> Result<Found, ResolveError> {
    if let Some(addresses) = HOSTS.contents().await?.addresses_of(name) {
        return Ok(from_hosts_file(addresses));
    }
    let conf = RESOLV_CONF.contents().await?;
    let names = conf.names_to_try(name, &rustix::system::uname().nodename().to_string_lossy());
    let mut search = pin!(search(Rc::new(NameServers::new(conf)), names, previous));

    let turn = TURNS.acquire().await;
    if let Ok(result) = timeout(TURN_MAX, &mut search).await {
        return result;
    }
    drop(turn);
    search.await
}

fn from_hosts_file(addresses: Vec<IpAddr>) -> Found {
    let (ipv4, ipv6) = addresses.into_iter().partition(IpAddr::is_ipv4);
    let records =
        |family, addresses| Records { addresses, ttl: HOSTS_FILE_TTL, ..Records::none(family) };
    let mut first = records(Family::Ipv4, ipv4);
    let mut second = records(Family::Ipv6, ipv6);
    if first.addresses.is_empty() {
        std::mem::swap(&mut first, &mut second);
    }
    Found { source: Source::HostsFile, first, second: ready(Ok(second)).boxed_local() }
}

async fn search(
    servers: Rc<NameServers>,
    names: Vec<Name>,
    previous: Option<&Source>,
) -> Result<Found, ResolveError> {
    let mut most_telling = ResolveError::NoSuchName;
    for name in names {
        match ask_for_both_families(&servers, &name).await {
            Ok(found) => return Ok(found),
            Err(ResolveError::NoSuchName) => {}
            // A later name of the search list may be another host. It must not take the place of
            // the one in use merely because a name server has failed.
            Err(error)
                if !matches!(error, ResolveError::NoAddress)
                    && previous == Some(&Source::Dns(name)) =>
            {
                return Err(error);
            }
            Err(error) => {
                if matches!(most_telling, ResolveError::NoSuchName | ResolveError::NoAddress) {
                    most_telling = error;
                }
            }
        }
    }
    Err(most_telling)
}

/// Returns as soon as one family has addresses.
async fn ask_for_both_families(
    servers: &Rc<NameServers>,
    name: &Name,
) -> Result<Found, ResolveError> {
    let ask = |family| -> PendingRecords {
        let (servers, name) = (Rc::clone(servers), name.clone());
        async move { servers.ask(&name, family).await }.boxed_local()
    };
    let found = |first, second| Found { source: Source::Dns(name.clone()), first, second };

    let (Either::Left((earlier, pending)) | Either::Right((earlier, pending))) =
        select(ask(Family::Ipv4), ask(Family::Ipv6)).await;
    let later = match earlier {
        Ok(records) if !records.addresses.is_empty() => return Ok(found(records, pending)),
        // The reverse does not hold, since some servers deny a name that only lacks IPv6 addresses.
        Ok(Records { family: Family::Ipv4, name_exists: false, .. }) => {
            let later = timeout(AAAA_AFTER_NO_SUCH_NAME_TIMEOUT, pending).await;
            later.ok().and_then(Result::ok).ok_or(ResolveError::NoSuchName)
        }
        _ => pending.await,
    };
    match (earlier, later) {
        (earlier, Ok(records)) if !records.addresses.is_empty() => {
            Ok(found(records, ready(earlier).boxed_local()))
        }
        (Ok(one), Ok(other)) if one.name_exists || other.name_exists => {
            Err(ResolveError::NoAddress)
        }
        (Ok(_), Ok(_)) => Err(ResolveError::NoSuchName),
        (Err(error), _) | (_, Err(error)) => Err(error),
    }
}
