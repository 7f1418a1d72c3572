//! What each side of an upgrade sends, captured between two real processes.

use std::net::TcpStream;
use std::path::PathBuf;

use hawser_e2e::{RefusingPort, Server};
use hawser_rig::{
    Driver, Hawser, Upgradable, WAIT_TIMEOUT, command, hawser_binary, run, wait_for, wait_until,
};
use serde_json::{Value, json};

use crate::connections::AwkwardConnections;
use crate::fixture::Fixture;
use crate::placeholders::Placeholders;
use crate::site::Site;

const FAULTY: &str = env!("CARGO_BIN_EXE_faulty_successor");
const VARYING: &[&str] = &["connections", "nanos", "pid", "reason", "secs", "version"];
/// How much is unsent depends on the kernel's buffers, so any amount is recorded as this one.
const UNSENT_BYTES: u64 = 1000;

pub(crate) const HANDOVER: Fixture = Fixture { name: "handover", varying: VARYING };
pub(crate) const FAILURES: Fixture = Fixture { name: "handover-failures", varying: VARYING };
const DEFAULTS: Fixture = Fixture { name: "handover-defaults", varying: VARYING };

#[test]
fn an_upgrade_sends_the_released_messages() {
    HANDOVER.check_eventually(|| {
        let mut site = Site::new();
        let hawser = site.start(Driver::Uring, hawser_binary());
        let _awkward = AwkwardConnections::open(site.address("web"));
        // The kernel drops SYNs while an accept queue is full, so this client has no backend yet.
        let _listener = site.port("unanswered").listen(0);
        let _queued = TcpStream::connect(site.address("unanswered")).unwrap();
        let _dialling = TcpStream::connect(site.address("slow")).unwrap();
        wait_until("the client to be accepted", WAIT_TIMEOUT, || {
            hawser.status()["connections"].as_u64() > Some(AwkwardConnections::COUNT)
        });

        hawser.upgrade_to(&traced_successor(&hawser));

        frames(&hawser, &site.placeholders).into()
    });
}

#[test]
fn either_side_reports_a_failure_as_released() {
    let mut site = Site::new();
    let hawser = site.start(Driver::Uring, hawser_binary());
    let failure_from = |sender: &str| {
        wait_for(&format!("the {sender} process to report a failure"), WAIT_TIMEOUT, || {
            let mut frames = frames(&hawser, &site.placeholders).into_iter();
            frames.find(|frame| frame["from"] == sender && frame["json"]["message"] == "failed")
        })
    };

    let script = format!(r#"exec '{FAULTY}' trace "$HAWSER" "$@" --workers 0"#);
    hawser.fail_to_upgrade_to(&hawser.script(&script));
    let new = failure_from("new");
    // The old process times out and kills only the shell, so its last message is still traced.
    let script = format!(r#"'{FAULTY}' trace '{FAULTY}' mute "$HAWSER" "$@"; exit"#);
    hawser.fail_to_upgrade_to(&hawser.script(&script));
    let old = failure_from("old");

    FAILURES.check(&json!({"old": old["json"], "new": new["json"]}));
}

/// The name of that socket is also how the CLI of another release finds the daemon.
#[test]
fn the_default_control_socket_is_handed_over_as_released() {
    let (port, server) = (RefusingPort::on_loopback(), Server::start());
    let mut placeholders = Placeholders::default();
    placeholders.add("listen", port.address);
    placeholders.add("backend", server.address);
    // This ignores the arguments that the rig appends, which name a control socket.
    let script = r#"exec "$0" run --log-format json --listen <listen> --backend <backend>"#;
    let mut launcher = command("sh");
    launcher.arg("-c").arg(placeholders.fill(script)).arg(hawser_binary());
    let hawser = Upgradable::start(Hawser::builder(Driver::Uring).launcher(launcher), "");

    let socket = hawser.events_named("control")[0].text("socket").to_owned();
    let mut upgrade = command(hawser_binary());
    run(upgrade.args(["upgrade", "--control", &socket, "--binary"]).arg(traced_successor(&hawser)));
    hawser.wait_for_event("the hand-over", WAIT_TIMEOUT, |event| event.is("took_over"));

    let mut frames = frames(&hawser, &placeholders);
    frames.retain(|frame| frame["descriptors"] != json!([]));
    DEFAULTS.check(&frames.into());
}

fn traced_successor(hawser: &Upgradable) -> PathBuf {
    hawser.script(&format!(r#"exec '{FAULTY}' trace "$HAWSER" "$@""#))
}

/// Returns every frame that was traced so far, in the form that the fixtures have.
fn frames(hawser: &Upgradable, placeholders: &Placeholders) -> Vec<Value> {
    let mut frames = Vec::new();
    for event in hawser.events_named("frame") {
        let frame = placeholders.mask(&event.fields);
        let mut message = frame["json"].clone();
        let descriptors = frame["descriptors"].as_array().unwrap();
        let mut descriptors: Vec<_> = descriptors.iter().map(without_ephemeral_address).collect();
        if let Some(connections) = message.get_mut("connections").and_then(Value::as_array_mut) {
            assert_eq!(round_unsent_bytes(connections), frame["bytes"]);
            sort_connections(connections, &mut descriptors);
        }
        frames.push(json!({"from": frame["from"], "json": message, "descriptors": descriptors}));
    }
    frames
}

fn without_ephemeral_address(descriptor: &Value) -> String {
    let words = descriptor.as_str().unwrap().split(' ');
    words.filter(|word| !word.starts_with("127.")).collect::<Vec<_>>().join(" ")
}

/// Returns the total before rounding.
fn round_unsent_bytes(connections: &mut [Value]) -> u64 {
    let mut total = 0;
    for connection in connections {
        for half in connection["halves"].as_array_mut().unwrap() {
            let unsent = half[0].as_u64().unwrap();
            if unsent > 0 {
                total += unsent;
                half[0] = UNSENT_BYTES.into();
            }
        }
    }
    total
}

/// Workers give up their connections in any order. Each connection keeps its descriptors.
fn sort_connections(connections: &mut Vec<Value>, descriptors: &mut Vec<String>) {
    let mut pairs = Vec::new();
    for connection in connections.drain(..) {
        let count = if connection["backend"].is_null() { 1 } else { 2 };
        pairs.push((connection, descriptors.drain(..count).collect::<Vec<_>>()));
    }
    pairs.sort_by_key(|(connection, own)| (own.clone(), connection["halves"].to_string()));
    for (connection, own) in pairs {
        connections.push(connection);
        descriptors.extend(own);
    }
}
