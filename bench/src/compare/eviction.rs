//! From the decision to evict a backend until its last client knows.

use std::io::Write;
use std::net::{SocketAddr, TcpStream};
use std::os::unix::net::UnixStream;
use std::time::{Duration, SystemTime};

use anyhow::{Context, ensure};
use hawser_rig::{Hawser, PATIENCE};

use super::contender::{Kind, Peer};
use super::options::Workload;
use super::proxy::{Proxy, Site};
use super::report::{Report, Row, Target};
use super::{Bench, Contender, interleave};
use crate::load::{Ending, Generator, Habit, Reactor, Settings};

const MANY: usize = 5000;
const FEW: usize = 10;
/// The backend's ports, in the order in which they are opened.
const DOOMED: usize = 0;
const SURVIVOR: usize = 1;

pub(super) fn of_many(bench: &Bench, report: &mut Report) -> anyhow::Result<()> {
    let contenders = bench.field.on(Workload::Evict);
    let title = "Evicting 5,000 connections";
    let mut row = Row::new(title, "ms", &contenders, &[Target::Of(Peer::Haproxy, 0.6)]);
    for index in interleave(bench.options.eviction_rounds(), contenders.len()) {
        let eviction = match contenders[index].kind {
            Kind::Hawser(_) => by_hawser(bench, contenders[index], MANY, 0),
            Kind::Peer(_) => by_haproxy(bench, contenders[index], MANY),
        };
        let eviction = eviction.with_context(|| format!("through {}", contenders[index].name))?;
        row.add(index, eviction.milliseconds(report));
        let resets = eviction.endings.iter().filter(|ending| ending.was_reset).count();
        row.add_detail(index, "% seeing RST, not FIN", 100.0 * resets as f64 / MANY as f64);
    }
    report.rows.push(row);
    Ok(())
}

pub(super) fn of_few(bench: &Bench, report: &mut Report) -> anyhow::Result<()> {
    let contenders = bench.field.on(Workload::EvictFew);
    let title = "Evicting 10 among 9,000, over 10 among 100";
    let mut row = Row::new(title, "ratio", &contenders, &[Target::AtMost(2.0)]);
    for index in interleave(bench.options.eviction_rounds(), contenders.len()) {
        let mut among = |total: usize| {
            by_hawser(bench, contenders[index], FEW, total - FEW).map(|it| it.milliseconds(report))
        };
        let (sparse, crowded) = (among(100)?, among(9000)?);
        row.add(index, crowded / sparse);
        row.add_detail(index, "ms among 100", sparse);
        row.add_detail(index, "ms among 9,000", crowded);
    }
    report.rows.push(row);
    Ok(())
}

struct Eviction {
    decided_at: SystemTime,
    endings: Vec<Ending>,
}

impl Eviction {
    fn milliseconds(&self, report: &mut Report) -> f64 {
        let (first, last) = (self.endings[0].at, self.endings[self.endings.len() - 1].at);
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
    // hawser waits up to 15 s longer for a backend whose latency has risen.
    Generator::new(proxy.address, Settings { patience: PATIENCE, ..Settings::default() })
}

fn by_haproxy(bench: &Bench, haproxy: &Contender, victims: usize) -> anyhow::Result<Eviction> {
    let mut reactor = Reactor::new()?;
    let proxy = Proxy::with_backend(bench, haproxy, &mut reactor)?;
    let mut clients = generator(&proxy);
    clients.open(&mut reactor, Habit::Idle, victims)?;
    let mut admin = UnixStream::connect(proxy.haproxy_admin_socket())?;
    let mut decided_at = SystemTime::now();
    let endings = clients.await_endings(&mut reactor, victims, |_| {
        decided_at = SystemTime::now();
        Ok(admin.write_all(b"shutdown sessions server relay/server0\n")?)
    })?;
    Ok(Eviction { decided_at, endings })
}

/// Connections are steered by making one backend ready after the other.
fn by_hawser(
    bench: &Bench,
    contender: &Contender,
    victims: usize,
    bystanders: usize,
) -> anyhow::Result<Eviction> {
    let mut reactor = Reactor::new()?;
    let addresses = [bench.new_backend(&mut reactor)?, bench.new_backend(&mut reactor)?];
    let (early, late) = if bystanders > 0 { (SURVIVOR, DOOMED) } else { (DOOMED, SURVIVOR) };
    reactor.backend.ports[late].healthy = false;
    let site = Site::on_loopback(bench, &[addresses[early], addresses[late]]);
    let proxy = reactor.serve_while(|| Proxy::start(bench, contender, &site))??;
    let hawser = proxy.hawser().context("not a hawser")?;
    await_state(&mut reactor, hawser, addresses[late], "not-ready")?;
    let admit_late = |reactor: &mut Reactor| {
        reactor.backend.ports[late].healthy = true;
        await_state(reactor, hawser, addresses[late], "ready")
    };

    let mut clients = generator(&proxy);
    if bystanders > 0 {
        clients.open(&mut reactor, Habit::Idle, bystanders)?;
        admit_late(&mut reactor)?;
    }
    let mut telltale = TcpStream::connect(proxy.address)?;
    clients.open(&mut reactor, Habit::Idle, victims)?;
    if bystanders == 0 {
        admit_late(&mut reactor)?;
    }
    let placed = reactor.backend.ports[DOOMED].clients;
    ensure!(placed == victims, "{placed} connections went to the backend meant for {victims}");

    let endings = clients.await_endings(&mut reactor, victims, |reactor| {
        reactor.backend.ports[DOOMED].healthy = false;
        // The backend resets a connection that talks nonsense, and hawser then probes at once
        // instead of within 5 s.
        Ok(telltale.write_all(&[0])?)
    })?;
    let find = || hawser.wait_for_event("the eviction", PATIENCE, |event| event.is("evicted"));
    let event = reactor.serve_while(find)?;
    ensure!(endings.iter().all(|ending| ending.was_reset), "a client saw FIN, not RST");
    let spared = reactor.backend.ports[SURVIVOR].clients;
    ensure!(spared == bystanders, "only {spared} of {bystanders} other connections are left");
    Ok(Eviction { decided_at: humantime::parse_rfc3339(event.text("timestamp"))?, endings })
}

fn await_state(
    reactor: &mut Reactor,
    hawser: &Hawser,
    backend: SocketAddr,
    state: &str,
) -> anyhow::Result<()> {
    const LIMIT: Duration = Duration::from_secs(60);
    reactor
        .serve_until(&format!("{backend} to be {state}"), LIMIT, |_| hawser.state(backend) == state)
}
