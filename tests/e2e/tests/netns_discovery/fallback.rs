//! Leaving a configured address that may be a VIP.

use std::time::{Duration, Instant};

use hawser_e2e::{Ending, Session};

use crate::common::metrics::{http_get, sum_series};
use crate::{LONG_TIMEOUT, on_a_node, publish, wait_for_list};

#[test]
#[ignore = "needs root, ip and nft"]
fn a_fallback_is_left_by_a_planned_move() {
    on_a_node(|node| {
        let [vip, member] = node.apiservers();
        let hawser = node.hawser([&vip], "--discover --metrics 127.0.0.1:0").start();
        let mut session = Session::open(hawser.address());
        let listed_at = Instant::now();
        publish([&vip, &member], 1, &[member.address]);
        wait_for_list(&hawser, &[member.address]);

        assert_eq!(session.ending_within(LONG_TIMEOUT), Some(Ending::Reset));
        assert!(listed_at.elapsed() >= Duration::from_secs(30));
        assert_eq!(Session::open(hawser.address()).backend, member.address);
        hawser.wait_for_event("the move", LONG_TIMEOUT, |e| e.is_about("evicted", vip.address));

        // A late probe on a busy machine is trouble, after which the eviction may come first.
        let series = r#"hawser_moves_total{service="default",reason="fallback"}"#;
        let moves = sum_series(&http_get(&hawser, "/metrics").1, series);
        let had_trouble = hawser.events_named("state").iter().any(|e| e.text("state") == "suspect");
        assert!(moves == Some(1.0) || had_trouble, "{moves:?}");

        let metrics = http_get(&hawser, "/metrics").1;
        let resets = r#"hawser_resets_total{service="default",cause="evicted"}"#;
        assert_eq!(sum_series(&metrics, resets), Some(1.0));
        assert_eq!(sum_series(&metrics, "hawser_backend_evictions_total"), Some(1.0));
    });
}
