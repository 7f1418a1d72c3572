//! Names resolve wherever they do for glibc, and a client that arrives first waits for the answer.

use std::fs;
use std::io::{Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, UdpSocket};
use std::thread;
use std::time::Duration;

use hawser_e2e::{HawserExt, Server, Session, after_mounts, proxy};
use hawser_rig::Driver::Uring;
use hawser_rig::{Hawser, WAIT_TIMEOUT, hawser_binary, run, wait_until};
use hickory_proto::op::{Message, ResponseCode};
use hickory_proto::rr::{RData, Record, RecordType};
use tempfile::TempDir;

use crate::{Node, address, on_a_node, wait_for_traffic_to_reach};

const NAME: &str = "cp_1.corp.test";
const ONE_SERVER: &str = "nameserver 127.0.0.1";
const TWO_SERVERS: &str = "nameserver 127.0.0.1\nnameserver 127.0.0.2";
/// A link-local address for the loopback interface, whose number is 1.
const LINK_LOCAL: &str = "fe80::53";

/// How a name server treats queries. Unless it denies everything, it knows [`NAME`] alone.
#[derive(Clone, Copy, PartialEq)]
enum Manner {
    Sound,
    Silent,
    Failing,
    DeniesAll,
    DropsAaaa,
    DeniesAaaaFirst,
    /// It gives an IPv6 address that has no route at once, and the IPv4 address later.
    GivesAaaaFirst,
    /// It answers after this many milliseconds.
    Slow(u64),
    /// Its datagrams are always truncated, and it answers over TCP.
    OnlyTcp,
    /// Its datagrams are truncated unless the query has EDNS.
    OnlyEdns,
}

#[derive(Clone, Copy)]
struct Case {
    title: &'static str,
    name: &'static str,
    /// `None` stands for a file that does not exist.
    hosts: Option<&'static [u8]>,
    resolv_conf: Option<&'static str>,
    /// They listen on 127.0.0.1, 127.0.0.2 and so on.
    servers: &'static [Manner],
    /// glibc resolves the name too, which the test checks. The other cases follow Go.
    works_for_glibc: bool,
}

const PLAIN: Case = Case {
    title: "an underscore",
    name: NAME,
    hosts: Some(b""),
    resolv_conf: Some(ONE_SERVER),
    servers: &[Manner::Sound],
    works_for_glibc: true,
};

const CASES: [Case; 17] = [
    PLAIN,
    Case { title: "upper case and a trailing dot", name: "CP_1.Corp.Test.", ..PLAIN },
    Case { title: "no files", hosts: None, resolv_conf: None, ..PLAIN },
    Case {
        title: "odd lines in hosts",
        name: "k3s_server",
        hosts: Some(b"# caf\xe9\nfe80::1%lo0 localhost\njunk\n127.0.1.1\tK3S_Server # here\r\n"),
        servers: &[],
        ..PLAIN
    },
    Case {
        title: "odd lines and a search list",
        name: "cp_1",
        resolv_conf: Some("junk\nnameserver x\nsearch a.test corp.test. b..c\noptions new ndots:5"),
        ..PLAIN
    },
    Case {
        title: "a server in a zone",
        resolv_conf: Some("nameserver fe80::53%lo"),
        servers: &[],
        ..PLAIN
    },
    Case {
        title: "no answer to AAAA, with a search list",
        name: "cp_1",
        resolv_conf: Some("search a.test b.test corp.test\noptions timeout:30"),
        servers: &[Manner::DropsAaaa],
        // glibc takes minutes.
        works_for_glibc: false,
        ..PLAIN
    },
    Case { title: "a denial of AAAA", servers: &[Manner::DeniesAaaaFirst], ..PLAIN },
    Case { title: "a slow first answer", servers: &[Manner::Slow(3_500)], ..PLAIN },
    Case {
        title: "a dead first server and a search list",
        name: "cp_1",
        resolv_conf: Some(
            "nameserver 127.0.0.1\nnameserver 127.0.0.2\nsearch a.test corp.test\noptions timeout:1",
        ),
        servers: &[Manner::Silent, Manner::Sound],
        ..PLAIN
    },
    Case {
        title: "a first server that refuses",
        resolv_conf: Some("nameserver 127.0.0.9\nnameserver 127.0.0.1"),
        ..PLAIN
    },
    Case {
        title: "a first server that fails",
        resolv_conf: Some(TWO_SERVERS),
        servers: &[Manner::Failing, Manner::Sound],
        ..PLAIN
    },
    Case {
        title: "a private zone on a slow first server",
        resolv_conf: Some(TWO_SERVERS),
        servers: &[Manner::Slow(1_500), Manner::DeniesAll],
        ..PLAIN
    },
    Case { title: "a late A answer", servers: &[Manner::GivesAaaaFirst], ..PLAIN },
    Case { title: "a long answer over TCP", servers: &[Manner::OnlyTcp], ..PLAIN },
    Case {
        title: "a long answer without TCP",
        servers: &[Manner::OnlyEdns],
        works_for_glibc: false,
        ..PLAIN
    },
    Case {
        title: "use-vc",
        resolv_conf: Some("options use-vc"),
        servers: &[Manner::OnlyTcp],
        ..PLAIN
    },
];

