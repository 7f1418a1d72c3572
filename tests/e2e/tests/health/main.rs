//! Probes and judgement, against scripted servers on loopback.

mod apiserver;
mod credentials;
mod failover;
mod false_positives;
mod hints;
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

/// Three apiservers, all found ready, and their certificates.
fn cluster(driver: Driver) -> (Hawser, [Server; 3], Pki) {
    let pki = Pki::default();
    let servers = [(); 3].map(|()| pki.apiserver());
    let hawser = apiserver_proxy(driver, &pki, &servers).start();
    hawser.wait_until_ready(&servers);
    (hawser, servers, pki)
}
