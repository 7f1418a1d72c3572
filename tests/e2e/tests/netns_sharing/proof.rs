//! Beside another listener hawser takes a port only with a ready backend, and gives it back without.

use std::thread;
use std::time::{Duration, Instant};

use hawser_e2e::{Probes, Session};
use hawser_rig::Driver::Uring;
use hawser_rig::{WAIT_TIMEOUT, wait_until};

use crate::common::command::assert_says;
use crate::common::metrics::{http_get, sum_series};
use crate::{
    IPV4, WITHOUT_NET_ADMIN, assert_never_logged, for_both_families, on_a_node, wait_for_named,
};

const YIELD_AFTER: Duration = Duration::from_secs(30);
const WITHOUT_NETLINK: &str = env!("CARGO_BIN_EXE_deny_netlink");

#[test]
#[ignore = "needs root, ip and nft"]
fn until_a_backend_is_ready_the_other_listener_serves_and_everything_says_so() {
    on_a_node(IPV4, |node| {
        node.ours.set_probes(Probes::Fail(503));
        let _builtin = node.builtin();
        let hawser = node.sharing(Uring).args(["--metrics", "127.0.0.1:0"]).spawn();
        let gauge = || {
            let series = "hawser_unprotected{reason=\"port_not_held\"}";
            sum_series(&http_get(&hawser, "/metrics").1, series)
        };

        assert!(wait_for_named(&hawser, "not_listening").text("reason").contains("503"));
        let entry = node.wait_until_unprotected("port_not_held", "503");
        assert_eq!(entry["address"], "127.0.0.1:6443");
        node.assert_builtin_serves();
        let status = node.run("status").success();
        assert_says(status.lines().next().unwrap(), &["UNPROTECTED", "127.0.0.1:6443", "503"]);
        let (code, body) = http_get(&hawser, "/readyz");
        assert_eq!(code, 503);
        assert_says(&body, &["unprotected", "127.0.0.1:6443"]);
        assert_eq!(gauge(), Some(1.0));
        assert_says(
            &node.doctor("").failure(1),
            &["FAIL  the node is unprotected", "remedy: check the servers"],
        );
        assert_never_logged(&hawser, &["listening"]);

        node.ours.set_probes(Probes::Answer);
        node.wait_until_protected();
        node.assert_hawser_serves();
        assert_eq!(gauge(), Some(0.0));
        assert!(node.run("status").success().starts_with("hawser "));
        wait_until("/readyz to pass", WAIT_TIMEOUT, || http_get(&hawser, "/readyz").0 == 200);
        node.doctor("").success();
    });
}

#[test]
#[ignore = "needs root, ip and nft"]
fn alone_it_serves_without_proof_and_a_listener_that_starts_gets_the_very_next_connection() {
    for_both_families(|node| {
        node.ours.set_probes(Probes::Fail(503));
        let hawser = node.sharing(Uring).start();
        node.assert_hawser_serves();
        let mut session = Session::open(node.port);

        // A frozen hawser cannot react, so only its steering can give the port away.
        hawser.freeze();
        let builtin = node.builtin();
        node.assert_builtin_serves();
        hawser.thaw();
        wait_for_named(&hawser, "released");
        session.assert_works();

        builtin.kill();
        wait_until("hawser to rejoin", WAIT_TIMEOUT, || {
            hawser.events_named("listening").len() == 2
        });
        node.assert_hawser_serves();
    });
}

#[test]
#[ignore = "needs root, ip and nft"]
fn after_30_s_with_no_ready_backend_it_yields_loses_no_connection_and_rejoins() {
    let test = |builtin_starts_first: bool| {
        on_a_node(IPV4, |node| {
            let earlier = builtin_starts_first.then(|| node.builtin());
            let hawser = node.sharing(Uring).start();
            node.wait_until_protected();
            let _builtin = earlier.unwrap_or_else(|| node.builtin());
            let mut session = Session::open(node.port);

            let failed_at = Instant::now();
            node.ours.set_probes(Probes::Fail(503));
            // Both servers relay, so a client fails only if it is lost as the port changes hands.
            wait_until("hawser to yield", 3 * YIELD_AFTER, || {
                Session::open(node.port).backend == node.theirs.address
            });
            assert!(failed_at.elapsed() >= YIELD_AFTER);
            assert!(
                wait_for_named(&hawser, "released").text("reason").contains("no backend is ready")
            );
            node.assert_builtin_serves();
            session.assert_works();

            node.ours.set_probes(Probes::Answer);
            wait_until("hawser to rejoin", 2 * WAIT_TIMEOUT, || {
                hawser.events_named("listening").len() == 2
            });
            node.assert_hawser_serves();
        });
    };
    thread::scope(|scope| {
        scope.spawn(|| test(true));
        scope.spawn(|| test(false));
        scope.spawn(|| keeps_the_port_through_an_outage(&[], false));
        scope.spawn(|| keeps_the_port_through_an_outage(WITHOUT_NET_ADMIN, true));
    });
}

/// There is nobody to yield to, or the connections could not be reclaimed afterwards.
fn keeps_the_port_through_an_outage(wrapper: &[&str], has_builtin: bool) {
    on_a_node(IPV4, |node| {
        let _builtin = has_builtin.then(|| node.builtin());
        let hawser = node.sharing(Uring).launcher(node.launcher(wrapper)).start();
        node.ours.set_probes(Probes::Fail(503));
        hawser.wait_for_state(node.ours.address, "not-ready", WAIT_TIMEOUT);

        thread::sleep(YIELD_AFTER + Duration::from_secs(3));

        node.assert_hawser_serves();
        assert_never_logged(&hawser, &["released"]);
    });
}

#[test]
#[ignore = "needs root, ip and nft"]
fn without_netlink_it_still_shares_the_port_and_says_that_it_cannot_reclaim() {
    on_a_node(IPV4, |node| {
        let _builtin = node.builtin();
        let mut earlier = Session::open(node.port);
        let launcher = node.launcher(&[WITHOUT_NETLINK]);
        let _hawser = node.sharing(Uring).args(["--reclaim", "auto"]).launcher(launcher).start();

        let entry = node.wait_until_unprotected("bypassed", "1 connection");
        assert_says(entry["remedy"].as_str().unwrap(), &["AF_NETLINK"]);
        node.assert_hawser_serves();
        earlier.assert_works();
    });
}

#[test]
#[ignore = "needs root, ip and nft"]
fn with_no_table_of_sockets_it_takes_nothing() {
    on_a_node(IPV4, |node| {
        let _builtin = node.builtin();
        let hide_proc = "mount --no-mtab -t tmpfs none /proc && exec \"$@\"";
        let wrapper = [
            "unshare",
            "--mount",
            "--propagation=private",
            "sh",
            "-c",
            hide_proc,
            "sh",
            WITHOUT_NETLINK,
        ];
        let hawser = node.sharing(Uring).launcher(node.launcher(&wrapper)).spawn();

        hawser.wait_for_state(node.ours.address, "ready", WAIT_TIMEOUT);
        wait_for_named(&hawser, "not_listening");
        node.wait_until_unprotected("port_not_held", "table of sockets");
        node.assert_builtin_serves();
        assert_never_logged(&hawser, &["listening"]);
    });
}
