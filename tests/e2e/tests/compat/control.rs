//! The control socket's requests and replies, and the JSON that the CLI prints.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::{fs, thread};

use hawser_e2e::Session;
use hawser_rig::{Driver, WAIT_TIMEOUT, command, hawser_binary, wait_for};
use serde_json::{Value, json};

use crate::fixture::Fixture;
use crate::site::Site;

/// In this order, each has the outcome that its fixture shows.
const COMMAND_LINES: [&str; 8] = [
    "drain <ready> --service web",
    "drain <ready> --force",
    "evict <drained> --service web",
    "enable <ready>",
    "enable <metrics>",
    "reload",
    "upgrade --binary /bin/false",
    "upgrade",
];
/// These are logged in every run. Others depend on timing.
const EVENT_NAMES: [&str; 7] =
    ["started", "listening", "control", "metrics", "discovered", "state", "ordered"];

const COMMANDS: Fixture = Fixture { name: "control-commands", varying: &["Ok", "Err"] };
const UNKNOWN: Fixture = Fixture { name: "control-unknown", varying: &["Err"] };
const EVENTS: Fixture = Fixture { name: "events", varying: &["message"] };
const STATUS: Fixture = Fixture {
    name: "status",
    varying: &[
        "discovery_age_seconds",
        "driver_reason",
        "latency_seconds",
        "max_connections",
        "pid",
        "reason",
        "version",
    ],
};

#[test]
fn commands_are_sent_and_answered_as_released() {
    let mut site = Site::new();
    let _hawser = site.start(Driver::Uring, hawser_binary());

    let mut exchanges = Vec::new();
    for line in COMMAND_LINES {
        let mut exchange = run_cli(&site, line, |request| ask_daemon(&site, request));
        exchange["admin_states"] = admin_states(&site);
        exchanges.push(exchange);
    }

    COMMANDS.check(&exchanges.into());
    UNKNOWN.check(&ask_daemon(&site, &json!({"command": "no-such-command"})));
}

#[test]
fn status_is_as_released() {
    let mut site = Site::new();
    let _hawser = site.start(Driver::Uring, hawser_binary());
    let _session = Session::open(site.address("web"));

    STATUS
        .check_eventually(|| run_cli(&site, "status --json", |request| ask_daemon(&site, request)));
}

#[test]
fn events_are_as_released() {
    let mut site = Site::new();
    let _hawser = site.start(Driver::Uring, hawser_binary());

    EVENTS.check(&run_cli(&site, "events --json", |request| {
        let mut reply = ask_daemon(&site, request);
        let events = reply["Ok"].as_array_mut().expect("a list of events");
        events.retain(|event| EVENT_NAMES.iter().any(|name| event["event"] == *name));
        reply
    }));
}

#[test]
fn the_daemon_obeys_the_released_requests() {
    for exchanges in COMMANDS.released() {
        let mut site = Site::new();
        let _hawser = site.start(Driver::Uring, hawser_binary());
        for fixture in [STATUS, EVENTS] {
            for exchange in fixture.released() {
                let reply = ask_daemon(&site, &exchange["request"]);
                assert!(reply.get("Ok").is_some(), "{reply}");
            }
        }
        for exchange in exchanges.as_array().unwrap() {
            COMMANDS.assert_includes(&exchange["reply"], &ask_daemon(&site, &exchange["request"]));
            COMMANDS.assert_includes(&exchange["admin_states"], &admin_states(&site));
        }
    }
}

#[test]
fn the_cli_understands_the_released_replies() {
    let site = Site::new();
    let replay = |fixture: &Fixture, released: &Value| {
        let line = released["command_line"].as_str().unwrap();
        let today = run_cli(&site, line, |_| released["reply"].clone());
        assert_eq!(today["exit_code"], released["exit_code"], "the exit code of `{line}`");
        // The reply is the recorded one, so nothing in the output may vary.
        let exact = Fixture { name: fixture.name, varying: &[] };
        exact.assert_includes(&released["output"], &today["output"]);
    };

    for fixture in [STATUS, EVENTS] {
        for exchange in fixture.released() {
            replay(&fixture, &exchange);
        }
    }
    for exchanges in COMMANDS.released() {
        for exchange in exchanges.as_array().unwrap() {
            replay(&COMMANDS, exchange);
        }
    }
}

/// Returns the `operator` field of the backends that the commands name.
fn admin_states(site: &Site) -> Value {
    let mut states = site.backends(hawser_binary(), "operator");
    let is_named = |key: &str| key.ends_with("<ready>") || key.ends_with("<drained>");
    states.as_object_mut().unwrap().retain(|key, _| is_named(key));
    states
}

/// Runs a command against a socket of the test's, on which `answer` replies to its request.
fn run_cli(site: &Site, line: &str, answer: impl FnOnce(&Value) -> Value) -> Value {
    let socket = site.path("intercepted");
    let _ = fs::remove_file(&socket);
    let listener = UnixListener::bind(&socket).unwrap();
    listener.set_nonblocking(true).unwrap();
    let mut cli = command(hawser_binary());
    cli.args(site.placeholders.fill(line).split(' ')).arg("--control").arg(socket);
    let cli = thread::spawn(move || cli.output().unwrap());

    let (stream, _) =
        wait_for(&format!("`{line}` to connect"), WAIT_TIMEOUT, || listener.accept().ok());
    let request = read_line(site, &stream);
    let reply = answer(&request);
    write_line(site, &stream, &reply);

    let finished = cli.join().unwrap();
    let mut exchange = json!({"command_line": line, "request": request, "reply": reply});
    exchange["exit_code"] = finished.status.code().into();
    if line.ends_with("--json") {
        let documents = serde_json::Deserializer::from_slice(&finished.stdout).into_iter();
        let documents: Vec<Value> = documents.map(Result::unwrap).collect();
        exchange["output"] = site.placeholders.mask(&documents.into());
    }
    exchange
}

fn ask_daemon(site: &Site, request: &Value) -> Value {
    let stream = UnixStream::connect(site.placeholders.fill("<control>")).unwrap();
    write_line(site, &stream, request);
    read_line(site, &stream)
}

fn write_line(site: &Site, mut stream: &UnixStream, message: &Value) {
    let line = format!("{}\n", site.placeholders.fill_json(message));
    stream.write_all(line.as_bytes()).unwrap();
}

fn read_line(site: &Site, stream: &UnixStream) -> Value {
    stream.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
    let mut line = String::new();
    BufReader::new(stream).read_line(&mut line).unwrap();
    site.placeholders.mask(&serde_json::from_str(&line).unwrap())
}
