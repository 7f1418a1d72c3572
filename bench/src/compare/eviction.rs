//! Measures the time from the decision to evict a backend until its last client is disconnected.

use std::io::Write;
use std::net::{SocketAddr, TcpStream};
use std::os::unix::net::UnixStream;
use std::time::{Duration, SystemTime};

use anyhow::{Context, ensure};
use hawser_rig::{Hawser, WAIT_TIMEOUT};

use super::choices::{Method, Peer, Workload};
use super::contender::{Contender, Kind};
use super::placement::Placement;
use super::proxy::Proxy;
use super::report::{Report, Row, Target};
use super::testbed::{Testbed, interleave};
use crate::load::{Disconnect, Generator, Reactor, Settings, TrafficPattern};

const MANY: usize = 5000;
const FEW: usize = 10;
/// The index of the backend port that is evicted.
const EVICTED_PORT: usize = 0;
/// The index of the backend port that stays healthy.
const HEALTHY_PORT: usize = 1;
const STATE_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) fn measure_many(testbed: &Testbed, report: &mut Report) -> anyhow::Result<()> {
    let contenders = testbed.contenders.for_workload(Workload::Evict, Method::InTurn);
    let title = "Evicting 5,000 connections";
    let mut row = Row::new(title, "ms", &contenders, &[Target::RatioTo(Peer::Haproxy, 0.6)]);
    for index in interleave(testbed.options.eviction_rounds(), contenders.len()) {
        let eviction = match contenders[index].kind {
            Kind::Hawser(_) => by_hawser(testbed, contenders[index], MANY, 0),
            Kind::Peer(_) => by_haproxy(testbed, contenders[index], MANY),
        };
        let eviction = eviction.with_context(|| format!("through {}", contenders[index].name))?;
        row.add(index, eviction.milliseconds(report));
        let resets = eviction.disconnects.iter().filter(|disconnect| disconnect.was_reset).count();
        row.add_detail(index, "% seeing RST, not FIN", 100.0 * resets as f64 / MANY as f64);
    }
    report.rows.push(row);
    Ok(())
}

pub(super) fn measure_few(testbed: &Testbed, report: &mut Report) -> anyhow::Result<()> {
    let contenders = testbed.contenders.for_workload(Workload::EvictFew, Method::InTurn);
    let title = "Evicting 10 among 9,000, over 10 among 100";
    let mut row = Row::new(title, "ratio", &contenders, &[Target::AtMost(2.0)]);
    for index in interleave(testbed.options.eviction_rounds(), contenders.len()) {
        let sparse = by_hawser(testbed, contenders[index], FEW, 100 - FEW)?.milliseconds(report);
        let crowded = by_hawser(testbed, contenders[index], FEW, 9000 - FEW)?.milliseconds(report);
        row.add(index, crowded / sparse);
        row.add_detail(index, "ms among 100", sparse);
        row.add_detail(index, "ms among 9,000", crowded);
    }
    report.rows.push(row);
    Ok(())
}

struct Eviction {
    decided_at: SystemTime,
    disconnects: Vec<Disconnect>,
}

impl Eviction {
    fn milliseconds(&self, report: &mut Report) -> f64 {
        let first = self.disconnects[0].at;
        let last = self.disconnects[self.disconnects.len() - 1].at;
        if first < self.decided_at {
            report.note(
                "A client was reset before the `evicted` event's timestamp. That eviction is \
                 timed from its first reset, which understates it.",
            );
        }
        last.duration_since(first.min(self.decided_at)).unwrap_or_default().as_secs_f64() * 1e3
    }
}

fn generator(proxy: &Proxy) -> Generator {
    // The timeout is long, because hawser waits up to 15 s more to evict a backend whose latency
    // has risen.
    Generator::new(proxy.address, Settings { timeout: WAIT_TIMEOUT, ..Settings::default() })
}

