//! `--source`.

use std::collections::BTreeMap;
use std::fs;
use std::io::Read;
use std::net::{IpAddr, Shutdown, SocketAddr, TcpStream};

use hawser_e2e::{Ending, HawserExt, Link, Server, Session, on_both_drivers, proxy};
use hawser_rig::{Driver, Host, Network, Upgradable, WAIT_TIMEOUT, hawser_binary, run, wait_until};
use socket2::{Domain, Socket, Type};

use crate::common::command::{assert_says, run_to_exit};
use crate::common::log::wait_for_named;

on_both_drivers!(
    #[ignore = "needs root"]
    two_addresses_allow_twice_the_connections_in_time_wait,
    #[ignore = "needs root"]
    running_out_of_ports_is_not_held_against_the_backend,
    #[ignore = "needs root, ip and nft"]
    each_backend_and_its_probes_are_dialled_from_each_address_of_its_family,
    #[ignore = "needs root and ip"]
    an_address_that_is_not_local_is_passed_over_until_it_is,
);

const PORTS: usize = 100;
const LISTEN: &str = "127.0.0.1:8000";

fn server_at(address: &str) -> Server {
    Server::start_at(address.parse().unwrap())
}

/// The settings apply only to the host's own network namespace.
fn host_with_few_ports() -> Host {
    let host = Network::new().host();
    host.enter(|| {
        let range = format!("40000 {}", 40_000 + PORTS - 1);
        fs::write("/proc/sys/net/ipv4/ip_local_port_range", range).unwrap();
        fs::write("/proc/sys/net/ipv4/tcp_tw_reuse", "0").unwrap();
    });
    host
}

/// The client takes a port outside the ephemeral range, which leaves that range to hawser.
fn open_session(number: usize) -> std::io::Result<Session> {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.bind(&SocketAddr::from(([127, 0, 0, 1], 20_000 + number as u16)).into()).unwrap();
    socket.connect(&LISTEN.parse::<SocketAddr>().unwrap().into())?;
    Session::over(TcpStream::from(socket))
}

/// Opens and closes connections until one is reset, and returns how many were served. The client
/// closes first, so hawser closes first towards the backend, and keeps the port in TIME_WAIT.
fn use_up_the_ports() -> usize {
    for number in 1..=10 * PORTS {
        let Ok(mut session) = open_session(number) else { return number - 1 };
        session.stream.shutdown(Shutdown::Write).unwrap();
        assert_eq!(session.ending_within(WAIT_TIMEOUT), Some(Ending::Fin));
    }
    panic!("the ports never ran out");
}

fn two_addresses_allow_twice_the_connections_in_time_wait(driver: Driver) {
    for (sources, expected) in [("127.0.0.2", PORTS), ("127.0.0.2,127.0.0.3", 2 * PORTS)] {
        let host = host_with_few_ports();
        host.enter(|| {
            let server = server_at("127.0.0.1:9000");
            let flags = format!("--listen {LISTEN} --probe none --workers 3 --source {sources}");
            let _hawser = proxy(driver, [&server], &flags).in_host(&host).start();

            assert_eq!(use_up_the_ports(), expected);

            wait_until("every port to be in TIME_WAIT", WAIT_TIMEOUT, || {
                let filter = ["-Htn", "state", "time-wait", "dst", "127.0.0.1:9000"];
                run(host.command("ss").args(filter)).lines().count() == expected
            });
        });
    }
}

fn running_out_of_ports_is_not_held_against_the_backend(driver: Driver) {
    let host = host_with_few_ports();
    host.enter(|| {
        let server = server_at("127.0.0.1:9000");
        let flags = format!("--listen {LISTEN} --probe tcp --source 127.0.0.2 192.0.2.1");
        let hawser = proxy(driver, [&server], &flags).in_host(&host).start();
        hawser.wait_until_ready([&server]);
        let mut held = open_session(0).unwrap();

        use_up_the_ports();

        assert_says(wait_for_named(&hawser, "dial_failed").text("reason"), &["no free port"]);
        // This probe needs a new port each time, so it has now met the shortage too.
        wait_for_named(&hawser, "cannot_probe");
        held.assert_works();
        for event in hawser.events_named("state") {
            assert!(!["down", "not-ready"].contains(&event.text("state")), "{event:?}");
        }
        assert!(hawser.events_named("evicted").is_empty());
    });
}

