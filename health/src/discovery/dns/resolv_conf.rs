//! The resolver's settings. A line or a word that cannot be understood is skipped, and the rest
//! still counts.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use hickory_proto::rr::Name;

// These are glibc's limits.
const SERVERS_MAX: usize = 3;
const NDOTS_MAX: u32 = 15;
const TIMEOUT_SECONDS_MAX: u32 = 30;
const ATTEMPTS_MAX: u32 = 5;
/// This is the limit that Kubernetes sets for a pod.
const SEARCH_DOMAINS_MAX: usize = 32;

#[derive(Debug)]
pub(super) struct ResolvConf {
    /// This is never empty.
    pub(super) servers: Vec<NameServer>,
    /// Without a `search` or `domain` line, this is `None` and the host name's domain is searched.
    search: Option<Vec<String>>,
    ndots: u32,
    pub(super) timeout: Duration,
    pub(super) attempts: u32,
    pub(super) tcp_only: bool,
    pub(super) ipv4_only: bool,
}

#[derive(Debug)]
pub(super) struct NameServer {
    pub(super) address: IpAddr,
    /// The name or number of the interface through which a link-local address is reached.
    pub(super) zone: Option<String>,
}

impl ResolvConf {
    /// `variable` gives the environment's variables, two of which override the file.
    pub(super) fn parse(text: &str, variable: impl Fn(&str) -> Option<String>) -> Self {
        let mut conf = Self {
            servers: Vec::new(),
            search: None,
            ndots: 1,
            timeout: Duration::from_secs(5),
            attempts: 2,
            tcp_only: false,
            ipv4_only: false,
        };
        for line in text.lines() {
            conf.apply(line);
        }
        for (name, keyword) in [("LOCALDOMAIN", "search"), ("RES_OPTIONS", "options")] {
            if let Some(value) = variable(name) {
                conf.apply(&format!("{keyword} {value}"));
            }
        }
        if conf.servers.is_empty() {
            for address in [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()] {
                conf.servers.push(NameServer { address, zone: None });
            }
        }
        conf
    }

    fn apply(&mut self, line: &str) {
        let mut words = line.split(['#', ';']).next().unwrap_or_default().split_whitespace();
        match words.next() {
            Some("nameserver") if self.servers.len() < SERVERS_MAX => {
                self.servers.extend(words.next().and_then(NameServer::parse));
            }
            Some("domain") => self.set_search(words.take(1)),
            Some("search") => self.set_search(words.take(SEARCH_DOMAINS_MAX)),
            Some("options") => words.for_each(|option| self.set_option(option)),
            _ => {}
        }
    }

    fn set_search<'a>(&mut self, domains: impl Iterator<Item = &'a str>) {
        let domains: Vec<_> = domains.map(str::to_owned).collect();
        if !domains.is_empty() {
            self.search = Some(domains);
        }
    }

    fn set_option(&mut self, option: &str) {
        let (name, value) = option.split_once(':').unwrap_or((option, ""));
        match (name, value.parse::<u32>()) {
            ("ndots", Ok(ndots)) => self.ndots = ndots.min(NDOTS_MAX),
            ("timeout", Ok(seconds)) => {
                self.timeout = Duration::from_secs(seconds.clamp(1, TIMEOUT_SECONDS_MAX).into());
            }
            ("attempts", Ok(attempts)) => self.attempts = attempts.clamp(1, ATTEMPTS_MAX),
            ("use-vc" | "usevc" | "tcp", _) => self.tcp_only = true,
            ("no-aaaa", _) => self.ipv4_only = true,
            _ => {}
        }
    }

    /// Returns the full names to ask for, in order.
    pub(super) fn names_to_try(&self, name: &str, host_name: &str) -> Vec<Name> {
        if name.ends_with('.') {
            return Vec::from_iter(full_name(name));
        }
        let mut texts = Vec::new();
        match &self.search {
            Some(domains) => texts.extend(domains.iter().map(|domain| format!("{name}.{domain}"))),
            None => texts.extend(host_name.split_once('.').map(|(_, own)| format!("{name}.{own}"))),
        }
        if name.matches('.').count() >= self.ndots as usize {
            texts.insert(0, name.to_owned());
        } else {
            texts.push(name.to_owned());
        }
        let mut names = Vec::new();
        for name in texts.iter().filter_map(|text| full_name(text)) {
            if !names.contains(&name) {
                names.push(name);
            }
        }
        names
    }
}

impl NameServer {
    fn parse(word: &str) -> Option<Self> {
        let (address, zone) = match word.split_once('%') {
            Some((address, zone)) => (address, Some(zone.to_owned())),
            None => (word, None),
        };
        Some(Self { address: address.parse().ok()?, zone })
    }
}

/// The labels are taken as bytes, because the rules for host names would refuse an underscore.
/// Returns `None` for a name that DNS cannot carry.
fn full_name(text: &str) -> Option<Name> {
    Name::from_labels(text.trim_end_matches('.').split('.').map(str::as_bytes)).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> ResolvConf {
        ResolvConf::parse(text, |_| None)
    }

    fn tried(conf: &ResolvConf, name: &str) -> String {
        let names = conf.names_to_try(name, "node.own");
        names.iter().map(Name::to_ascii).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn names_are_tried_in_the_order_that_search_and_ndots_give() {
        let too_long = format!("search {} a..b x", "l".repeat(64));
        for (text, name, expected) in [
            ("", "api", "api.own. api."),
            ("search x y.", "cp_1", "cp_1.x. cp_1.y. cp_1."),
            ("search x y", "a.b", "a.b. a.b.x. a.b.y."),
            ("search x y", "a.b.", "a.b."),
            ("search x\noptions ndots:2", "a.b", "a.b.x. a.b."),
            ("search x\noptions ndots:0", "a", "a. a.x."),
            ("search x\ndomain y z", "a", "a.y. a."),
            ("domain y\nsearch x X # z\nsearch", "a", "a.x. a."),
            ("search .", "a", "a."),
            (&too_long, "a", "a.x. a."),
        ] {
            assert_eq!(tried(&parse(text), name), expected, "{text:?}");
        }
    }

    #[test]
    fn odd_lines_and_options_cost_no_other() {
        let conf = parse(
            "; comment\r\nnameserver\r\nnameserver dns.example\r\nlookup file bind\r\n\
             nameserver fe80::1%eth0\r\n nameserver\t10.0.0.1# main\r\nsortlist x\r\n\
             options inet6 ndots:x timeout:0 attempts:99 use-vc\r\n\
             nameserver 10.0.0.2 10.0.0.9\r\nnameserver 10.0.0.3",
        );
        let servers: Vec<_> = conf.servers.iter().map(|one| one.address.to_string()).collect();
        assert_eq!(servers, ["fe80::1", "10.0.0.1", "10.0.0.2"]);
        assert_eq!(conf.servers[0].zone.as_deref(), Some("eth0"));
        assert_eq!((conf.ndots, conf.timeout.as_secs(), conf.attempts), (1, 1, 5));
        assert!(conf.tcp_only && !conf.ipv4_only);
        assert!(parse("").servers.iter().all(|server| server.address.is_loopback()));
    }

    #[test]
    fn the_environment_overrides_the_file() {
        let variable =
            |name: &str| Some(if name == "LOCALDOMAIN" { "y" } else { "ndots:3" }.into());
        let conf = ResolvConf::parse("search x\noptions ndots:1", variable);
        assert_eq!(tried(&conf, "a.b"), "a.b.y. a.b.");
    }
}