/// Returns the response and its delay, or `None` if there is none.
fn respond(manner: Manner, packet: &[u8]) -> Option<(Vec<u8>, Duration)> {
    let query = Message::from_vec(packet).unwrap();
    let name = query.queries[0].name().clone();
    let is_aaaa = query.queries[0].query_type() == RecordType::AAAA;
    let is_known = name.to_ascii().eq_ignore_ascii_case(&format!("{NAME}."));
    let has_edns = query.edns.is_some();
    let mut response = query.into_response();
    response.metadata.recursion_available = true;
    match manner {
        Manner::Silent => return None,
        Manner::DropsAaaa if is_aaaa => return None,
        Manner::Failing => response.metadata.response_code = ResponseCode::ServFail,
        Manner::OnlyTcp => response.metadata.truncation = true,
        Manner::OnlyEdns if !has_edns => response.metadata.truncation = true,
        _ if !is_known
            || manner == Manner::DeniesAll
            || (manner == Manner::DeniesAaaaFirst && is_aaaa) =>
        {
            response.metadata.response_code = ResponseCode::NXDomain;
        }
        Manner::GivesAaaaFirst if is_aaaa => {
            let unroutable: IpAddr = "2001:db8::1".parse().unwrap();
            response.add_answer(Record::from_rdata(name, 60, RData::from(unroutable)));
        }
        _ if is_aaaa => {}
        _ => {
            response.add_answer(Record::from_rdata(name, 60, RData::from(address(1).ip())));
        }
    }
    let delay = match manner {
        Manner::Slow(milliseconds) => milliseconds,
        Manner::DeniesAaaaFirst | Manner::GivesAaaaFirst if !is_aaaa => 800,
        _ => 0,
    };
    Some((response.to_vec().unwrap(), Duration::from_millis(delay)))
}

/// The threads end with the test's process.
fn start_name_server(address: SocketAddr, manner: Manner) {
    let socket = UdpSocket::bind(address).unwrap();
    thread::spawn(move || {
        let mut packet = [0; 1500];
        while let Ok((length, client)) = socket.recv_from(&mut packet) {
            let Some((response, delay)) = respond(manner, &packet[..length]) else { continue };
            let socket = socket.try_clone().unwrap();
            thread::spawn(move || {
                thread::sleep(delay);
                socket.send_to(&response, client)
            });
        }
    });
    if manner != Manner::OnlyTcp {
        return;
    }
    let listener = TcpListener::bind(address).unwrap();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let mut length = [0; 2];
            while stream.read_exact(&mut length).is_ok() {
                let mut packet = vec![0; u16::from_be_bytes(length).into()];
                stream.read_exact(&mut packet).unwrap();
                let (response, _) = respond(Manner::Sound, &packet).unwrap();
                let length = u16::try_from(response.len()).unwrap().to_be_bytes();
                let _ = stream.write_all(&[&length, response.as_slice()].concat());
            }
        }
    });
}

