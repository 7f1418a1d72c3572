//! Connections in each of the states that are hard to hand over.
//!
//! The hand-over fixtures record exactly these, so the set must not change.

use std::net::SocketAddr;

use hawser_e2e::{End, Ending, Link};

pub(crate) struct AwkwardConnections {
    idle: Link,
    /// The proxy holds unsent bytes in both directions.
    stalled: Link,
    client_ended: Link,
    /// The server has closed its half, and the proxy holds unsent bytes of the client's.
    server_ended: Link,
    /// The server's FIN waits behind bytes that the client has not read.
    stalled_and_ended: Link,
}

impl AwkwardConnections {
    pub(crate) const COUNT: u64 = 5;

    pub(crate) fn open(proxy: SocketAddr) -> Self {
        let [idle, mut stalled, mut client_ended, mut server_ended, mut stalled_and_ended] =
            [(); 5].map(|()| Link::open(proxy));
        stalled.client.send_until_stalled();
        stalled.server.send_until_stalled();
        client_ended.client.half_close();
        assert_eq!(client_ended.server.read_to_end(), Ending::Fin);
        server_ended.server.half_close();
        assert_eq!(server_ended.client.read_to_end(), Ending::Fin);
        server_ended.client.send_until_stalled();
        stalled_and_ended.server.send_until_stalled();
        stalled_and_ended.server.half_close();
        Self { idle, stalled, client_ended, server_ended, stalled_and_ended }
    }

    /// Finishes every conversation, and checks every byte of it.
    pub(crate) fn assert_intact(self) {
        for Link { mut client, mut server, .. } in [self.idle, self.stalled] {
            assert_flows_and_ends(&mut client, &mut server);
            assert_flows_and_ends(&mut server, &mut client);
        }
        let Link { mut client, mut server, .. } = self.client_ended;
        assert_flows_and_ends(&mut server, &mut client);
        for Link { mut client, mut server, .. } in [self.server_ended, self.stalled_and_ended] {
            assert_ends(&server, &mut client);
            assert_flows_and_ends(&mut client, &mut server);
        }
    }
}

/// Asserts that what `sender` has sent so far arrives, then more, and then its FIN.
#[track_caller]
pub(crate) fn assert_flows_and_ends(sender: &mut End, receiver: &mut End) {
    receiver.receive(sender.sent.position() - receiver.received.position());
    sender.transfer(receiver, 1 << 20);
    sender.half_close();
    assert_ends(sender, receiver);
}

/// Asserts that all that `sender` sent before it closed its half arrives, and then its FIN.
#[track_caller]
pub(crate) fn assert_ends(sender: &End, receiver: &mut End) {
    assert_eq!(receiver.read_to_end(), Ending::Fin);
    assert_eq!(receiver.received.position(), sender.sent.position());
}
