//! What the flow scanner does with one session, and remembers about it between scans.

use std::time::Instant;

use super::lost_flow::LostFlowCheck;
use crate::driver::{Driver, Leg};
use crate::relay::Relay;
use crate::socket;
use crate::sys::{self, TcpState};

#[derive(Default)]
pub(super) struct FlowState {
    has_received_since_scan: bool,
    /// Whether keepalive is on for each [`Leg`], or `None` if it has yet to be set. It is first set
    /// in a scan, which spares a short connection four system calls.
    keepalive: [Option<bool>; 2],
    lost_flow: LostFlowCheck,
}

impl FlowState {
    pub(super) fn on_backend_bytes(&mut self) {
        self.has_received_since_scan = true;
    }

    /// Adjusts the keepalive of both legs, and returns whether the flow to the backend is lost.
    pub(super) fn check(
        &mut self,
        relay: &Relay,
        reachable_since: Option<Instant>,
        driver: &impl Driver,
        now: Instant,
    ) -> bool {
        // While the client is being read, it keeps the setting that it inherited from its listener.
        if !relay.is_reading(Leg::Client) {
            self.update_keepalive(Leg::Client, relay, driver);
        }
        // Bytes from the backend prove that the flow works, which saves asking the kernel.
        let has_received = std::mem::take(&mut self.has_received_since_scan);
        if has_received && self.keepalive[Leg::Backend as usize].is_some() {
            return false;
        }
        let Some(state) = self.update_keepalive(Leg::Backend, relay, driver) else { return false };
        self.lost_flow.is_lost(now, state.acknowledgements, reachable_since)
    }

    /// Turns a leg's keepalive on or off, and returns its TCP state if the kernel gives it.
    ///
    /// Once a peer has closed its socket, its kernel soon forgets the connection and answers a
    /// keepalive with a RST. That is how the worker learns that the peer is gone. But the RST would
    /// discard what the peer sent and a slow reader has yet to receive, so keepalive is off until
    /// all of that has been delivered.
    fn update_keepalive(
        &mut self,
        leg: Leg,
        relay: &Relay,
        driver: &impl Driver,
    ) -> Option<TcpState> {
        let source = driver.fd(relay.socket(leg));
        let sink = driver.fd(relay.socket(leg.other()));
        let state = sys::tcp_state(source).ok()?;
        let is_delivering_last_bytes =
            state.peer_has_closed && (!relay.has_ended(leg) || sys::has_undelivered(sink));
        let wanted = !is_delivering_last_bytes;

        let current = &mut self.keepalive[leg as usize];
        if *current != Some(wanted) {
            let result = if wanted {
                socket::enable_keepalive(source)
            } else {
                socket::disable_keepalive(source)
            };
            *current = if result.is_ok() { Some(wanted) } else { None };
        }
        Some(state)
    }
}