fn by_haproxy(testbed: &Testbed, haproxy: &Contender, victims: usize) -> anyhow::Result<Eviction> {
    let mut reactor = Reactor::new()?;
    let proxy = Proxy::with_backend(testbed, haproxy, &mut reactor)?;
    let mut clients = generator(&proxy);
    clients.open(&mut reactor, TrafficPattern::Idle, victims)?;
    let mut admin = UnixStream::connect(proxy.haproxy_admin_socket())?;
    let mut decided_at = SystemTime::now();
    let disconnects = clients.await_disconnects(&mut reactor, victims, |_| {
        decided_at = SystemTime::now();
        Ok(admin.write_all(b"shutdown sessions server relay/server0\n")?)
    })?;
    Ok(Eviction { decided_at, disconnects })
}

/// Has hawser evict a backend with `victims` connections, while another backend has `bystanders`.
///
/// Connections are placed by making one backend ready later than the other. The bystanders connect
/// while only their backend is ready, and least-connections balancing then sends the victims to the
/// other. Without bystanders, the victims connect while only their backend is ready.
fn by_hawser(
    testbed: &Testbed,
    contender: &Contender,
    victims: usize,
    bystanders: usize,
) -> anyhow::Result<Eviction> {
    let mut reactor = Reactor::new()?;
    let addresses = [testbed.new_backend(&mut reactor)?, testbed.new_backend(&mut reactor)?];
    let (early, late) =
        if bystanders > 0 { (HEALTHY_PORT, EVICTED_PORT) } else { (EVICTED_PORT, HEALTHY_PORT) };
    reactor.backend.ports[late].healthy = false;
    let placement = Placement::on_loopback(&testbed.host, &[addresses[early], addresses[late]]);
    let proxy = reactor.serve_while(|| Proxy::start(testbed, contender, &placement))??;
    let hawser = proxy.hawser().context("not a hawser")?;
    await_state(&mut reactor, hawser, addresses[late], "not-ready")?;
    let admit_late = |reactor: &mut Reactor| {
        reactor.backend.ports[late].healthy = true;
        await_state(reactor, hawser, addresses[late], "ready")
    };

    let mut clients = generator(&proxy);
    if bystanders > 0 {
        clients.open(&mut reactor, TrafficPattern::Idle, bystanders)?;
        admit_late(&mut reactor)?;
    }
    let mut probe_trigger = TcpStream::connect(proxy.address)?;
    clients.open(&mut reactor, TrafficPattern::Idle, victims)?;
    if bystanders == 0 {
        admit_late(&mut reactor)?;
    }
    let placed = reactor.backend.ports[EVICTED_PORT].clients;
    ensure!(placed == victims, "{placed} connections went to the backend meant for {victims}");

    let disconnects = clients.await_disconnects(&mut reactor, victims, |reactor| {
        reactor.backend.ports[EVICTED_PORT].healthy = false;
        // The backend resets a connection that sends an invalid byte. That reset makes hawser
        // probe at once, instead of within 5 s.
        Ok(probe_trigger.write_all(&[0])?)
    })?;
    let find = || hawser.wait_for_event("the eviction", WAIT_TIMEOUT, |event| event.is("evicted"));
    let event = reactor.serve_while(find)?;
    ensure!(disconnects.iter().all(|disconnect| disconnect.was_reset), "a client saw FIN, not RST");
    let spared = reactor.backend.ports[HEALTHY_PORT].clients;
    ensure!(spared == bystanders, "only {spared} of {bystanders} other connections are left");
    Ok(Eviction { decided_at: humantime::parse_rfc3339(event.text("timestamp"))?, disconnects })
}

fn await_state(
    reactor: &mut Reactor,
    hawser: &Hawser,
    backend: SocketAddr,
    state: &str,
) -> anyhow::Result<()> {
    let description = format!("{backend} to be {state}");
    reactor.serve_until(&description, STATE_TIMEOUT, |_| hawser.state(backend) == state)
}
