//! Probes and health decisions, tested against scripted servers on loopback.

mod apiserver;
mod credentials;
mod failover;
mod false_positives;
mod hints;
mod pairs;
mod probe_interval;
mod probes;
mod supervisor;

use hawser_e2e::{HawserExt, Pki, Server, proxy};
use hawser_rig::{Driver, Hawser, HawserBuilder};

fn apiserver_proxy<'a>(
    driver: Driver,
    pki: &Pki,
    servers: impl IntoIterator<Item = &'a Server>,
) -> HawserBuilder {
    proxy(driver, servers, "--probe apiserver").args(pki.flags())
}

/// Starts hawser in front of three apiservers, and waits until it finds all of them ready.
fn cluster(driver: Driver) -> (Hawser, [Server; 3], Pki) {
    let pki = Pki::default();
    let servers = [pki.apiserver(), pki.apiserver(), pki.apiserver()];
    let hawser = apiserver_proxy(driver, &pki, &servers).start();
    hawser.wait_until_ready(&servers);
    (hawser, servers, pki)
}
