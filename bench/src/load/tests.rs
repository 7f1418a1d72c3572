//! The generator and its backend, with a relay between them that misbehaves on request.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use super::{Generator, Habit, Reactor, Settings, Tally};

const SIZE: u32 = 200;
const SHORT: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Way {
    Up,
    Down,
}

/// What happens to the byte at an offset of each connection's stream.
#[derive(Clone, Copy, Debug)]
enum Fault {
    None,
    Flip(Way, usize),
    Lose(Way, usize),
    Repeat(Way, usize),
    Delay(Way, usize, Duration),
    /// Each of two clients gets the other's replies.
    Cross,
}

fn start_relay(backend: SocketAddr, connections: usize, fault: Fault) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        let accept = |_| (listener.accept().unwrap().0, TcpStream::connect(backend).unwrap());
        let pairs: Vec<_> = (0..connections).map(accept).collect();
        for (index, (client, server)) in pairs.iter().enumerate() {
            let recipient = if let Fault::Cross = fault { &pairs[index ^ 1].0 } else { client };
            for (from, to, way) in [(client, server, Way::Up), (server, recipient, Way::Down)] {
                let (from, to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                thread::spawn(move || forward(from, to, way, fault));
            }
        }
        // Or a late connection could reach whoever gets the port next.
        std::mem::forget(listener);
    });
    address
}

fn forward(mut from: TcpStream, mut to: TcpStream, way: Way, fault: Fault) {
    to.set_nodelay(true).unwrap();
    let (mut buffer, mut passed) = (vec![0; 50_000], 0);
    while let Ok(count @ 1..) = from.read(&mut buffer) {
        let mut bytes = buffer[..count].to_vec();
        let is_here = |on, at| on == way && (passed..passed + count).contains(&at);
        match fault {
            Fault::Flip(on, at) if is_here(on, at) => bytes[at - passed] ^= 1,
            Fault::Lose(on, at) if is_here(on, at) => drop(bytes.remove(at - passed)),
            Fault::Repeat(on, at) if is_here(on, at) => {
                bytes.insert(at - passed, bytes[at - passed])
            }
            Fault::Delay(on, at, delay) if is_here(on, at) => thread::sleep(delay),
            _ => {}
        }
        passed += count;
        if to.write_all(&bytes).is_err() {
            break;
        }
    }
    let _ = to.shutdown(Shutdown::Both);
}

fn settings() -> Settings {
    Settings { sizes: SIZE..=SIZE, rate: 1000, patience: Duration::from_secs(30) }
}

fn hasty() -> Settings {
    Settings { patience: Duration::from_millis(200), ..settings() }
}

fn backend() -> (Reactor, SocketAddr) {
    let mut reactor = Reactor::new().unwrap();
    let port = reactor.listen(([127, 0, 0, 1], 0).into()).unwrap();
    let address = reactor.backend.ports[port].address;
    (reactor, address)
}

fn run(
    habit: Habit,
    fault: Fault,
    duration: Duration,
    settings: Settings,
) -> anyhow::Result<Tally> {
    let (mut reactor, address) = backend();
    let connections = if let Fault::Cross = fault { 2 } else { 1 };
    let mut generator = Generator::new(start_relay(address, connections, fault), settings);
    generator.open(&mut reactor, habit, connections)?;
    generator.run(&mut reactor, duration, |_| {})
}

#[track_caller]
fn assert_caught(habit: Habit, fault: Fault, settings: Settings, complaint: &str) {
    let Err(error) = run(habit, fault, SHORT, settings) else {
        panic!("{habit:?} did not notice {fault:?}");
    };
    assert!(format!("{error:#}").contains(complaint), "{habit:?}, {fault:?}: {error:#}");
}

#[test]
fn every_habit_passes_through_an_honest_relay() {
    use Habit::*;
    let least_bytes = [(PingPong, 400), (Paced, 20_000), (Idle, 400)];
    let bulky = [(Upload, 8 << 20), (Download, 8 << 20), (Stalled, 64 << 20)];
    for (habit, least) in least_bytes.into_iter().chain(bulky) {
        let tally = run(habit, Fault::None, SHORT, settings()).unwrap();
        assert!(tally.bytes >= least, "{habit:?} moved {} bytes", tally.bytes);
    }
}

