//! Takes servers from the built-in balancer's state file, which needs no credentials.

use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use hyper::Uri;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::listing::{LISTED_MAX, is_dialable};
use crate::builtin_lb::StateFile;
use crate::{Target, file_thread, text};

const READ_INTERVAL: Duration = Duration::from_secs(2);

/// What decides whether the file is about this node's present `server`.
pub(crate) struct Node {
    pub(crate) configured: Vec<Target>,
    /// An etcd-only server writes an apiserver's address as the default, whatever its `server` is.
    pub(crate) is_etcd_only: bool,
}

/// One version of the file. The time tells a list that was written again from one that was left.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Seeds {
    servers: Vec<SocketAddr>,
    /// This is the time since the Unix epoch.
    modified: Option<Duration>,
}

/// Keeps out the version of the file that was written for a cluster that the node has left. Its
/// servers would pass, because a node whose `server` has been edited still has its old CA.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct SeedFilter {
    last: Option<Seeds>,
    is_last_outdated: bool,
}

impl SeedFilter {
    pub(crate) fn on_cluster_change(&mut self) {
        self.is_last_outdated = true;
    }

    /// Returns the servers, unless the file has not been written since the change of cluster.
    pub(crate) fn accept(&mut self, seeds: Seeds) -> Option<Vec<SocketAddr>> {
        if self.is_last_outdated && self.last.as_ref() == Some(&seeds) {
            return None;
        }
        *self = Self { last: Some(seeds.clone()), is_last_outdated: false };
        Some(seeds.servers)
    }
}

/// Reports each new version. The file is not written atomically, so a failure to read it is normal
/// and is not logged.
pub(crate) async fn follow(path: PathBuf, node: Node, report: impl AsyncFn(Seeds)) {
    let mut reported = None;
    loop {
        if let Some(seeds) = read(&path, &node).await
            && reported.as_ref() != Some(&seeds)
        {
            reported = Some(seeds.clone());
            report(seeds).await;
        }
        sleep(READ_INTERVAL).await;
    }
}

async fn read(path: &Path, node: &Node) -> Option<Seeds> {
    let path = path.to_owned();
    let reading = file_thread::run(vec![path.clone()], move || {
        let modified = path.metadata().and_then(|metadata| metadata.modified()).ok();
        text::read(&path).map(|json| (json, modified))
    });
    let (json, modified) = reading.await.ok()?.ok()?;
    let modified = modified.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    Some(Seeds { servers: servers(&json, node)?, modified })
}

/// Returns `None` if the file is unusable, or if it names another configured server and so may
/// belong to another cluster.
pub(super) fn servers(json: &str, node: &Node) -> Option<Vec<SocketAddr>> {
    let configured = &node.configured;
    let file = StateFile::parse(json)?;
    if !node.is_etcd_only && default_host(&file).is_some_and(|host| is_foreign(&host, configured)) {
        return None;
    }
    let mut servers = Vec::new();
    for server in file.servers()? {
        if let Target::Address(address) = server
            && is_dialable(&address)
        {
            servers.push(address);
        }
    }
    // Older versions list the configured address too, which may be a VIP and so not a member.
    if servers.len() == 1 && configured.contains(&Target::Address(servers[0])) {
        servers.clear();
    }
    if servers.len() > LISTED_MAX {
        return None;
    }
    servers.sort();
    Some(servers)
}

fn default_host(file: &StateFile) -> Option<String> {
    let url: Uri = file.server_url()?.parse().ok()?;
    Some(url.host()?.trim_matches(['[', ']']).to_lowercase())
}

fn is_foreign(host: &str, configured: &[Target]) -> bool {
    // A server node writes a loopback address until it has found the other servers.
    let is_loopback = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    !is_loopback && !configured.is_empty() && !configured.iter().any(|target| target.has_host(host))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(json: &str) -> Option<usize> {
        servers(json, &node(false)).map(|servers| servers.len())
    }

    fn node(is_etcd_only: bool) -> Node {
        Node { configured: vec!["vip.example:9345".parse().unwrap()], is_etcd_only }
    }

    #[test]
    fn only_an_etcd_only_server_may_name_an_apiserver_in_place_of_its_server() {
        let json = r#"{"ServerURL":"https://10.0.0.2:9345","ServerAddresses":["10.0.0.2:9345"]}"#;
        assert_eq!(servers(json, &node(true)), Some(vec!["10.0.0.2:9345".parse().unwrap()]));
        assert_eq!(servers(json, &node(false)), None);
    }

    #[test]
    fn after_a_change_of_cluster_the_file_is_ignored_until_it_is_written_again() {
        let seeds = |host, seconds| Seeds {
            servers: vec![([10, 0, 0, host], 9345).into()],
            modified: Some(Duration::from_secs(seconds)),
        };
        for rewritten in [seeds(2, 1), seeds(1, 2)] {
            let mut filter = SeedFilter::default();
            assert!(filter.accept(seeds(1, 1)).is_some());
            assert!(filter.accept(seeds(1, 1)).is_some(), "a reload reads the file again");
            filter.on_cluster_change();
            assert_eq!(filter.accept(seeds(1, 1)), None);
            assert_eq!(filter.accept(rewritten.clone()), Some(rewritten.servers));
        }
    }

    #[test]
    fn old_and_new_files_are_read() {
        let new = r#"{"ServerURL":"https://VIP.example:9345","ServerAddresses":["10.0.0.2:9345","[fd00::1]:9345"]}"#;
        let old = r#"{"ServerURL":"https://vip.example:9345","ServerAddresses":["vip.example:9345","10.0.0.2:9345"],"Listener":null}"#;
        assert_eq!((read(new), read(old)), (Some(2), Some(1)));
        assert_eq!(
            read(r#"{"ServerURL":"https://","ServerAddresses":["10.0.0.2:9345"]}"#),
            Some(1)
        );
    }

    #[test]
    fn a_torn_file_and_another_clusters_are_passed_over() {
        assert_eq!((read(""), read(r#"{"ServerURL":"https://vip.ex"#)), (None, None));
        assert_eq!(
            read(r#"{"ServerURL":"https://other:9345","ServerAddresses":["10.0.0.2:9345"]}"#),
            None
        );
    }
}
