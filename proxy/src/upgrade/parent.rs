//! The old process's side of an upgrade, including the rollback.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::Arc;
use std::time::{Duration, Instant};

use hawser_dataplane::MigratedConnection;
use hawser_net::text::{self, printable};
use tokio::task::spawn_blocking;

use super::channel::Channel;
use super::error::{ChannelError, UpgradeError};
use super::protocol::{self, CONNECTIONS_PER_MESSAGE, Connection, Message};
use crate::service::{ServiceDirectory, ServiceRegistry};

/// This limits each wait while the child starts. The parent goes on serving meanwhile.
const START_TIMEOUT: Duration = Duration::from_secs(10);
/// This limits each wait while connections are paused.
const TRANSFER_TIMEOUT: Duration = Duration::from_secs(2);

/// The result of an upgrade that succeeded.
pub(crate) struct Handover {
    pub(crate) pid: u32,
    pub(crate) version: String,
    /// This is `None` if the child has another protocol version, so the connections stay here.
    pub(crate) migration: Option<Migration>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Migration {
    pub(crate) connections: usize,
    pub(crate) paused_for: Duration,
}

/// A message, with copies of the descriptors that it carries.
struct Outgoing {
    message: Message,
    fds: Vec<OwnedFd>,
}

/// The path by which this process was started. Unlike the path of the running file, that leads
/// to the new binary after the file has been replaced or a symbolic link has been moved.
pub(crate) fn own_binary() -> Option<PathBuf> {
    let running = std::env::current_exe().ok();
    let invoked_as = PathBuf::from(std::env::args_os().next().unwrap_or_default());
    let found = if invoked_as.components().count() > 1 {
        Some(invoked_as).filter(|path| path.exists())
    } else {
        running.as_deref().and_then(|running| find_in_search_path(&invoked_as, running))
    };
    found.and_then(|path| std::path::absolute(path).ok()).or(running)
}

/// Finds the entry of `PATH` under which `name` leads to the running file.
fn find_in_search_path(name: &Path, running: &Path) -> Option<PathBuf> {
    let search_path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&search_path)
        .map(|directory| directory.join(name))
        .find(|path| path.canonicalize().is_ok_and(|file| file == running))
}