/// A directory that stands for `/etc`.
struct Etc(TempDir);

impl Etc {
    fn new(case: &Case) -> Self {
        let etc = Self(TempDir::new().unwrap());
        etc.write("nsswitch.conf", b"hosts: files dns\n");
        if let Some(hosts) = case.hosts {
            etc.write("hosts", hosts);
        }
        if let Some(resolv_conf) = case.resolv_conf {
            etc.write("resolv.conf", format!("{resolv_conf}\n").as_bytes());
        }
        etc
    }

    fn write(&self, name: &str, contents: &[u8]) {
        fs::write(self.0.path().join(name), contents).unwrap();
    }

    fn mounts(&self) -> String {
        format!("mount --bind {} /etc", self.0.path().display())
    }

    fn start_hawser(&self, node: &Node, name: &str) -> Hawser {
        let launcher = after_mounts(&node.host, &self.mounts(), hawser_binary());
        let builder = proxy(Uring, [], "--workers 1 --probe http");
        builder.backends([format!("{name}:6443")]).launcher(launcher).start()
    }
}

fn assert_resolves(node: &Node, case: &Case) {
    let server = Server::start_at(address(1));
    for (number, &manner) in (1..).zip(case.servers) {
        start_name_server(([127, 0, 0, number], 53).into(), manner);
    }
    if case.resolv_conf.is_some_and(|text| text.contains(LINK_LOCAL)) {
        run(node.host.command("ip").args(["address", "add", LINK_LOCAL, "dev", "lo", "nodad"]));
        start_name_server(format!("[{LINK_LOCAL}%1]:53").parse().unwrap(), Manner::Sound);
    }
    let etc = Etc::new(case);
    let hawser = etc.start_hawser(node, case.name);

    assert_eq!(Session::open(hawser.address()).backend, server.address);
    assert!(hawser.events_named("dns_failed").is_empty());
    if case.works_for_glibc {
        let mut getent = after_mounts(&node.host, &etc.mounts(), "getent");
        let found = run(getent.args(["--no-addrconfig", "ahosts", case.name]));
        assert!(found.starts_with(&server.address.ip().to_string()), "{found}");
    }
}

#[test]
#[ignore = "needs root, ip and nft"]
fn the_first_client_is_served_wherever_go_or_glibc_would_resolve_the_name() {
    thread::scope(|scope| {
        for case in &CASES {
            let thread = thread::Builder::new().name(case.title.to_owned());
            thread.spawn_scoped(scope, || on_a_node(|node| assert_resolves(node, case))).unwrap();
        }
    });
}

#[test]
#[ignore = "needs root, ip and nft"]
fn files_that_are_written_after_the_start_are_followed() {
    on_a_node(|node| {
        let [by_dns, by_hosts] = [1, 2].map(|number| Server::start_at(address(number)));
        start_name_server(([127, 0, 0, 2], 53).into(), Manner::Sound);
        let etc = Etc::new(&Case { hosts: None, resolv_conf: None, ..PLAIN });
        let hawser = etc.start_hawser(node, NAME);
        wait_until("the warning", WAIT_TIMEOUT, || !hawser.events_named("dns_failed").is_empty());
        let warning = &hawser.events_named("dns_failed")[0];
        assert!(warning.text("reason").contains("name server 127.0.0.1"), "{warning:?}");

        etc.write("hosts", format!("{} {NAME}\n", by_hosts.address.ip()).as_bytes());
        hawser.wait_until_ready([&by_hosts]);

        etc.write("resolv.conf", b"nameserver 127.0.0.2\n");
        etc.write("hosts", b"");
        wait_for_traffic_to_reach(&hawser, by_dns.address);
    });
}
