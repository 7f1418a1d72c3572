//! The new process's side of an upgrade.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;
use std::time::Instant;

use hawser_dataplane::{BackendTotals, MigratedBackend, MigratedConnection, MigratedHalf};

use super::channel::{Channel, Frame};
use super::clock;
use super::error::{ChannelError, TakeoverError};
use super::oom_score::RaisedOomScore;
use super::protocol::{self, Connection, Half, Message, ServiceTotals};
use crate::failure::Failure;
use crate::listener::{Listener, Port, PortLock};
use crate::log::Event;
use crate::service::{InheritedHealth, ServiceDirectory};

/// No service has this number. The workers relay such a connection to its end, with no monitor.
const NO_SERVICE: u32 = u32::MAX;
/// Room in the descriptor table for everything that is not a connection.
const OTHER_DESCRIPTORS: i32 = 512;

/// Everything that the parent passes on before its connections. It is empty at a normal start.
#[derive(Default)]
pub(crate) struct InheritedState {
    pub(crate) ports: Vec<Port>,
    pub(crate) admin_sockets: BTreeMap<String, OwnedFd>,
    /// The keys are the names of services.
    pub(crate) health: BTreeMap<String, InheritedHealth>,
    pub(crate) events: Vec<Event>,
}

/// The child's end of an upgrade that is under way.
pub(crate) struct Takeover(Channel);

/// If this process is the child of an upgrade, tells the parent why it cannot start, so that the
/// parent can tell the operator.
pub(crate) fn report_failure(failure: &Failure) {
    if let Ok(Some(channel)) = channel_to_parent() {
        let _ = channel.send(&Message::Failed { reason: failure.to_string() });
    }
}

fn channel_to_parent() -> io::Result<Option<Channel>> {
    if std::env::var_os(protocol::CHILD_VARIABLE).is_none() {
        return Ok(None);
    }
    let socket = io::stdin().as_fd().try_clone_to_owned()?;
    Ok(Some(Channel::to_parent(socket.into())))
}