/// Starts `binary` and hands everything over to it. After an error the child is dead, and this
/// process serves as it did before.
pub(crate) async fn hand_over(
    binary: &Path,
    services: &ServiceRegistry,
    admin_sockets: &[(String, BorrowedFd<'_>)],
) -> Result<Handover, UpgradeError> {
    if std::process::id() == 1 {
        return Err(UpgradeError::ProcessOne);
    }
    let binary = binary.to_owned();
    let (channel, mut child) = match spawn_child(&binary) {
        Ok(spawned) => spawned,
        Err(source) => return Err(UpgradeError::Spawn { binary, source }),
    };
    let source = match run_protocol(Arc::new(channel), &mut child, services, admin_sockets).await {
        Ok(handover) => return Ok(handover),
        Err(error) => error,
    };
    let exit_status = kill(&mut child);
    Err(match source.io_kind() {
        Some(ErrorKind::WouldBlock | ErrorKind::TimedOut) => UpgradeError::ChildTimedOut { binary },
        Some(ErrorKind::UnexpectedEof | ErrorKind::BrokenPipe | ErrorKind::ConnectionReset) => {
            UpgradeError::ChildEnded { binary, exit_status }
        }
        _ => UpgradeError::ChildFailed { binary, source },
    })
}

fn spawn_child(binary: &Path) -> io::Result<(Channel, Child)> {
    let (ours, theirs) = UnixStream::pair()?;
    let channel = Channel::new(ours);
    channel.set_timeout(START_TIMEOUT)?;
    let child = Command::new(binary)
        .args(std::env::args_os().skip(1))
        .env(protocol::CHILD_VARIABLE, "1")
        // With our process ID in this variable, the child would not feed systemd's watchdog.
        .env_remove("WATCHDOG_PID")
        .stdin(OwnedFd::from(theirs))
        .spawn()?;
    Ok((channel, child))
}

/// Waits until the child is gone, and returns how it ended.
fn kill(child: &mut Child) -> String {
    let _ = child.kill();
    match child.wait() {
        Ok(status) => status.to_string(),
        Err(error) => text::plain(&error),
    }
}

async fn run_protocol(
    channel: Arc<Channel>,
    child: &mut Child,
    services: &ServiceRegistry,
    admin_sockets: &[(String, BorrowedFd<'_>)],
) -> Result<Handover, ChannelError> {
    let hello = on_blocking_thread(&channel, Channel::receive).await?;
    let Message::Hello { handover, version, pid } = hello.message else {
        return Err(ChannelError::UnexpectedMessage);
    };
    let is_same_version = handover == protocol::version();
    let state = state_messages(services, admin_sockets, is_same_version).await?;
    on_blocking_thread(&channel, move |channel| {
        for Outgoing { message, fds } in &state {
            let fds: Vec<_> = fds.iter().map(AsFd::as_fd).collect();
            channel.send_with(message, &fds, &[])?;
        }
        channel.expect(&Message::Prepared)
    })
    .await?;

    // There is no `await` from here on, so no other task can change the services meanwhile.
    channel.set_timeout(TRANSFER_TIMEOUT)?;
    let paused_at = Instant::now();
    let connections = if is_same_version { services.pause() } else { Vec::new() };
    if let Err(error) = transfer_and_commit(&channel, &services.directory(), &connections) {
        roll_back(&channel, child, services, connections);
        return Err(channel.unread_failure().unwrap_or(error));
    }
    services.stop_accepting();

    let migration = Migration { connections: connections.len(), paused_for: paused_at.elapsed() };
    let migration = is_same_version.then_some(migration);
    Ok(Handover { pid, version: printable(&version), migration })
}

/// Takes the paused connections back, after the child has failed or has stopped answering.
fn roll_back(
    channel: &Channel,
    child: &mut Child,
    services: &ServiceRegistry,
    connections: Vec<MigratedConnection>,
) {
    // The child has copies of the sockets, so it must be gone before we use them again.
    kill(child);
    // The child may have been a wrapper script, and the real hawser may still run below it. That
    // one must not conclude from our silence that we died and left it the connections.
    channel.send_failure_now("the old process called it off");
    services.resume(connections);
}

/// The channel blocks, and the health thread must go on probing while the child starts.
async fn on_blocking_thread<T: Send + 'static>(
    channel: &Arc<Channel>,
    exchange: impl FnOnce(&Channel) -> Result<T, ChannelError> + Send + 'static,
) -> Result<T, ChannelError> {
    let channel = Arc::clone(channel);
    spawn_blocking(move || exchange(&channel)).await.map_err(io::Error::from)?
}

/// Everything that the child needs in order to start, which is all but the connections.
async fn state_messages(
    services: &ServiceRegistry,
    admin_sockets: &[(String, BorrowedFd<'_>)],
    is_same_version: bool,
) -> io::Result<Vec<Outgoing>> {
    let mut messages = Vec::new();
    for port in services.ports() {
        let mut fds = Vec::new();
        let lock = port.lock.as_ref().and_then(|lock| lock.fd());
        if let Some(lock) = lock {
            fds.push(lock.try_clone_to_owned()?);
        }
        for listener in &port.listeners {
            fds.push(listener.fd.try_clone()?);
        }
        let message = Message::Port {
            service: port.service.clone(),
            requested: port.requested,
            shared: port.is_shared(),
            has_lock: lock.is_some(),
        };
        messages.push(Outgoing { message, fds });
    }
    for (key, fd) in admin_sockets {
        let message = Message::AdminSocket { key: key.clone() };
        messages.push(Outgoing { message, fds: vec![fd.try_clone_to_owned()?] });
    }

    let mut push = |message| messages.push(Outgoing { message, fds: Vec::new() });
    for service in services.directory().active() {
        if let Some(states) = service.monitor.admin_states().await {
            push(Message::AdminStates { service: service.name.clone(), states });
        }
        if is_same_version && let Some(snapshot) = service.monitor.snapshot().await {
            push(Message::Health { service: service.name, snapshot });
        }
    }
    push(Message::StateSent { connections: services.connections() });
    Ok(messages)
}

fn transfer_and_commit(
    channel: &Channel,
    directory: &ServiceDirectory,
    connections: &[MigratedConnection],
) -> Result<(), ChannelError> {
    for batch in connections.chunks(CONNECTIONS_PER_MESSAGE) {
        send_connections(channel, directory, batch)?;
    }
    channel.send(&Message::ConnectionsSent)?;
    channel.expect(&Message::ConnectionsReceived)?;
    channel.send(&Message::Commit)
}

fn send_connections(
    channel: &Channel,
    directory: &ServiceDirectory,
    batch: &[MigratedConnection],
) -> Result<(), ChannelError> {
    let mut connections = Vec::new();
    let mut fds = Vec::new();
    let mut unsent = Vec::new();
    for migrated in batch {
        let service = directory.name_of(migrated.service).unwrap_or_default();
        let mut connection = Connection { service, backend: None, halves: [(0, false); 2] };
        fds.push(migrated.client.as_fd());
        if let Some(backend) = &migrated.backend {
            fds.push(backend.socket.as_fd());
            connection.backend = Some(backend.address);
            for (index, half) in backend.halves.iter().enumerate() {
                connection.halves[index] = (half.unsent.len(), half.ended);
                unsent.extend_from_slice(&half.unsent);
            }
        }
        connections.push(connection);
    }
    channel.send_with(&Message::Connections { connections }, &fds, &unsent)
}