#[test]
fn churn_uses_a_connection_for_each_request() {
    // The relay serves one connection only.
    assert_caught(Habit::Churn, Fault::None, hasty(), "unanswered");

    let (mut reactor, address) = backend();
    let mut generator = Generator::new(address, settings());
    generator.open(&mut reactor, Habit::Churn, 4).unwrap();
    assert!(generator.run(&mut reactor, SHORT, |_| {}).unwrap().requests() >= 4);
}

#[test]
fn one_flipped_bit_is_caught_wherever_it_is() {
    let second = SIZE as usize;
    for at in (second..second + 17).chain([2 * second - 1]) {
        for way in [Way::Up, Way::Down] {
            assert_caught(Habit::PingPong, Fault::Flip(way, at), settings(), "wrong bytes");
        }
    }
    assert_caught(Habit::Upload, Fault::Flip(Way::Up, 5_000_000), settings(), "wrong bytes");
    for habit in [Habit::Download, Habit::Stalled] {
        assert_caught(habit, Fault::Flip(Way::Down, 5_000_000), settings(), "wrong bytes");
    }
}

#[test]
fn a_byte_lost_or_repeated_in_a_stream_is_caught() {
    for (habit, way) in [(Habit::Upload, Way::Up), (Habit::Download, Way::Down)] {
        for fault in [Fault::Lose(way, 1_000_000), Fault::Repeat(way, 1_000_000)] {
            assert_caught(habit, fault, settings(), "wrong bytes");
        }
    }
}

#[test]
fn a_lost_last_byte_is_caught() {
    for way in [Way::Up, Way::Down] {
        assert_caught(
            Habit::PingPong,
            Fault::Lose(way, 2 * SIZE as usize - 1),
            hasty(),
            "lost bytes",
        );
    }
}

#[test]
fn replies_that_reach_the_wrong_client_are_caught() {
    assert_caught(Habit::PingPong, Fault::Cross, settings(), "crossed");
}

#[test]
fn pacing_charges_a_stall_to_every_message_that_it_delays() {
    // A closed loop would record one slow message. Here the first 200 of 400 wait 100 ms or more.
    let stall = Fault::Delay(Way::Up, SIZE as usize, Duration::from_millis(300));
    let tally = run(Habit::Paced, stall, Duration::from_millis(400), settings()).unwrap();
    assert_eq!(tally.requests(), 400);
    assert!(tally.latency_us(60.0) >= 100_000.0, "p60 is {} us", tally.latency_us(60.0));
}

#[test]
fn pacing_counts_the_generators_own_lateness() {
    let (mut reactor, address) = backend();
    let mut generator = Generator::new(address, settings());
    generator.open(&mut reactor, Habit::Paced, 2).unwrap();
    // Progress is reported after a second, so the last sixth leaves at least 200 ms late.
    let oversleep = |_: &Tally| thread::sleep(Duration::from_millis(400));
    let tally = generator.run(&mut reactor, Duration::from_millis(1200), oversleep).unwrap();
    assert_eq!(tally.requests(), 1200);
    assert!(tally.latency_us(99.0) >= 100_000.0, "p99 is {} us", tally.latency_us(99.0));
}

#[test]
fn health_checks_get_the_ports_verdict_on_a_kept_connection() {
    let (mut reactor, address) = backend();
    let mut check = TcpStream::connect(address).unwrap();
    check.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
    for (healthy, status) in [(true, "HTTP/1.1 200"), (false, "HTTP/1.1 503")] {
        reactor.backend.ports[0].healthy = healthy;
        check.write_all(b"GET /healthz HTTP/1.1\r\nhost: a\r\n\r\n").unwrap();
        let mut reply = [0; 100];
        reactor.serve_while(|| check.read(&mut reply)).unwrap().unwrap();
        assert!(reply.starts_with(status.as_bytes()));
    }
    assert_eq!(reactor.backend.clients(), 0);
}
