//! Measures whether two source addresses carry twice the connections of one, at the same CPU for
//! each. Every connection leaves its port in TIME_WAIT.

use std::fs;
use std::io::Read;
use std::net::{Shutdown, SocketAddr, TcpStream};

use anyhow::{Context, ensure};
use hawser_rig::{Network, WAIT_TIMEOUT};
use socket2::{Domain, Socket, Type};

use super::choices::{Method, Workload};
use super::contender::Contender;
use super::placement::Placement;
use super::proxy::Proxy;
use super::report::{Report, Row, Target};
use super::testbed::{Testbed, interleave};
use crate::load::Reactor;

const ROUNDS: u32 = 7;
/// The namespace has 4,000 ephemeral ports, and a round fills three quarters of them for each address.
const PORT_RANGE: &str = "40000 43999";
const CONNECTIONS_PER_ADDRESS: u16 = 3000;
/// The clients take their ports from here, which leaves the ephemeral ones to hawser.
const FIRST_CLIENT_PORT: u16 = 20_000;
const SOURCES: [&[&str]; 3] = [&[], &["127.0.0.2"], &["127.0.0.2", "127.0.0.3"]];
/// How much more a connection may cost from two addresses and still count as the same.
const GROWTH_MAX: f64 = 1.1;

struct Sample {
    micros_per_connection: f64,
    in_time_wait: usize,
}

pub(super) fn measure(testbed: &Testbed, report: &mut Report) -> anyhow::Result<()> {
    let contenders = testbed.contenders.for_workload(Workload::Sources, Method::InTurn);
    let title = "CPU per connection, two source addresses over one";
    let mut row = Row::new(title, "ratio", &contenders, &[Target::AtMost(GROWTH_MAX)]);
    for (index, contender) in contenders.iter().enumerate() {
        let mut samples = [Vec::new(), Vec::new(), Vec::new()];
        for choice in interleave(testbed.options.rounds_or(ROUNDS), SOURCES.len()) {
            samples[choice].push(run_round(testbed, contender, SOURCES[choice])?);
        }
        let [without, with_one, with_two] = &samples;
        for ((none, one), two) in without.iter().zip(with_one).zip(with_two) {
            row.add(index, two.micros_per_connection / one.micros_per_connection);
            row.add_detail(index, "us without --source", none.micros_per_connection);
            row.add_detail(index, "us with one", one.micros_per_connection);
            row.add_detail(index, "us with two", two.micros_per_connection);
            row.add_detail(index, "in TIME_WAIT with one", one.in_time_wait as f64);
            row.add_detail(index, "in TIME_WAIT with two", two.in_time_wait as f64);
        }
    }
    report.rows.push(row);
    Ok(())
}

/// Each round has a new network namespace, so that it starts with every port free.
fn run_round(testbed: &Testbed, contender: &Contender, sources: &[&str]) -> anyhow::Result<Sample> {
    let mut contender = contender.clone();
    contender.arguments.extend(sources.iter().map(|source| format!("--source={source}")));
    let connections = CONNECTIONS_PER_ADDRESS * sources.len().max(1) as u16;
    let host = Network::new().host();
    host.enter(|| {
        fs::write("/proc/sys/net/ipv4/ip_local_port_range", PORT_RANGE)?;
        fs::write("/proc/sys/net/ipv4/tcp_tw_reuse", "0")?;
        let mut reactor = Reactor::new()?;
        let backend = testbed.new_backend(&mut reactor)?;
        let placement = Placement::on_loopback(&host, &[backend]);
        let proxy = reactor.serve_while(|| Proxy::start(testbed, &contender, &placement))??;
        let meter = proxy.meter();
        let before = meter.cpu()?;
        reactor.serve_while(|| open_and_close(proxy.address, connections))??;
        let cpu = meter.cpu()? - before;

        let filter = ["-Htn", "state", "time-wait", "dst", &backend.to_string()];
        Ok(Sample {
            micros_per_connection: cpu.as_secs_f64() * 1e6 / f64::from(connections),
            in_time_wait: hawser_rig::run(host.command("ss").args(filter)).lines().count(),
        })
    })
}

/// The client closes first, so hawser closes first towards the backend, and keeps the port.
fn open_and_close(proxy: SocketAddr, connections: u16) -> anyhow::Result<()> {
    for port in FIRST_CLIENT_PORT..FIRST_CLIENT_PORT + connections {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
        socket.bind(&SocketAddr::from(([127, 0, 0, 1], port)).into())?;
        socket.connect(&proxy.into())?;
        let mut client = TcpStream::from(socket);
        client.set_read_timeout(Some(WAIT_TIMEOUT))?;
        client.shutdown(Shutdown::Write)?;
        let received = client.read(&mut [0]).context("a connection was not relayed")?;
        ensure!(received == 0, "the backend answered a client that sent nothing");
    }
    Ok(())
}
