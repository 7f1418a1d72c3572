//! The new process's side.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;

use hawser_health::{Address, AdminState, HealthSnapshot};

use super::wire::{self, Connection, Frame, Message, Wire, unexpected};
use crate::daemon::listeners::Listener;
use crate::daemon::ports::Port;
use crate::daemon::sharing::Lock;
use crate::daemon::switchboard::Switchboard;
use crate::failure::Failure;
use hawser_dataplane::{MigratedBackend, MigratedConnection, MigratedHalf};

/// What the old process had, short of its connections.
#[derive(Default)]
pub(in crate::daemon) struct Heritage {
    pub(in crate::daemon) ports: Vec<Port>,
    pub(in crate::daemon) doors: BTreeMap<String, OwnedFd>,
    pub(in crate::daemon) services:
        BTreeMap<String, (BTreeMap<Address, AdminState>, HealthSnapshot)>,
}

pub(in crate::daemon) struct Predecessor(Wire);

/// Lets the old process tell the operator why this one could not start.
pub(crate) fn report_failure(failure: &Failure) {
    if let Some(Ok(wire)) = wire() {
        let _ = wire.say(&Message::Failed { reason: failure.to_string() });
    }
}

fn wire() -> Option<io::Result<Wire>> {
    std::env::var_os(wire::VARIABLE)?;
    Some(io::stdin().as_fd().try_clone_to_owned().map(|fd| Wire(fd.into())))
}

impl Predecessor {
    /// Nothing unless this process was started by an upgrade.
    pub(in crate::daemon) fn greet() -> io::Result<Option<(Self, Heritage)>> {
        let Some(wire) = wire().transpose()? else { return Ok(None) };
        let version = env!("CARGO_PKG_VERSION").to_owned();
        wire.say(&Message::Hello { handover: wire::version(), version, pid: std::process::id() })?;
        let mut heritage = Heritage::default();
        loop {
            let Frame { message, mut fds, .. } = wire.receive()?;
            match message {
                Message::Port { service, requested, shared, has_lock } => {
                    let mut fds = fds.into_iter();
                    let lock = shared
                        .then(|| Rc::new(Lock::inherited(has_lock.then(|| fds.next()).flatten())));
                    let listeners = fds.map(Listener::new).collect::<io::Result<_>>()?;
                    heritage.ports.push(Port { service, requested, lock, listeners });
                }
                Message::Door { place } => heritage.doors.extend(fds.pop().map(|fd| (place, fd))),
                Message::Words { service, words } => {
                    heritage.services.entry(service).or_default().0 = words
                }
                Message::Memento { service, memento } => {
                    heritage.services.entry(service).or_default().1 = memento
                }
                Message::Offered { connections } => {
                    make_room(&wire, connections);
                    return Ok(Some((Self(wire), heritage)));
                }
                _ => return Err(unexpected()),
            }
        }
    }

    /// When this returns, the connections and the listeners are ours alone.
    pub(in crate::daemon) fn take_connections(
        self,
        board: &Switchboard,
    ) -> io::Result<Vec<MigratedConnection>> {
        let Self(wire) = self;
        let mut all = Vec::new();
        wire.say(&Message::Prepared)?;
        loop {
            let Frame { message, fds, bytes } = wire.receive()?;
            let (mut fds, mut bytes) = (fds.into_iter(), &bytes[..]);
            match message {
                Message::Connections { connections } => {
                    for connection in connections {
                        all.push(
                            unpack(connection, &mut fds, &mut bytes, board)
                                .ok_or_else(unexpected)?,
                        );
                    }
                }
                Message::Sent => break,
                _ => return Err(unexpected()),
            }
        }
        // Even if it no longer listens, it may have left a word.
        let _ = wire.say(&Message::Received);
        match wire.expect(&Message::Yours) {
            // To carry on it would have killed us or said so. So it is dead, and we have everything.
            Err(error)
                if !matches!(
                    error.kind(),
                    ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset
                ) =>
            {
                Err(error)
            }
            _ => Ok(all),
        }
    }
}

fn unpack(
    connection: Connection,
    fds: &mut impl Iterator<Item = OwnedFd>,
    bytes: &mut &[u8],
    board: &Switchboard,
) -> Option<MigratedConnection> {
    let client = fds.next()?;
    let backend = match connection.backend {
        Some(address) => {
            let mut half = |(unsent, ended): (usize, bool)| {
                Some(MigratedHalf { unsent: bytes.split_off(..unsent)?.to_vec(), ended })
            };
            Some(MigratedBackend {
                address,
                socket: fds.next()?,
                halves: [half(connection.halves[0])?, half(connection.halves[1])?],
            })
        }
        None => None,
    };
    let service = board.heir(&connection.service, connection.backend).unwrap_or(u32::MAX);
    Some(MigratedConnection { service, client, backend })
}

/// Each doubling of a threaded process's descriptor table takes the kernel many milliseconds, so
/// it is grown now, while no connection is waiting.
fn make_room(wire: &Wire, connections: u32) {
    let highest = (connections as i32).saturating_mul(2).saturating_add(512);
    let _ = rustix::io::fcntl_dupfd_cloexec(&wire.0, highest);
}
