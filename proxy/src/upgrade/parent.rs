//! The old process's side of an upgrade, including the rollback.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::thread;
use std::time::{Duration, Instant};

use hawser_dataplane::MigratedConnection;
use hawser_net::text::{self, printable};
use tokio::sync::oneshot;

use super::channel::Channel;
use super::error::{ChannelError, UpgradeError};
use super::protocol::{self, Message};
use super::transfer::{backend_totals, send_connections};
use crate::log::EventReader;
use crate::service::ServiceRegistry;

/// This limits each of the two steps in which the child starts. The parent serves meanwhile.
const START_TIMEOUT: Duration = Duration::from_secs(10);
/// The pause ends within this time, whatever the child or a worker does.
const PAUSE_TIMEOUT: Duration = Duration::from_secs(4);
/// This is added for each connection, so that the largest processes can be upgraded too.
const PAUSE_TIMEOUT_PER_CONNECTION: Duration = Duration::from_micros(50);
/// The pause blocks the health thread, which must go on feeding the packaged unit's watchdog.
const PAUSE_TIMEOUT_MAX: Duration = Duration::from_secs(20);
/// The last part of the pause's time is kept for waiting until a killed child is gone.
const KILL_TIMEOUT: Duration = Duration::from_secs(1);
const KILL_CHECK_INTERVAL: Duration = Duration::from_millis(1);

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

/// A child that has done everything that can fail, and waits for the connections.
struct PreparedChild {
    channel: Channel,
    pid: u32,
    version: String,
    is_same_version: bool,
    events: EventReader,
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
    match start_child(channel, services, admin_sockets).await {
        Ok(prepared) => pause_and_commit(prepared, child, binary, services),
        Err(source) => {
            let exit_status = kill(&mut child, Instant::now() + KILL_TIMEOUT);
            reap(child);
            Err(blame_child(binary, source, exit_status))
        }
    }
}

fn blame_child(binary: PathBuf, source: ChannelError, exit_status: String) -> UpgradeError {
    match source.io_kind() {
        Some(ErrorKind::TimedOut) => UpgradeError::ChildTimedOut { binary },
        Some(ErrorKind::UnexpectedEof | ErrorKind::BrokenPipe | ErrorKind::ConnectionReset) => {
            UpgradeError::ChildEnded { binary, exit_status }
        }
        _ => UpgradeError::ChildFailed { binary, source },
    }
}

fn spawn_child(binary: &Path) -> io::Result<(Channel, Child)> {
    let (ours, theirs) = UnixStream::pair()?;
    let child = Command::new(binary)
        .args(std::env::args_os().skip(1))
        .env(protocol::CHILD_VARIABLE, "1")
        // With our process ID in this variable, the child would not feed systemd's watchdog.
        .env_remove("WATCHDOG_PID")
        .stdin(OwnedFd::from(theirs))
        .spawn()?;
    Ok((Channel::to_child(ours), child))
}

/// Waits until the child is gone or `deadline` has come, and returns how it ended. A child that is
/// still there is stuck in the kernel, and will never run its own code again.
fn kill(child: &mut Child, deadline: Instant) -> String {
    let _ = child.kill();
    loop {
        match child.try_wait() {
            Ok(Some(status)) => return status.to_string(),
            Ok(None) if Instant::now() < deadline => thread::sleep(KILL_CHECK_INTERVAL),
            Ok(None) => return "it was killed, and has yet to exit".to_owned(),
            Err(error) => return text::plain(&error),
        }
    }
}

/// Keeps a killed child that is slow to exit from staying a zombie.
fn reap(mut child: Child) {
    if matches!(child.try_wait(), Ok(None)) {
        let _ = thread::Builder::new().spawn(move || child.wait());
    }
}

