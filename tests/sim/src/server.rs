//! An apiserver: one queue for all its work, in which a ping waits behind handshakes and requests.
//!
//! It sheds no load, and it finishes work for connections that have closed.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::agenda::Event;
use crate::network::{FlowId, Packet, Reply, Request};
use crate::{Sim, seconds};

// Server CPU, as measured on kube-apiserver 1.34.
const PING_COST: Duration = Duration::from_micros(50);
const READYZ_COST: Duration = Duration::from_micros(750);
const READ_THROUGH_COST: Duration = Duration::from_micros(1_100);
const HANDSHAKE_COST: Duration = Duration::from_micros(2_750);
const READYZ_MISSES_ETCD_FOR: Duration = seconds(4);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    Healthy,
    /// Its sockets are reset, and its host refuses new ones.
    Crashed,
    PoweredOff,
    /// Unreachable, but it keeps its connections.
    Partitioned,
    /// Its kernel still accepts and acknowledges.
    Frozen,
    /// Whatever needs etcd hangs.
    LostEtcd,
    /// Requests hung on a lost etcd fill every seat, so readiness probes get 429.
    Swamped,
    /// It listens, and fails `/readyz` and every request.
    Starting,
    /// It says `[-]shutdown` and serves on.
    ShuttingDown,
    /// It has closed its listener, and serves the connections that it has.
    NotListening,
    /// It serves clients, and gives readiness probes this status.
    Answering(u16),
    /// It serves clients, and answers probes this late.
    SlowProbes(Duration),
    /// It answers everything but heartbeats.
    DeafToPings,
}

pub(crate) struct Server {
    pub(crate) condition: Condition,
    since: Instant,
    /// Goes up when the process dies.
    pub(crate) life: u32,
    queue: VecDeque<(FlowId, Request)>,
    is_working: bool,
    hung: Vec<(FlowId, Request)>,
    /// CPU time used so far.
    pub(crate) work_done: Duration,
    pub(crate) handshakes: u64,
}

impl Server {
    pub(crate) fn new(now: Instant) -> Self {
        Self {
            condition: Condition::Healthy,
            since: now,
            life: 0,
            queue: VecDeque::new(),
            is_working: false,
            hung: Vec::new(),
            work_done: Duration::ZERO,
            handshakes: 0,
        }
    }

    /// Nothing if the request hangs.
    fn answer(&self, now: Instant, request: Request) -> Option<Reply> {
        use Condition::{Answering, LostEtcd, ShuttingDown, Starting, Swamped};
        use Request::{Handshake, Ping, ReadThrough, Readyz};
        Some(match (self.condition, request) {
            (Condition::DeafToPings, Ping) => return None,
            (_, Handshake | Ping) => Reply::Done,
            (Answering(status), Readyz | ReadThrough) => Reply::Status(status),
            (Swamped, Readyz | ReadThrough) => Reply::Status(429),
            (LostEtcd, Readyz) if now < self.since + READYZ_MISSES_ETCD_FOR => Reply::Done,
            (LostEtcd, Readyz) | (Starting, _) => Reply::Status(500),
            (LostEtcd | Swamped, _) => return None,
            (ShuttingDown, Readyz) => Reply::ShuttingDown,
            _ => Reply::Done,
        })
    }
}

impl Sim {
    pub fn set(&mut self, index: usize, condition: Condition) {
        self.tell(format_args!("server {index} is {condition:?}"));
        let server = &mut self.servers[index];
        if server.condition == condition {
            return;
        }
        (server.condition, server.since) = (condition, self.now);
        if matches!(condition, Condition::Crashed | Condition::PoweredOff) {
            let life = server.life;
            (server.life, server.is_working) = (life + 1, false);
            server.queue.clear();
            server.hung.clear();
            // From a host that is off, this gets through only once it is back.
            let flows = self.flows.iter().map(|(_, flow)| flow);
            let orphans = flows.filter(|flow| flow.server == index && flow.life == Some(life));
            for flow in orphans.map(|flow| flow.id).collect::<Vec<_>>() {
                self.send(flow, Packet::Down(Reply::Reset), 0);
            }
        } else if !matches!(condition, Condition::LostEtcd | Condition::Swamped) {
            server.queue.extend(server.hung.drain(..));
        }
        self.start_keepalive_timers();
        self.work(index);
    }

    pub(crate) fn on_request(&mut self, id: FlowId, request: Request) {
        let Some(&mut flow) = self.flow(id) else { return };
        let server = &mut self.servers[flow.server];
        let life = server.life;
        let reply = match (request, server.condition) {
            (_, Condition::PoweredOff) => return self.send(id, Packet::Up(request), 0),
            (Request::Connect, Condition::Crashed | Condition::NotListening) => Reply::Reset,
            (Request::Connect, _) => {
                self.flow(id).expect("it was just found").life = Some(life);
                Reply::Done
            }
            _ if flow.life != Some(life) => Reply::Reset,
            _ => {
                server.queue.push_back((id, request));
                return self.work(flow.server);
            }
        };
        self.send(id, Packet::Down(reply), 0);
    }

    pub(crate) fn on_served(&mut self, index: usize, life: u32) {
        let server = &mut self.servers[index];
        if server.life != life {
            return;
        }
        server.is_working = false;
        if server.condition == Condition::Frozen {
            return;
        }
        let (flow, request) = server.queue.pop_front().expect("it was working on this");
        let delay = match (server.condition, request) {
            (Condition::SlowProbes(by), Request::Ping | Request::ReadThrough) => by,
            _ => Duration::ZERO,
        };
        match server.answer(self.now, request).map(Packet::Down) {
            Some(packet) if delay.is_zero() => self.send(flow, packet, 0),
            Some(packet) => {
                self.agenda.book(self.now + delay, Event::Send { flow, packet, tries: 0 });
            }
            None => server.hung.push((flow, request)),
        }
        self.work(index);
    }

    fn work(&mut self, index: usize) {
        let server = &mut self.servers[index];
        let Some(&(_, request)) = server.queue.front() else { return };
        if server.is_working || server.condition == Condition::Frozen {
            return;
        }
        let cost = match request {
            Request::Connect => unreachable!("the kernel accepts connections"),
            Request::Handshake => HANDSHAKE_COST,
            Request::Ping => PING_COST,
            Request::Readyz => READYZ_COST,
            Request::ReadThrough => READ_THROUGH_COST,
            Request::Resync => self.setup.clients.resync_cost,
            Request::Work => self.setup.clients.request_cost,
        };
        server.is_working = true;
        server.work_done += cost;
        server.handshakes += u64::from(request == Request::Handshake);
        let done = Event::Served { server: index, life: server.life };
        self.agenda.book(self.now + cost.div_f64(self.setup.cores), done);
    }
}
