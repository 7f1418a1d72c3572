//! The state file of RKE2's and k3s's built-in balancer: a list that needs no credentials.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use hyper::Uri;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use super::formats::is_dialable;
use super::{LISTED_MAX, Target};
use crate::builtin_lb::StateFile;
use crate::text;

const READ_INTERVAL: Duration = Duration::from_secs(2);

/// Reports each new list. The file is not written atomically, so one that cannot be read is normal.
pub(crate) async fn follow(
    path: PathBuf,
    configured: Vec<Target>,
    report: impl AsyncFn(Vec<SocketAddr>),
) {
    let mut last = None;
    loop {
        let path = path.clone();
        let text = spawn_blocking(move || text::read(&path)).await.ok().and_then(Result::ok);
        let servers = text.and_then(|text| servers(&text, &configured));
        if let Some(servers) = servers.filter(|servers| last.as_ref() != Some(servers)) {
            report(last.insert(servers).clone()).await;
        }
        sleep(READ_INTERVAL).await;
    }
}

/// Nothing if the file is about another configured server, and so perhaps another cluster.
pub(super) fn servers(json: &str, configured: &[Target]) -> Option<Vec<SocketAddr>> {
    let file = StateFile::parse(json)?;
    let url = file.server_url().and_then(|url| url.parse::<Uri>().ok());
    let host =
        url.as_ref().and_then(Uri::host).map(|host| host.trim_matches(['[', ']']).to_lowercase());
    // Loopback is a server's own stand-in until it has found the others.
    let is_foreign = |host: &String| {
        let is_loopback = host == "localhost"
            || host.parse::<std::net::IpAddr>().is_ok_and(|ip| ip.is_loopback());
        !is_loopback
            && !configured.is_empty()
            && !configured.iter().any(|target| target.has_host(host))
    };
    if host.as_ref().is_some_and(is_foreign) {
        return None;
    }
    let mut servers: Vec<_> = file
        .servers()?
        .into_iter()
        .filter_map(|server| match server {
            Target::Address(address) => Some(address),
            Target::Name(..) => None,
        })
        .filter(is_dialable)
        .collect();
    // Older versions list the configured address too, which may be a VIP and so is no member.
    if servers.len() == 1 && configured.contains(&Target::Address(servers[0])) {
        servers.clear();
    }
    servers.sort();
    (servers.len() <= LISTED_MAX).then_some(servers)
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