/// Takes the child up to `Prepared`, while this process serves.
async fn start_child(
    channel: Channel,
    services: &ServiceRegistry,
    admin_sockets: &[(String, BorrowedFd<'_>)],
) -> Result<PreparedChild, ChannelError> {
    let (channel, hello) = on_own_thread(channel, Channel::receive).await?;
    let Message::Hello { handover, version, pid } = hello.message else {
        return Err(ChannelError::UnexpectedMessage);
    };
    let is_same_version = handover == protocol::version();
    let mut events = EventReader::default();
    let state = state_messages(services, admin_sockets, is_same_version, &mut events).await?;
    let (channel, ()) = on_own_thread(channel, move |channel| {
        for Outgoing { message, fds } in &state {
            let fds: Vec<_> = fds.iter().map(AsFd::as_fd).collect();
            channel.send_with(message, &fds, &[])?;
        }
        channel.expect(&Message::Prepared)
    })
    .await?;
    Ok(PreparedChild { channel, pid, version: printable(&version), is_same_version, events })
}

/// This is not `async`, so no other task can change the services meanwhile.
fn pause_and_commit(
    PreparedChild { mut channel, pid, version, is_same_version, mut events }: PreparedChild,
    mut child: Child,
    binary: PathBuf,
    services: &ServiceRegistry,
) -> Result<Handover, UpgradeError> {
    let paused_at = Instant::now();
    let pause_deadline = paused_at + pause_timeout(services.connections());
    let transfer_deadline = pause_deadline - KILL_TIMEOUT;
    channel.set_deadline(transfer_deadline);

    let paused = if is_same_version { services.pause(transfer_deadline) } else { Some(Vec::new()) };
    let Some(mut connections) = paused else {
        roll_back(&mut channel, &mut child, services, Vec::new(), pause_deadline);
        reap(child);
        return Err(UpgradeError::WorkerStuck);
    };
    if let Err(error) = transfer_and_commit(&channel, services, &mut connections, &mut events) {
        let exit_status =
            roll_back(&mut channel, &mut child, services, connections, pause_deadline);
        reap(child);
        return Err(blame_child(binary, channel.unread_failure().unwrap_or(error), exit_status));
    }
    services.stop_accepting();

    let migration = Migration { connections: connections.len(), paused_for: paused_at.elapsed() };
    Ok(Handover { pid, version, migration: is_same_version.then_some(migration) })
}

fn pause_timeout(connections: u32) -> Duration {
    PAUSE_TIMEOUT_MAX.min(PAUSE_TIMEOUT + PAUSE_TIMEOUT_PER_CONNECTION * connections)
}

fn transfer_and_commit(
    channel: &Channel,
    services: &ServiceRegistry,
    connections: &mut [MigratedConnection],
    events: &mut EventReader,
) -> Result<(), ChannelError> {
    send_connections(channel, &services.directory(), connections)?;
    let totals = backend_totals(&services.directory());
    channel.send(&Message::ConnectionsSent { totals, events: events.read() })?;
    channel.expect(&Message::ConnectionsReceived)?;
    channel.send(&Message::Commit)
}

/// Ends the pause by `deadline`, and returns how the child ended.
fn roll_back(
    channel: &mut Channel,
    child: &mut Child,
    services: &ServiceRegistry,
    connections: Vec<MigratedConnection>,
    deadline: Instant,
) -> String {
    // The child has copies of the sockets, and a socket that we close stays open until it is gone.
    let exit_status = kill(child, deadline.min(Instant::now() + KILL_TIMEOUT));
    // The child may have been a wrapper script, and the real hawser may still run below it. That
    // one must not conclude from our silence that we died and left it the connections.
    channel.send_failure_now("the old process called it off");
    services.resume(connections);
    exit_status
}

/// The channel blocks, and the health thread must go on probing while the child starts. tokio's
/// `spawn_blocking` would not do, because it panics if no thread can be started.
async fn on_own_thread<T: Send + 'static>(
    mut channel: Channel,
    exchange: impl FnOnce(&Channel) -> Result<T, ChannelError> + Send + 'static,
) -> Result<(Channel, T), ChannelError> {
    channel.set_deadline(Instant::now() + START_TIMEOUT);
    let (sender, receiver) = oneshot::channel();
    thread::Builder::new().name("upgrade".to_owned()).spawn(move || {
        let result = exchange(&channel);
        let _ = sender.send(result.map(|answer| (channel, answer)));
    })?;
    receiver.await.map_err(io::Error::other)?
}

/// Everything that the child needs in order to start, which is all but the connections.
async fn state_messages(
    services: &ServiceRegistry,
    admin_sockets: &[(String, BorrowedFd<'_>)],
    is_same_version: bool,
    events: &mut EventReader,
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
            let timed = service.orders.timed();
            push(Message::AdminStates { service: service.name.clone(), states, timed });
        }
        if is_same_version && let Some(snapshot) = service.monitor.snapshot().await {
            let distances = service.distances();
            push(Message::Health { service: service.name, snapshot, distances });
        }
    }
    push(Message::StateSent { connections: services.connections(), events: events.read() });
    Ok(messages)
}