impl Takeover {
    /// Returns `None` unless this process was started by an upgrade.
    pub(crate) fn begin() -> Result<Option<Self>, TakeoverError> {
        let Some(channel) = channel_to_parent().map_err(ChannelError::Io)? else { return Ok(None) };
        channel.send(&Message::Hello {
            handover: protocol::version(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            pid: std::process::id(),
        })?;
        Ok(Some(Self(channel)))
    }

    /// The parent goes on serving, so this process must not use the listeners yet.
    pub(crate) fn receive_state(&self) -> Result<InheritedState, TakeoverError> {
        let mut state = InheritedState::default();
        loop {
            let Frame { message, mut fds, .. } = self.0.receive()?;
            match message {
                Message::Port { service, requested, shared, has_lock } => {
                    let mut fds = fds.into_iter();
                    let mut lock = None;
                    if shared {
                        let socket = if has_lock { fds.next() } else { None };
                        lock = Some(Rc::new(PortLock::inherited(socket)));
                    }
                    let listeners: io::Result<_> = fds.map(Listener::from_fd).collect();
                    let listeners = listeners.map_err(ChannelError::Io)?;
                    state.ports.push(Port::new(service, requested, lock, listeners));
                }
                Message::AdminSocket { key } => {
                    if let Some(fd) = fds.pop() {
                        state.admin_sockets.insert(key, fd);
                    }
                }
                Message::AdminStates { service, states, timed } => {
                    let health = state.health.entry(service).or_default();
                    health.admin_states = states;
                    health.timed_orders = timed;
                }
                Message::Health { service, snapshot, distances } => {
                    let health = state.health.entry(service).or_default();
                    health.snapshot = snapshot;
                    health.distances = distances;
                }
                Message::StateSent { connections, events } => {
                    state.events = events;
                    self.grow_descriptor_table(connections);
                    return Ok(state);
                }
                _ => return Err(ChannelError::UnexpectedMessage.into()),
            }
        }
    }

    /// Has the parent pause and send its connections. When this succeeds, the connections and the
    /// listeners belong to this process alone. It opens at most `max_pipes` pipes for their bytes.
    /// The parent's latest events are added to `events`.
    pub(crate) fn receive_connections(
        self,
        directory: &ServiceDirectory,
        max_pipes: usize,
        events: &mut Vec<Event>,
    ) -> Result<Vec<MigratedConnection>, TakeoverError> {
        let mut pipes_left = max_pipes;
        let oom_score = RaisedOomScore::raise();
        self.0.send(&Message::Prepared)?;
        let mut migrated = Vec::new();
        loop {
            let Frame { message, fds, bytes } = self.0.receive()?;
            let connections = match message {
                Message::Connections { connections } => connections,
                Message::ConnectionsSent { totals, events: latest } => {
                    events.extend(latest);
                    inherit_totals(totals, directory);
                    break;
                }
                _ => return Err(ChannelError::UnexpectedMessage.into()),
            };
            let mut fds = fds.into_iter();
            let mut unsent = &bytes[..];
            for connection in connections {
                migrated.push(unpack(
                    connection,
                    &mut fds,
                    &mut unsent,
                    &mut pipes_left,
                    directory,
                )?);
            }
        }
        if let Some(oom_score) = oom_score {
            oom_score.restore().map_err(ChannelError::Io)?;
        }
        self.wait_for_commit()?;
        Ok(migrated)
    }

    fn wait_for_commit(&self) -> Result<(), ChannelError> {
        // This fails if the parent has closed the channel. It may have sent `Failed` before that,
        // so the answer is read in any case.
        let _ = self.0.send(&Message::ConnectionsReceived);
        let Err(error) = self.0.expect(&Message::Commit) else { return Ok(()) };
        match error.io_kind() {
            // A parent that rolls back kills us or sends `Failed`. So one that only hangs up has
            // died, and we have everything that is needed to serve in its place.
            Some(ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset) => Ok(()),
            _ => Err(error),
        }
    }

    /// In a process with threads, each doubling of the descriptor table takes the kernel many
    /// milliseconds. So the table is grown now, while no connection is paused.
    fn grow_descriptor_table(&self, connections: u32) {
        let highest = (connections as i32).saturating_mul(2).saturating_add(OTHER_DESCRIPTORS);
        let _ = rustix::io::fcntl_dupfd_cloexec(&self.0, highest);
    }
}

fn inherit_totals(totals: Vec<ServiceTotals>, directory: &ServiceDirectory) {
    for ServiceTotals { service, backends } in totals {
        for (address, connections, bytes) in backends {
            directory.inherit_totals(&service, address, BackendTotals { connections, bytes });
        }
    }
}

/// Takes one connection's sockets from `fds` and its bytes from `unsent`. It fails if the frame
/// has too few of either.
fn unpack(
    connection: Connection,
    fds: &mut impl Iterator<Item = OwnedFd>,
    unsent: &mut &[u8],
    pipes_left: &mut usize,
    directory: &ServiceDirectory,
) -> Result<MigratedConnection, ChannelError> {
    let service =
        directory.id_for_connection(&connection.service, connection.backend).unwrap_or(NO_SERVICE);
    let client = fds.next().ok_or(ChannelError::UnexpectedMessage)?;
    let Some(address) = connection.backend else {
        return Ok(MigratedConnection { service, client, backend: None });
    };
    let socket = fds.next().ok_or(ChannelError::UnexpectedMessage)?;
    let [from_client, from_backend] = connection.halves;
    let halves = [
        unpack_half(from_client, unsent, pipes_left)?,
        unpack_half(from_backend, unsent, pipes_left)?,
    ];
    let accepted_at = connection.accepted_micros.map_or_else(Instant::now, clock::from_micros);
    let backend = MigratedBackend { address, socket, halves, accepted_at, bytes: connection.bytes };
    Ok(MigratedConnection { service, client, backend: Some(backend) })
}

fn unpack_half(
    (length, ended): Half,
    unsent: &mut &[u8],
    pipes_left: &mut usize,
) -> Result<MigratedHalf, ChannelError> {
    let bytes = unsent.split_off(..length).ok_or(ChannelError::UnexpectedMessage)?;
    Ok(MigratedHalf::new(bytes, ended, pipes_left)?)
}
