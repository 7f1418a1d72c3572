//! hawser was away, or could reach no server, while the node's clients connected. It gets them back
//! with no restart of RKE2 or k3s.

use std::time::Duration;

use crate::node::{
    K3S_AGENT, K3S_CONTROL_PLANE, Kind, RKE2_AGENT, RKE2_CONTROL_PLANE, RKE2_ETCD_ONLY,
};
use crate::parallel::each;
use crate::twins::Twins;

/// This is longer than the 30 s after which hawser yields to the built-in balancer.
const OUTAGE: Duration = Duration::from_secs(45);
const AWAY: Duration = Duration::from_secs(2);

#[test]
#[ignore = "needs root, ip and nft"]
fn installed_on_a_running_node() {
    let kinds = [RKE2_AGENT, K3S_AGENT, RKE2_ETCD_ONLY, RKE2_CONTROL_PLANE, K3S_CONTROL_PLANE];
    each(kinds, |kind| {
        let mut twins = Twins::running(kind);
        twins.with.start_hawser();
        twins.assert_protected_in_time();
        assert!(!twins.with.hawser().events_named("reclaimed").is_empty());
    });
}

#[test]
#[ignore = "needs root, ip and nft"]
fn installed_before_the_node_first_joins() {
    each([RKE2_AGENT, K3S_AGENT, RKE2_CONTROL_PLANE], |kind| {
        let mut twins = Twins::installed(kind);
        twins.with.start_hawser();
        twins.start_services();
        twins.assert_protected_in_time();
    });
}

#[test]
#[ignore = "needs root, ip and nft"]
fn killed_and_restarted() {
    each([RKE2_AGENT, K3S_AGENT, RKE2_CONTROL_PLANE], |kind| {
        let mut twins = Twins::protected(kind);
        twins.kill_hawser();
        twins.run_for(AWAY);
        twins.with.start_hawser();
        twins.assert_protected_in_time();
        assert!(!twins.with.hawser().events_named("reclaimed").is_empty());
    });
}

#[test]
#[ignore = "needs root, ip and nft"]
fn killed_and_restarted_while_two_servers_die() {
    each([RKE2_AGENT, K3S_AGENT], |kind| {
        let mut twins = Twins::protected(kind);
        twins.kill_hawser();
        twins.kill_server(0);
        twins.run_for(AWAY);
        twins.with.start_hawser();
        twins.kill_server(1);
        twins.assert_protected_in_time();
    });
}

#[derive(Clone, Copy, Debug)]
enum Uplink {
    /// The node has no address yet, so dials fail at once.
    NoAddress,
    /// Packets are dropped, so dials get no answer.
    Silent,
}

impl Uplink {
    fn set(self, twins: &mut Twins, is_up: bool) {
        twins.on_both(|node| match self {
            Self::NoAddress => node.set_address(is_up),
            Self::Silent if is_up => node.host.heal(),
            Self::Silent => node.host.power_off(),
        });
    }
}

/// Boots nodes that have run before, and returns when their uplink has been down for [`OUTAGE`].
fn boot_without_uplink(kind: Kind, uplink: Uplink) -> Twins {
    let mut twins = Twins::running(kind);
    twins.stop_services();
    uplink.set(&mut twins, false);
    twins.with.start_hawser();
    twins.start_services();
    twins.run_for(OUTAGE);
    twins
}

#[test]
#[ignore = "needs root, ip and nft"]
fn booted_45_seconds_before_the_uplink() {
    // In the last two cases, the host that `server` names dies during the outage.
    let cases = [
        (RKE2_AGENT, Uplink::NoAddress, None),
        (K3S_AGENT, Uplink::Silent, None),
        (RKE2_CONTROL_PLANE, Uplink::Silent, None),
        (RKE2_AGENT, Uplink::Silent, Some(0)),
        (K3S_AGENT, Uplink::NoAddress, Some(0)),
    ];
    each(cases, |(kind, uplink, dead_server)| {
        let mut twins = boot_without_uplink(kind, uplink);
        if let Some(server) = dead_server {
            twins.kill_server(server);
        }
        uplink.set(&mut twins, true);
        twins.assert_protected_in_time();
    });
}

#[test]
#[ignore = "needs root, ip and nft"]
fn the_uplink_of_a_protected_node_is_lost_for_45_seconds() {
    each([RKE2_AGENT, K3S_CONTROL_PLANE], |kind| {
        let mut twins = Twins::protected(kind);
        Uplink::Silent.set(&mut twins, false);
        twins.run_for(OUTAGE);
        assert!(!twins.with.hawser().events_named("released").is_empty(), "hawser yields");
        Uplink::Silent.set(&mut twins, true);
        twins.assert_protected_in_time();
    });
}
