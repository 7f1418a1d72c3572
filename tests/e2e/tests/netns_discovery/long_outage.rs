//! A long outage uses no more memory, descriptors or log lines per period than a short one.

use std::net::TcpStream;
use std::thread;
use std::time::{Duration, Instant};

use hawser_e2e::{HawserExt, Pki, on_both_drivers, proxy};
use hawser_rig::{Driver, Hawser, Network};

use crate::{apiserver, publish, wait_for_traffic_to_reach};

on_both_drivers!(
    #[ignore = "needs root, ip and nft"]
    memory_descriptors_and_log_stay_flat_while_all_are_silent_and_clients_retry
);

const CLIENTS: usize = 200;
/// The dial timeout of 10 s ends each wave of clients, so two waves fit in a period.
const PERIOD: Duration = Duration::from_secs(20);

#[derive(Debug, Default)]
struct Peak {
    descriptors: usize,
    resident_bytes: usize,
    log_lines: usize,
}

/// Half of the clients give up early, and the others wait to be reset.
fn retry_for_a_period(hawser: &Hawser) -> Peak {
    let began = Instant::now();
    let lines = hawser.events().len();
    let mut peak = Peak::default();
    while began.elapsed() < PERIOD {
        let connect = |_| TcpStream::connect(hawser.address()).unwrap();
        let mut clients: Vec<_> = (0..CLIENTS).map(connect).collect();
        thread::sleep(Duration::from_secs(1));
        clients.truncate(CLIENTS / 2);
        while !clients.is_empty() {
            assert!(began.elapsed() < 3 * PERIOD, "clients are left hanging");
            peak.descriptors = peak.descriptors.max(hawser.descriptors());
            peak.resident_bytes = peak.resident_bytes.max(hawser.resident_bytes());
            thread::sleep(Duration::from_millis(250));
            clients.retain(|client| client.take_error().unwrap().is_none());
        }
    }
    Peak { log_lines: hawser.events().len() - lines, ..peak }
}

fn memory_descriptors_and_log_stay_flat_while_all_are_silent_and_clients_retry(driver: Driver) {
    let network = Network::new();
    let pki = Pki::default();
    let node = network.host();
    let hosts = [network.host(), network.host(), network.host()];
    let servers = hosts.each_ref().map(|host| host.enter(|| apiserver(&pki, host.address(6443))));
    publish(&servers, 1, &servers.each_ref().map(|server| server.address));
    let builder = proxy(driver, &servers[..1], "--discover --workers 2").args(pki.flags());
    let hawser = builder.in_host(&node).start();
    hawser.wait_until_ready(&servers);
    let descriptors = hawser.descriptors();

    for host in &hosts {
        host.power_off();
    }
    let (first, last) = node.enter(|| {
        let first = retry_for_a_period(&hawser);
        retry_for_a_period(&hawser);
        let last = retry_for_a_period(&hawser);
        (first, last)
    });

    eprintln!("{first:?}, later {last:?}");
    let probes_max = 12 * servers.len();
    assert!(last.descriptors <= descriptors + probes_max + CLIENTS * (1 + servers.len()));
    assert!(last.resident_bytes <= first.resident_bytes + (512 << 10));
    // Each wave may log one line about the clients and at most one about each server.
    assert!((1..=3 * (1 + servers.len())).contains(&last.log_lines));

    hosts[0].heal();
    node.enter(|| wait_for_traffic_to_reach(&hawser, servers[0].address));
    for host in &hosts {
        host.heal();
    }
    hawser.wait_for_descriptors(descriptors + 2 * servers.len());
    hawser.stop_cleanly();
}
