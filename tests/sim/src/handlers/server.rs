//! An apiserver's work. It has one queue, in which a ping waits behind handshakes and requests.
//!
//! It sheds no load, and it finishes work for connections that have closed.

use std::time::Duration;

use crate::model::condition::{Etcd, Parts, Path, Process};
use crate::model::event::Event;
use crate::model::flow::{FlowId, Packet, Reply, Request};
use crate::sim::Sim;

// Server CPU, as measured on kube-apiserver 1.34.
const PING_COST: Duration = Duration::from_micros(50);
const READYZ_COST: Duration = Duration::from_micros(750);
const READ_THROUGH_COST: Duration = Duration::from_micros(1_100);
const HANDSHAKE_COST: Duration = Duration::from_micros(2_750);

impl Sim {
    pub(crate) fn change_parts(&mut self, index: usize, parts: Parts) {
        let server = &mut self.servers[index];
        if server.parts.etcd != parts.etcd {
            server.etcd_changed_at = self.now;
        }
        server.parts = parts;
        if parts.process == Process::Gone {
            let generation = server.generation;
            server.generation += 1;
            server.is_working = false;
            server.queue.clear();
            server.hung.clear();
            // The resets from a host that is powered off arrive only once it is back.
            let flows = self.flows.iter().map(|(_, flow)| flow);
            let orphans =
                flows.filter(|flow| flow.server == index && flow.generation == Some(generation));
            for flow in orphans.map(|flow| flow.id).collect::<Vec<_>>() {
                self.send(flow, Packet::ToNode(Reply::Reset), 0);
            }
        } else if parts.etcd == Etcd::Working {
            server.queue.extend(server.hung.drain(..));
        }
        self.start_keepalive_timers();
        self.start_next_request(index);
    }

    pub(crate) fn on_request(&mut self, id: FlowId, request: Request) {
        let Some(&mut flow) = self.flow(id) else { return };
        let server = &mut self.servers[flow.server];
        let generation = server.generation;
        let parts = server.parts;
        let reply = match request {
            _ if parts.process == Process::Gone && parts.path == Path::Dropping => {
                return self.send(id, Packet::ToServer(request), 0);
            }
            Request::Connect if parts.refuses_connections() => Reply::Reset,
            Request::Connect => {
                self.flow(id).expect("it was just found").generation = Some(generation);
                Reply::Done
            }
            _ if flow.generation != Some(generation) => Reply::Reset,
            _ => {
                server.queue.push_back((id, request));
                return self.start_next_request(flow.server);
            }
        };
        self.send(id, Packet::ToNode(reply), 0);
    }

    pub(crate) fn on_served(&mut self, index: usize, generation: u32) {
        let server = &mut self.servers[index];
        if server.generation != generation {
            return;
        }
        server.is_working = false;
        if server.parts.process == Process::Frozen {
            return;
        }
        let (flow, request) = server.queue.pop_front().expect("it was working on this");
        let delay = server.delay(request);
        match server.answer(self.now, request).map(Packet::ToNode) {
            Some(packet) if delay.is_zero() => self.send(flow, packet, 0),
            Some(packet) => {
                self.events.schedule(self.now + delay, Event::Send { flow, packet, tries: 0 });
            }
            None => server.hung.push((flow, request)),
        }
        self.start_next_request(index);
    }

    fn start_next_request(&mut self, index: usize) {
        let server = &mut self.servers[index];
        let Some(&(_, request)) = server.queue.front() else { return };
        if server.is_working || server.parts.process == Process::Frozen {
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
        if request == Request::Handshake {
            server.handshakes += 1;
        }
        let done = Event::Served { server: index, generation: server.generation };
        self.events.schedule(self.now + cost.div_f64(self.setup.cores), done);
    }
}
