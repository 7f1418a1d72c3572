//! The work for a client or a reload does not grow with the number of backends, ports or workers.

use std::fs;
use std::net::{SocketAddr, TcpListener};

use hawser_e2e::{
    HawserExt, RefusingPort, Server, Session, assert_new_client_is_reset, on_both_drivers, proxy,
};
use hawser_rig::{Driver, Network, Upgradable, WAIT_TIMEOUT};

on_both_drivers!(
    #[ignore = "needs root"]
    a_client_tries_sixteen_backends_in_an_outage_and_the_log_names_five,
    #[ignore = "needs root"]
    a_removed_port_is_free_when_reload_returns,
    dials_use_odd_ports_as_well_as_even_ones,
    workers_take_turns_to_accept,
);

/// Returns how many connections this thread's network namespace has tried to open.
fn active_opens() -> u64 {
    let counters = fs::read_to_string("/proc/thread-self/net/snmp").unwrap();
    let values = counters.lines().rfind(|line| line.starts_with("Tcp:")).unwrap();
    values.split(' ').nth(5).unwrap().parse().unwrap()
}

fn a_client_tries_sixteen_backends_in_an_outage_and_the_log_names_five(driver: Driver) {
    let host = Network::new().host();
    let backends = (9000..9256).map(|port| SocketAddr::from(([127, 0, 0, 1], port)));
    let hawser = proxy(driver, [], "--probe none").backends(backends).in_host(&host).start();

    let opens = host.enter(|| {
        assert_new_client_is_reset(hawser.address());
        active_opens()
    });

    assert_eq!(opens, 1 + 16);
    let failure = hawser.wait_for_event("the log", WAIT_TIMEOUT, |event| event.is("dial_failed"));
    let reason = failure.text("reason");
    assert_eq!(reason.matches("127.0.0.1").count(), 5, "{reason}");
    assert!(reason.ends_with("and 11 other backends"), "{reason}");
}

fn a_removed_port_is_free_when_reload_returns(driver: Driver) {
    let host = Network::new().host();
    let backend = host.enter(RefusingPort::on_loopback);
    let config = |listen: &str| {
        format!("workers = 32\nprobe = 'none'\nbackend = '{}'\nlisten = {listen}", backend.address)
    };
    let both = config("['127.0.0.1:8000', '127.0.0.1:8001']");
    let hawser = Upgradable::start(proxy(driver, [], "").in_host(&host), &both);

    for _ in 0..10 {
        hawser.configure(&config("'127.0.0.1:8000'"));
        hawser.reload();
        host.enter(|| TcpListener::bind("0.0.0.0:8001")).expect("the port is free");
        hawser.configure(&both);
        hawser.reload();
    }
}

/// Before Linux 6.8 the kernel prefers the even ports whatever a program asks for.
fn dials_use_odd_ports_as_well_as_even_ones(driver: Driver) {
    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    let version: Vec<u32> = release.split(['.', '-']).map_while(|part| part.parse().ok()).collect();
    let server = Server::start();
    let hawser = proxy(driver, [&server], "--probe none").start();

    let links: Vec<_> = (0..64).map(|_| hawser_e2e::Link::open(hawser.address())).collect();

    let ports = links.iter().map(|link| link.server.stream.peer_addr().unwrap().port());
    let odd = ports.filter(|port| port % 2 == 1).count();
    assert_eq!((1..64).contains(&odd), version >= vec![6, 8], "{odd} odd ports on {release}");
}

/// Each client leaves before the next comes, so the counts come from accepting and not from load.
fn workers_take_turns_to_accept(driver: Driver) {
    let server = Server::start();
    let hawser = proxy(driver, [&server], "--probe none --workers 8").start();

    for _ in 0..400 {
        Session::open(hawser.address());
    }

    let served = hawser.stop_cleanly().connections_by_worker;
    assert!(served.iter().all(|&count| (10..200).contains(&count)), "{served:?}");
}
