//! Sends the paused connections to the child, in frames of a bounded size.

use std::os::fd::AsFd;

use hawser_dataplane::{BackendTotals, MigratedConnection};

use super::channel::Channel;
use super::clock;
use super::error::ChannelError;
use super::protocol::{CONNECTIONS_PER_MESSAGE, Connection, Message, ServiceTotals};
use crate::service::ServiceDirectory;

/// Each process holds one frame's unsent bytes on its heap. A frame has no more than this, unless
/// its only connection has.
const FRAME_BYTES_MAX: usize = 2 << 20;

/// The connections keep their sockets and their bytes, so the caller can resume them after an error.
pub(super) fn send_connections(
    channel: &Channel,
    directory: &ServiceDirectory,
    mut connections: &mut [MigratedConnection],
) -> Result<(), ChannelError> {
    let mut unsent = Vec::new();
    while !connections.is_empty() {
        // A child that keeps up never makes a send wait, which is where the channel checks this.
        channel.check_deadline()?;
        let count = frame_len(connections.iter().map(unsent_len));
        let (batch, rest) = connections.split_at_mut(count);
        unsent.clear();
        send_frame(channel, directory, batch, &mut unsent)?;
        connections = rest;
    }
    Ok(())
}

/// The workers must be paused, so that the totals include every byte that they have read.
pub(super) fn backend_totals(directory: &ServiceDirectory) -> Vec<ServiceTotals> {
    let mut services = Vec::new();
    for service in directory.active() {
        let mut backends = Vec::new();
        for (address, totals) in service.totals() {
            if totals != BackendTotals::default() {
                backends.push((address, totals.connections, totals.bytes));
            }
        }
        if !backends.is_empty() {
            services.push(ServiceTotals { service: service.name, backends });
        }
    }
    services
}

fn unsent_len(connection: &MigratedConnection) -> usize {
    let halves = connection.backend.iter().flat_map(|backend| &backend.halves);
    halves.map(|half| half.unsent_len()).sum()
}

/// Returns how many connections go in the next frame, given how many bytes each has unsent.
fn frame_len(unsent_lens: impl Iterator<Item = usize>) -> usize {
    let mut count = 0;
    let mut bytes = 0;
    for unsent_len in unsent_lens.take(CONNECTIONS_PER_MESSAGE) {
        bytes += unsent_len;
        if count > 0 && bytes > FRAME_BYTES_MAX {
            break;
        }
        count += 1;
    }
    count
}

fn send_frame(
    channel: &Channel,
    directory: &ServiceDirectory,
    batch: &mut [MigratedConnection],
    unsent: &mut Vec<u8>,
) -> Result<(), ChannelError> {
    let mut connections = Vec::new();
    let mut fds = Vec::new();
    for migrated in batch {
        let service = directory.name_of(migrated.service).unwrap_or_default();
        let mut connection = Connection {
            service,
            backend: None,
            halves: [(0, false); 2],
            accepted_micros: None,
            bytes: [0; 2],
        };
        fds.push(migrated.client.as_fd());
        if let Some(backend) = &mut migrated.backend {
            fds.push(backend.socket.as_fd());
            connection.backend = Some(backend.address);
            connection.accepted_micros = Some(clock::to_micros(backend.accepted_at));
            connection.bytes = backend.bytes;
            for (index, half) in backend.halves.iter_mut().enumerate() {
                connection.halves[index] = (half.unsent_len(), half.ended);
                half.copy_unsent_to(unsent)?;
            }
        }
        connections.push(connection);
    }
    channel.send_with(&Message::Connections { connections }, &fds, unsent)
}

#[cfg(test)]
mod tests {
    use std::iter::repeat;

    use super::*;

    #[test]
    fn a_frame_is_bounded_in_connections_and_in_bytes_but_is_never_empty() {
        assert_eq!(frame_len(repeat(0)), CONNECTIONS_PER_MESSAGE);
        assert_eq!(frame_len(repeat(FRAME_BYTES_MAX / 4)), 4);
        assert_eq!(frame_len(repeat(FRAME_BYTES_MAX + 1)), 1);
    }
}
