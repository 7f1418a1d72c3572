//! The bytes that a server sends without being asked, such as the events of a watch.

use crate::model::condition::{Etcd, Process};
use crate::model::event::Event;
use crate::model::flow::{FlowId, Packet, Reply};
use crate::setup::Stream;
use crate::sim::Sim;

impl Sim {
    /// Schedules the next bytes of a client's stream, if clients have one.
    pub(crate) fn continue_stream(&mut self, flow: FlowId) {
        let (Stream::Watch(gap) | Stream::Acknowledgements(gap)) = self.setup.clients.stream else {
            return;
        };
        let gap = gap.mul_f64(0.5 + self.random.f64());
        self.events.schedule(self.now + gap, Event::StreamDue(flow));
    }

    pub(crate) fn on_stream_due(&mut self, id: FlowId) {
        let Some(&mut flow) = self.flow(id) else { return };
        let parts = self.servers[flow.server].parts;
        let needs_etcd = matches!(self.setup.clients.stream, Stream::Watch(_));
        let has_bytes =
            parts.process != Process::Frozen && (parts.etcd == Etcd::Working || !needs_etcd);
        if has_bytes && !self.is_cut(&flow) {
            self.send(id, Packet::ToNode(Reply::Streamed), 0);
        }
        self.continue_stream(id);
    }
}
