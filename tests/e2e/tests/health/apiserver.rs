//! The `apiserver` probe.

use std::array;

use hawser_e2e::{
    Ending, HawserExt, KUBERNETES_SERVICE, Pki, READ_THROUGH, Role, Session, server_at,
};
use hawser_rig::Driver::Uring;
use hawser_rig::{Validity, WAIT_TIMEOUT, wait_until};

use crate::{apiserver_proxy, cluster};

#[test]
fn the_heartbeat_is_a_ping_on_whichever_watch_is_allowed() {
    let pki = Pki::default();
    for resource in ["services", "endpoints"] {
        let server = pki.apiserver().with_role(Role::Apiserver { watchable: Some(resource) });
        let hawser = apiserver_proxy(Uring, &pki, [&server]).start();
        hawser.wait_until_ready([&server]);
        let _session = Session::open(hawser.address());

        wait_until("pings", WAIT_TIMEOUT, || server.recorded().pings >= 2);
        let seen = server.recorded();
        let watch = seen.requests.iter().rfind(|request| request.is_websocket()).unwrap();
        assert!(watch.path.ends_with(resource) && watch.query.contains("resourceVersion=0"));
        assert!(!seen.requests_for("/readyz").is_empty());
        assert!(!seen.requests_for(READ_THROUGH).is_empty());
    }
}

#[test]
fn only_a_nodes_identity_reads_a_lease_and_it_reads_the_service_if_that_is_forbidden() {
    for (user, group, lease_status, reads_lease, reads_service) in [
        ("system:node:worker", "system:nodes", 404, true, false),
        ("system:node:worker", "system:nodes", 200, true, false),
        ("system:node:worker", "system:nodes", 403, true, true),
        ("system:node:worker", "others", 200, false, true),
        ("system:node:../worker?", "system:nodes", 200, false, true),
        ("worker", "system:nodes", 200, false, true),
    ] {
        let mut pki = Pki::default();
        pki.client = pki.ca.client(user, Some(group), Validity::current());
        let server = pki.apiserver();
        server.set_path(READ_THROUGH, lease_status, "");
        let hawser = apiserver_proxy(Uring, &pki, [&server]).start();
        hawser.wait_until_ready([&server]);

        let seen = server.recorded();
        let has_read = |part: &str| seen.requests.iter().any(|request| request.path.contains(part));
        let expected = (reads_lease, reads_service);
        assert_eq!((has_read("/leases"), has_read(KUBERNETES_SERVICE)), expected, "{user} {group}");
    }
}

#[test]
fn an_identity_that_may_only_ask_readyz_still_leaves_a_frozen_server() {
    let pki = Pki::default();
    let mut servers: [_; 2] =
        array::from_fn(|_| pki.apiserver().with_role(Role::Apiserver { watchable: None }));
    for server in &servers {
        server.set_path(READ_THROUGH, 403, "Forbidden");
        server.set_path(KUBERNETES_SERVICE, 403, "Forbidden");
    }
    let hawser = apiserver_proxy(Uring, &pki, &servers).start();
    hawser.wait_until_ready(&servers);
    let mut session = Session::open(hawser.address());
    let in_use = server_at(&mut servers, session.backend);
    wait_until("OPTIONS *", WAIT_TIMEOUT, || in_use.recorded().requests_for("*").len() >= 2);

    in_use.freeze();

    assert_eq!(session.ending_within(WAIT_TIMEOUT), Some(Ending::Reset));
}

#[test]
fn an_apiserver_without_etcd_is_evicted_although_pings_and_readyz_pass() {
    let (hawser, mut servers, _pki) = cluster(Uring);
    let mut session = Session::open(hawser.address());

    server_at(&mut servers, session.backend).hang_path(READ_THROUGH);

    assert_eq!(session.ending_within(WAIT_TIMEOUT), Some(Ending::Reset));
    assert_ne!(Session::open(hawser.address()).backend, session.backend);
}

#[test]
fn a_server_whose_readyz_fails_is_left() {
    let (hawser, mut servers, _pki) = cluster(Uring);
    let mut session = Session::open(hawser.address());

    let report = "[+]ping ok\n[-]etcd failed: reason withheld\n[+]shutdown ok\nreadyz check failed";
    server_at(&mut servers, session.backend).set_path("/readyz", 500, report);

    assert_eq!(session.ending_within(WAIT_TIMEOUT), Some(Ending::Reset));
    assert_eq!(hawser.state(session.backend), "not-ready");
    assert!(hawser.wait_for_eviction(session.backend).text("reason").contains("etcd"));
}