/// Opens connections, and counts them by their backend and their source address.
fn count_sources(listen: SocketAddr, count: usize) -> BTreeMap<(SocketAddr, IpAddr), usize> {
    let links: Vec<_> = (0..count).map(|_| Link::open(listen)).collect();
    let mut counts = BTreeMap::new();
    for link in &links {
        let source = link.server.stream.peer_addr().unwrap().ip();
        *counts.entry((link.backend, source)).or_default() += 1;
    }
    counts
}

fn each_backend_and_its_probes_are_dialled_from_each_address_of_its_family(driver: Driver) {
    let host = Network::new().host();
    for address in ["fd00::2", "fd00::3"] {
        run(host.command("ip").args(["address", "add", address, "dev", "lo", "nodad"]));
    }
    run(host.command("nft").arg(
        "add table inet wall
         add chain inet wall in { type filter hook input priority 0; }
         add rule inet wall in tcp dport 9000 ip saddr != { 127.0.0.2, 127.0.0.3 } drop
         add rule inet wall in tcp dport 9000 ip6 saddr != { fd00::2, fd00::3 } drop",
    ));
    host.enter(|| {
        let servers = ["127.0.1.1:9000", "127.0.1.2:9000", "[::1]:9000"].map(server_at);
        let config = |sources: &str| {
            format!("listen = '{LISTEN}'\nprobe = 'http'\nworkers = 1\nsource = [{sources}]")
        };
        let hawser = Upgradable::start(proxy(driver, &servers, "").in_host(&host), &config(""));
        assert_ne!(hawser.state(servers[0].address), "ready");

        hawser.configure(&config("'127.0.0.2', 'fd00::2', '127.0.0.3', '[fd00::3]'"));
        hawser.reload();
        hawser.wait_until_ready(&servers);

        for _ in ["after the reload", "after the upgrade"] {
            let counts = count_sources(hawser.address(), 36);
            for server in &servers {
                let sources = match server.address {
                    SocketAddr::V4(_) => ["127.0.0.2", "127.0.0.3"],
                    SocketAddr::V6(_) => ["fd00::2", "fd00::3"],
                };
                let [first, second] =
                    sources.map(|source| counts[&(server.address, source.parse().unwrap())]);
                assert!(first.abs_diff(second) <= 1, "{counts:?}");
            }
            hawser.upgrade();
        }
    });
}

fn an_address_that_is_not_local_is_passed_over_until_it_is(driver: Driver) {
    // With this setting the bind succeeds, and only the connect fails.
    for (nonlocal_bind, reason) in [("0", "is not an address of this host"), ("1", "has no route")]
    {
        let host = Network::new().host();
        host.enter(|| {
            fs::write("/proc/sys/net/ipv4/ip_nonlocal_bind", nonlocal_bind).unwrap();
            let server = server_at("127.0.0.1:9000");
            let flags = "--probe http --workers 1 --source 192.0.2.1 127.0.0.2";
            let hawser = proxy(driver, [&server], flags).in_host(&host).start();
            hawser.wait_until_ready([&server]);

            assert_eq!(count_sources(hawser.address(), 10).len(), 1);
            let warning = wait_for_named(&hawser, "source_unusable");
            assert_eq!(warning.text("reason"), format!("192.0.2.1 {reason}"));
            assert!(hawser.events_named("dial_failed").is_empty());

            run(host.command("ip").args(["address", "add", "192.0.2.1", "dev", "lo"]));
            assert_eq!(count_sources(hawser.address(), 10).len(), 2);
        });
    }
}

#[test]
#[ignore = "needs root"]
fn with_no_local_address_the_log_and_doctor_blame_this_host() {
    let host = Network::new().host();
    host.enter(|| {
        let server = server_at("127.0.0.1:9000");
        let flags = format!("--listen {LISTEN} --probe http --source 192.0.2.1");
        let hawser = proxy(Driver::Uring, [&server], &flags).in_host(&host).start();

        assert!(TcpStream::connect(LISTEN).and_then(|mut client| client.read(&mut [0])).is_err());
        wait_for_named(&hawser, "cannot_probe");
        wait_for_named(&hawser, "source_unusable");
        assert_eq!(hawser.state(server.address), "unknown");

        let mut doctor = host.command(hawser_binary());
        doctor.args(["doctor", "--backend", "127.0.0.1:9000"]).args(flags.split(' '));
        let report = run_to_exit(doctor).failure(1);
        assert_says(&report, &["--source 192.0.2.1 is not an address of this host"]);
    });
}
