//! A real watch and a thousand busy connections survive upgrades and reloads.

use std::net::SocketAddr;

use hawser_e2e::{BackgroundLoad, HawserExt, Server, on_both_drivers, proxy};
use hawser_rig::kube::ControlPlane;
use hawser_rig::{Daemon, Driver, Upgradable, WAIT_TIMEOUT, run, wait_until};

on_both_drivers!(
    #[ignore = "needs root, Kubernetes and etcd"]
    a_watch_and_a_thousand_connections_live_through_upgrades_and_reloads,
);

const APISERVER: &str = "127.0.0.1:6443";
const BULK: &str = "127.0.0.1:7000";
const CONNECTIONS: usize = 1000;
const ROUNDS: usize = 20;

/// Returns the configuration for `round`. Both services differ from the previous round.
fn config(plane: &ControlPlane, bulk: SocketAddr, round: usize) -> String {
    let apiserver = plane.addresses().into_iter().next().unwrap();
    let kubeconfig = plane.admin.inline_kubeconfig.display();
    let seconds = 2 + round % 2;
    format!(
        "workers = 2
        [services.apiserver]
        listen = '{APISERVER}'
        backend = '{apiserver}'
        kubeconfig = '{kubeconfig}'
        failover-after = '{seconds}s'
        [services.bulk]
        listen = '{BULK}'
        backend = '{bulk}'
        probe = 'http'
        probe-path = '/{round}'"
    )
}

fn a_watch_and_a_thousand_connections_live_through_upgrades_and_reloads(driver: Driver) {
    let plane = ControlPlane::start();
    let bulk = plane.node.enter(Server::start);
    let builder = proxy(driver, [], "").in_host(&plane.node);
    let hawser = Upgradable::start(builder, &config(&plane, bulk.address, 0));
    hawser.wait_until_ready([&bulk]);
    let kubectl = |arguments: &str| {
        let mut kubectl = plane.admin.kubectl(&plane.node, APISERVER.parse().unwrap());
        kubectl.args(arguments.split(' '));
        kubectl
    };
    run(&mut kubectl("create configmap watched"));
    // At this verbosity kubectl logs each request, so its log would show a restarted watch.
    let watch = kubectl("get configmap watched --watch --label-columns=round --v=6");
    let watch = Daemon::spawn("kubectl watch", watch);
    let watches = || watch.log().matches("watch=true").count();
    wait_until("the watch to begin", WAIT_TIMEOUT, || watches() == 1);
    let background_load =
        plane.node.enter(|| BackgroundLoad::open(BULK.parse().unwrap(), CONNECTIONS));

    let mut pauses = Vec::new();
    for round in 1..=ROUNDS {
        let upgraded = hawser.upgrade();
        assert!(upgraded.number("connections") > CONNECTIONS as u64, "{upgraded:?}");
        pauses.push(upgraded.fields["paused_ms"].as_f64().unwrap());
        hawser.configure(&config(&plane, bulk.address, round));
        hawser.reload();

        let label = format!("round-{round:02}");
        run(&mut kubectl(&format!("label --overwrite configmap watched round={label}")));
        wait_until(&format!("the watch to show {label}"), WAIT_TIMEOUT, || {
            watch.log().contains(&label)
        });
    }

    let bytes = background_load.finish();
    assert_eq!((watch.exit_status(), watches()), (None, 1));
    assert_eq!(watch.log().matches("round-").count(), ROUNDS);
    let reloads = hawser.events_named("reloaded");
    assert_eq!(reloads.len(), ROUNDS);
    assert!(reloads.iter().all(|reload| !reload.text("reason").contains("unchanged")));
    pauses.sort_by(f64::total_cmp);
    let median = pauses[ROUNDS / 2];
    let worst = pauses[ROUNDS - 1];
    println!("{bytes} bytes checked; paused for {median:.1} ms (median), {worst:.1} ms (worst)");
}
