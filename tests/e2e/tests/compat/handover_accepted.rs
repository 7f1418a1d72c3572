//! Plays a released process's side of an upgrade from the fixtures, with real sockets.

use std::fs;
use std::io::Read;
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::os::fd::OwnedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self as unix, UnixListener, UnixStream};
use std::path::PathBuf;

use hawser_e2e::handover::Frame;
use hawser_e2e::{End, RefusingPort, Session, on_both_drivers};
use hawser_rig::{Driver, Hawser, Process, Upgradable, WAIT_TIMEOUT, command, hawser_binary};
use serde_json::{Value, json};
use socket2::{Domain, Socket, Type};

use crate::connections::{assert_ends, assert_flows_and_ends};
use crate::handover_sent::{FAILURES, HANDOVER};
use crate::site::Site;

on_both_drivers!(everything_that_a_released_process_hands_over_arrives);

fn everything_that_a_released_process_hands_over_arrives(driver: Driver) {
    for frames in HANDOVER.released() {
        let frames = frames.as_array().unwrap();
        let mut site = Site::new();
        let slow_backend = site.port("unanswered").listen(16);
        Socket::from(slow_backend.try_clone().unwrap())
            .set_read_timeout(Some(WAIT_TIMEOUT))
            .unwrap();
        let (hawser, mut old) = OldProcess::start_successor(&mut site, driver);

        old.play(&site, frames);

        let took_over = hawser.wait_for_event("the hand-over", WAIT_TIMEOUT, |e| e.is("took_over"));
        assert_eq!(took_over.number("connections"), old.connections.len() as u64);
        for connection in &mut old.connections {
            connection.assert_intact(|| slow_backend.accept().unwrap().0);
        }
        for service in ["shared", "web"] {
            Session::open(site.address(service)).assert_works();
        }
        assert_admin_states_arrived(&site, frames);
        assert_verdicts_arrived(&site, &hawser, frames);
    }
}

#[test]
fn a_released_process_can_call_an_upgrade_off() {
    for (frames, failures) in HANDOVER.released().iter().zip(FAILURES.released()) {
        let mut frames = frames.as_array().unwrap().clone();
        frames.last_mut().unwrap()["json"] = failures["old"].clone();
        let mut site = Site::new();
        let (hawser, mut old) = OldProcess::start_successor(&mut site, Driver::Uring);

        old.play(&site, &frames);

        assert_eq!(hawser.wait_for_exit(WAIT_TIMEOUT).code(), Some(1));
        let reason = failures["old"]["reason"].as_str().unwrap();
        let log: Vec<_> = hawser.events().into_iter().map(|event| event.line).collect();
        let words: Vec<_> = log.iter().flat_map(|line| line.split_whitespace()).collect();
        assert!(words.join(" ").contains(reason), "the reason is not in the log");
    }
}

#[test]
fn a_released_successor_is_understood() {
    for (frames, failures) in HANDOVER.released().iter().zip(FAILURES.released()) {
        let mut site = Site::new();
        let hawser = site.start(Driver::Uring, hawser_binary());

        let failing = scripted_successor(&site, &hawser, [failures["new"].clone()]);
        let complaint = hawser.fail_to_upgrade_to(&failing);
        assert!(complaint.contains(failures["new"]["reason"].as_str().unwrap()), "{complaint}");

        // The old process may signal the pid in `hello`, so that must be a process of the test's.
        let mut sleep = command("sleep");
        sleep.arg("600");
        let stand_in = Process::spawn(sleep);
        let frames = frames.as_array().unwrap().iter().filter(|frame| frame["from"] == "new");
        let mut messages: Vec<_> = frames.map(|frame| frame["json"].clone()).collect();
        messages[0]["pid"] = stand_in.id().into();
        let _session = Session::open(site.address("web"));
        let succeeding = scripted_successor(&site, &hawser, messages);
        site.run(hawser_binary(), &format!("upgrade --binary {}", succeeding.display()));

        let upgraded = hawser.wait_for_event("the upgrade", WAIT_TIMEOUT, |e| e.is("upgraded"));
        assert_eq!(upgraded.number("pid"), u64::from(stand_in.id()));
        assert_ne!(upgraded.number("connections"), 0);
    }
}

/// Makes a program that sends all of `messages` at once, and discards what it is sent.
fn scripted_successor(
    site: &Site,
    hawser: &Upgradable,
    messages: impl IntoIterator<Item = Value>,
) -> PathBuf {
    let encoded: Vec<_> = messages.into_iter().flat_map(|json| Frame::new(json).encode()).collect();
    let file = site.path("messages");
    fs::write(&file, encoded).unwrap();
    hawser.script(&format!("cat '{}' >&0; exec cat >/dev/null", file.display()))
}

fn messages<'a>(frames: &'a [Value], kind: &str) -> Vec<&'a Value> {
    let all = frames.iter().map(|frame| &frame["json"]);
    let found: Vec<_> = all.filter(|message| message["message"] == kind).collect();
    assert!(!found.is_empty(), "the fixture has no {kind} message");
    found
}

fn assert_admin_states_arrived(site: &Site, frames: &[Value]) {
    let admin_states = site.backends(hawser_binary(), "operator");
    for message in messages(frames, "words") {
        let service = message["service"].as_str().unwrap();
        for (backend, state) in message["words"].as_object().unwrap() {
            assert_eq!(&admin_states[format!("{service} {backend}")], state, "{backend}");
        }
    }
}

