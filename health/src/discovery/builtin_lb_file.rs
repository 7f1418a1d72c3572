//! Takes servers from the built-in balancer's state file, which needs no credentials.

use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use hyper::Uri;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use super::file_lock;
use super::listing::{LISTED_MAX, is_dialable};
use crate::builtin_lb::StateFile;
use crate::{Target, text};

const READ_INTERVAL: Duration = Duration::from_secs(2);

/// Reports each new list. The file is not written atomically, so a failure to read it is normal
/// and is not logged.
pub(crate) async fn follow(
    path: PathBuf,
    configured: Vec<Target>,
    report: impl AsyncFn(Vec<SocketAddr>),
) {
    let mut reported = None;
    loop {
        if let Some(json) = read(&path).await
            && let Some(servers) = servers(&json, &configured)
            && reported.as_ref() != Some(&servers)
        {
            reported = Some(servers.clone());
            report(servers).await;
        }
        sleep(READ_INTERVAL).await;
    }
}

async fn read(path: &Path) -> Option<String> {
    let guard = file_lock::acquire(path).await;
    let path = path.to_owned();
    let reading = spawn_blocking(move || {
        let _guard = guard;
        text::read(&path)
    });
    reading.await.ok()?.ok()
}

/// Returns `None` if the file is unusable, or if it names another configured server and so may
/// belong to another cluster.
pub(super) fn servers(json: &str, configured: &[Target]) -> Option<Vec<SocketAddr>> {
    let file = StateFile::parse(json)?;
    if default_host(&file).is_some_and(|host| is_foreign(&host, configured)) {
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
        servers(json, &["vip.example:9345".parse().unwrap()]).map(|servers| servers.len())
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
