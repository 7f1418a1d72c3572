//! What monitoring systems read: metrics, HTTP routes and the JSON log.

use hawser_e2e::{HawserExt, Probes, RefusingPort, Server, Session, proxy};
use hawser_rig::{Driver, Event, WAIT_TIMEOUT, hawser_binary, wait_until};
use serde_json::json;

use crate::exposition::{request, scrape};
use crate::fixture::Fixture;
use crate::site::Site;

const METRICS: Fixture = Fixture { name: "metrics", varying: &["version"] };
const ROUTES: Fixture = Fixture { name: "routes", varying: &[] };
const LOG: Fixture = Fixture {
    name: "log",
    varying: &[
        "address",
        "backend",
        "connections",
        "from",
        "message",
        "paused_ms",
        "pid",
        "reason",
        "service",
        "state",
        "version",
    ],
};
const LOG_EVENTS: [&str; 13] = [
    "started",
    "listening",
    "control",
    "metrics",
    "discovered",
    "ordered",
    "evicted",
    "reloaded",
    "upgrade_failed",
    "upgraded",
    "took_over",
    "released",
    "stopped",
];

#[test]
fn metrics_keep_their_names_types_labels_and_buckets() {
    let mut site = Site::new();
    let _hawser = site.start(Driver::Uring, hawser_binary());

    METRICS.check_eventually(|| site.placeholders.mask(&scrape(site.address("metrics"))));
}

#[test]
fn routes_answer_as_released() {
    let (port, server) = (RefusingPort::on_loopback(), Server::start());
    let flags = format!("--probe http --metrics {}", port.address);
    let hawser = proxy(Driver::Uring, [&server], &flags).start();
    hawser.wait_until_ready([&server]);
    let ask = |line: &str| {
        let mut reply = request(port.address, line);
        // The metrics have their own fixture, and the body of an error is prose.
        if line == "GET /metrics" || reply["status"] != 200 {
            reply.as_object_mut().unwrap().remove("body");
        }
        reply
    };

    let mut replies = json!({});
    wait_until("hawser to be ready", WAIT_TIMEOUT, || {
        replies["GET /readyz"] = ask("GET /readyz");
        replies["GET /readyz"]["status"] == 200
    });
    for line in ["GET /metrics", "GET /livez", "HEAD /livez", "POST /livez", "GET /no-such-route"] {
        replies[line] = ask(line);
    }
    server.set_probes(Probes::Fail(503));
    hawser.wait_for_state(server.address, "not-ready", WAIT_TIMEOUT);
    replies["GET /readyz, with no backend ready"] = ask("GET /readyz");

    ROUTES.check(&replies);
}

#[test]
fn log_events_keep_their_names_and_fields() {
    let mut site = Site::new();
    let hawser = site.start(Driver::Uring, hawser_binary());
    let _session = Session::open(site.address("web"));
    site.run(hawser_binary(), "enable <drained>");
    site.server("ready").set_probes(Probes::Hang);
    hawser.wait_for_eviction(site.address("ready"));
    hawser.reload();
    hawser.fail_to_upgrade_to("/bin/false".as_ref());
    hawser.upgrade();

    let mut events = json!({});
    for name in LOG_EVENTS {
        events[name] = hawser.wait_for_event(name, WAIT_TIMEOUT, |event| event.is(name)).fields;
    }
    let is_failure = |event: &Event| event.is("state") && event.text("state") == "down";
    events["state"] = hawser.wait_for_event("a failure", WAIT_TIMEOUT, is_failure).fields;

    LOG.check(&site.placeholders.mask(&events));
}