/// Probes soon reach the same verdicts, so this looks at the state in which each backend began.
fn assert_verdicts_arrived(site: &Site, hawser: &Hawser, frames: &[Value]) {
    let sources = site.backends(hawser_binary(), "source");
    assert_eq!(sources["api <discovered>"], "remembered");

    let mut first_states = site.backends(hawser_binary(), "state");
    hawser.stop();
    for change in hawser.events_named("state").iter().rev() {
        let backend = site.placeholders.mask(&change.fields["backend"]);
        let key = format!("{} {}", change.text("service"), backend.as_str().unwrap());
        first_states[key] = json!(change.text("from"));
    }
    for message in messages(frames, "memento") {
        let service = message["service"].as_str().unwrap();
        for verdict in message["memento"]["verdicts"].as_array().unwrap() {
            let key = format!("{service} {}", verdict["backend"].as_str().unwrap());
            assert_eq!(first_states[&key], verdict["state"], "{key}");
        }
    }
}

struct OldProcess {
    socket: UnixStream,
    /// These stay open, so a successor that bound an address anew would find it in use.
    handed_over: Vec<OwnedFd>,
    connections: Vec<Connection>,
}

impl OldProcess {
    fn start_successor(site: &mut Site, driver: Driver) -> (Hawser, Self) {
        let (socket, theirs) = UnixStream::pair().unwrap();
        socket.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
        let mut launcher = command(hawser_binary());
        launcher.env("HAWSER_INTERNAL_HANDOVER", "1").stdin(OwnedFd::from(theirs));
        let successor = site.builder(driver).launcher(launcher).spawn();
        (successor, Self { socket, handed_over: Vec::new(), connections: Vec::new() })
    }

    /// Sends the old process's frames, and expects the successor's in between.
    fn play(&mut self, site: &Site, frames: &[Value]) {
        for recorded in frames {
            let recorded = site.placeholders.fill_json(recorded);
            if recorded["from"] == "new" {
                let received = Frame::receive(&self.socket).expect("the successor's next message");
                let message = received.message;
                assert_eq!(message["message"], recorded["json"]["message"], "{message}");
                continue;
            }
            let mut frame = Frame::new(recorded["json"].clone());
            if let Some(connections) = recorded["json"]["connections"].as_array() {
                for connection in connections {
                    self.connections.push(Connection::rebuild(connection, &mut frame));
                }
            } else {
                for descriptor in recorded["descriptors"].as_array().unwrap() {
                    let address = descriptor.as_str().unwrap().strip_prefix("listener ").unwrap();
                    let listener = listen(address, &recorded["json"]);
                    frame.fds.push(listener.try_clone().unwrap());
                    self.handed_over.push(listener);
                }
            }
            frame.send(&self.socket).unwrap();
        }
    }
}

/// Opens a listener that comes with `message`: on an IP address, an abstract name or a path.
fn listen(address: &str, message: &Value) -> OwnedFd {
    if let Ok(address) = address.parse::<SocketAddr>() {
        let socket = Socket::new(Domain::IPV4, Type::STREAM.nonblocking(), None).unwrap();
        socket.set_reuse_address(true).unwrap();
        socket.set_reuse_port(message["shared"] == true).unwrap();
        socket.bind(&address.into()).unwrap();
        socket.listen(128).unwrap();
        return socket.into();
    }
    let address = match address.strip_prefix('@') {
        Some(name) => unix::SocketAddr::from_abstract_name(name),
        None => unix::SocketAddr::from_pathname(address),
    };
    UnixListener::bind_addr(&address.unwrap()).unwrap().into()
}

/// The far ends of a connection that was handed over.
struct Connection {
    client: End,
    /// This is `None` if the old process had not reached a backend yet.
    server: Option<End>,
    client_ended: bool,
    server_ended: bool,
}

impl Connection {
    /// Puts a new connection in the recorded state, and adds its sockets and bytes to `frame`.
    fn rebuild(recorded: &Value, frame: &mut Frame) -> Self {
        let (client, client_leg) = tcp_pair();
        let mut client = End::new(client);
        let mut server = None;
        let mut legs = vec![client_leg];
        let halves = &recorded["halves"];
        if !recorded["backend"].is_null() {
            let (stream, backend_leg) = tcp_pair();
            let server = server.insert(client.peer(stream));
            frame.bytes.extend(rebuild_half(&halves[0], &mut client, &legs[0], &backend_leg));
            frame.bytes.extend(rebuild_half(&halves[1], server, &backend_leg, &legs[0]));
            legs.push(backend_leg);
        }
        for leg in legs {
            leg.set_nonblocking(true).unwrap();
            frame.fds.push(leg.into());
        }
        Self {
            client,
            server,
            client_ended: halves[0][1] == true,
            server_ended: halves[1][1] == true,
        }
    }

    fn assert_intact(&mut self, accept_dial: impl FnOnce() -> TcpStream) {
        let client = &mut self.client;
        let server = self.server.get_or_insert_with(|| client.peer(accept_dial()));
        if self.client_ended {
            assert_ends(client, server);
        } else {
            assert_flows_and_ends(client, server);
        }
        if self.server_ended {
            assert_ends(server, client);
        } else {
            assert_flows_and_ends(server, client);
        }
    }
}

/// Does what the old process did in one direction. Returns the bytes that it read and did not send.
fn rebuild_half(half: &Value, sender: &mut End, mut from: &TcpStream, to: &TcpStream) -> Vec<u8> {
    let mut unsent = vec![0; half[0].as_u64().unwrap() as usize];
    sender.send(unsent.len());
    from.read_exact(&mut unsent).unwrap();
    if half[1] == true {
        sender.half_close();
        to.shutdown(Shutdown::Write).unwrap();
    }
    unsent
}

fn tcp_pair() -> (TcpStream, TcpStream) {
    let port = RefusingPort::on_loopback();
    let listener = port.listen(1);
    let connecting = TcpStream::connect(port.address).unwrap();
    (connecting, listener.accept().unwrap().0)
}
