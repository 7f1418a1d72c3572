//! Tests the generator and its backend through a relay that injects faults.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use super::{Generator, Reactor, RunStats, Settings, TrafficPattern};

const SIZE: u32 = 200;
const SHORT: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Direction {
    Up,
    Down,
}

/// What happens to the byte at an offset of each connection's stream.
#[derive(Clone, Copy, Debug)]
enum Fault {
    None,
    Flip(Direction, usize),
    Lose(Direction, usize),
    Repeat(Direction, usize),
    Delay(Direction, usize, Duration),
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
            for (from, to, direction) in
                [(client, server, Direction::Up), (server, recipient, Direction::Down)]
            {
                let (from, to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                thread::spawn(move || forward(from, to, direction, fault));
            }
        }
        // The port stays bound, or a late connection could reach another test that was given it.
        std::mem::forget(listener);
    });
    address
}

fn forward(mut from: TcpStream, mut to: TcpStream, direction: Direction, fault: Fault) {
    to.set_nodelay(true).unwrap();
    let mut buffer = vec![0; 50_000];
    let mut passed = 0;
    while let Ok(count @ 1..) = from.read(&mut buffer) {
        let mut bytes = buffer[..count].to_vec();
        let is_here = |on, at| on == direction && (passed..passed + count).contains(&at);
        match fault {
            Fault::Flip(on, at) if is_here(on, at) => bytes[at - passed] ^= 1,
            Fault::Lose(on, at) if is_here(on, at) => {
                bytes.remove(at - passed);
            }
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
    Settings { sizes: SIZE..=SIZE, rate: 1000, timeout: Duration::from_secs(30) }
}

fn short_timeout() -> Settings {
    Settings { timeout: Duration::from_millis(200), ..settings() }
}

fn backend() -> (Reactor, SocketAddr) {
    let mut reactor = Reactor::new().unwrap();
    let port = reactor.listen(([127, 0, 0, 1], 0).into()).unwrap();
    let address = reactor.backend.ports[port].address;
    (reactor, address)
}

fn run(
    pattern: TrafficPattern,
    fault: Fault,
    duration: Duration,
    settings: Settings,
) -> anyhow::Result<RunStats> {
    let (mut reactor, address) = backend();
    let connections = if let Fault::Cross = fault { 2 } else { 1 };
    let mut generator = Generator::new(start_relay(address, connections, fault), settings);
    generator.open(&mut reactor, pattern, connections)?;
    generator.run(&mut reactor, duration, |_| {})
}

#[track_caller]
fn assert_caught(pattern: TrafficPattern, fault: Fault, settings: Settings, expected: &str) {
    let Err(error) = run(pattern, fault, SHORT, settings) else {
        panic!("{pattern:?} did not notice {fault:?}");
    };
    assert!(format!("{error:#}").contains(expected), "{pattern:?}, {fault:?}: {error:#}");
}

#[test]
fn every_traffic_pattern_passes_through_a_correct_relay() {
    use TrafficPattern::*;
    let least_bytes = [(PingPong, 400), (Paced, 20_000), (Idle, 400)];
    let bulky = [(Upload, 8 << 20), (Download, 8 << 20), (Stalled, 64 << 20)];
    for (pattern, least) in least_bytes.into_iter().chain(bulky) {
        let stats = run(pattern, Fault::None, SHORT, settings()).unwrap();
        assert!(stats.bytes >= least, "{pattern:?} moved {} bytes", stats.bytes);
    }
}

#[test]
fn churn_uses_a_connection_for_each_request() {
    // The relay serves one connection only.
    assert_caught(TrafficPattern::Churn, Fault::None, short_timeout(), "unanswered");

    let (mut reactor, address) = backend();
    let mut generator = Generator::new(address, settings());
    generator.open(&mut reactor, TrafficPattern::Churn, 4).unwrap();
    assert!(generator.run(&mut reactor, SHORT, |_| {}).unwrap().requests() >= 4);
}

#[test]
fn one_flipped_bit_is_caught_wherever_it_is() {
    let second = SIZE as usize;
    for at in (second..second + 17).chain([2 * second - 1]) {
        for direction in [Direction::Up, Direction::Down] {
            assert_caught(
                TrafficPattern::PingPong,
                Fault::Flip(direction, at),
                settings(),
                "wrong bytes",
            );
        }
    }
    assert_caught(
        TrafficPattern::Upload,
        Fault::Flip(Direction::Up, 5_000_000),
        settings(),
        "wrong bytes",
    );
    for pattern in [TrafficPattern::Download, TrafficPattern::Stalled] {
        assert_caught(pattern, Fault::Flip(Direction::Down, 5_000_000), settings(), "wrong bytes");
    }
}

#[test]
fn a_byte_lost_or_repeated_in_a_stream_is_caught() {
    for (pattern, direction) in
        [(TrafficPattern::Upload, Direction::Up), (TrafficPattern::Download, Direction::Down)]
    {
        for fault in [Fault::Lose(direction, 1_000_000), Fault::Repeat(direction, 1_000_000)] {
            assert_caught(pattern, fault, settings(), "wrong bytes");
        }
    }
}

#[test]
fn a_lost_last_byte_is_caught() {
    for direction in [Direction::Up, Direction::Down] {
        assert_caught(
            TrafficPattern::PingPong,
            Fault::Lose(direction, 2 * SIZE as usize - 1),
            short_timeout(),
            "lost bytes",
        );
    }
}

#[test]
fn replies_that_reach_the_wrong_client_are_caught() {
    assert_caught(TrafficPattern::PingPong, Fault::Cross, settings(), "crossed");
}

#[test]
fn pacing_charges_a_stall_to_every_message_that_it_delays() {
    // A closed loop would record one slow message. Here the first 200 of 400 wait 100 ms or more.
    let stall = Fault::Delay(Direction::Up, SIZE as usize, Duration::from_millis(300));
    let stats = run(TrafficPattern::Paced, stall, Duration::from_millis(400), settings()).unwrap();
    assert_eq!(stats.requests(), 400);
    assert!(stats.latency_us(60.0) >= 100_000.0, "p60 is {} us", stats.latency_us(60.0));
}

#[test]
fn pacing_counts_the_generators_own_lateness() {
    let (mut reactor, address) = backend();
    let mut generator = Generator::new(address, settings());
    generator.open(&mut reactor, TrafficPattern::Paced, 2).unwrap();
    // Progress is reported after a second, so the last sixth leaves at least 200 ms late.
    let oversleep = |_: &RunStats| thread::sleep(Duration::from_millis(400));
    let stats = generator.run(&mut reactor, Duration::from_millis(1200), oversleep).unwrap();
    assert_eq!(stats.requests(), 1200);
    assert!(stats.latency_us(99.0) >= 100_000.0, "p99 is {} us", stats.latency_us(99.0));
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
