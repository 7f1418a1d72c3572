//! The old process's side.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::Arc;
use std::time::{Duration, Instant};

use hawser_health::text::{self, printable};
use tokio::task::spawn_blocking;

use super::wire::{self, CONNECTIONS_PER_MESSAGE, Connection, Frame, Message, Wire, unexpected};
use crate::daemon::Daemon;
use crate::daemon::switchboard::Switchboard;
use hawser_dataplane::{MigratedConnection, Mode};

/// While the new process starts, the old one serves.
const START_LIMIT: Duration = Duration::from_secs(10);
/// While connections are paused.
const STEP_LIMIT: Duration = Duration::from_secs(2);

pub(in crate::daemon) struct Succession {
    pub(in crate::daemon) pid: u32,
    pub(in crate::daemon) version: String,
    /// How many were carried and how long they were paused. Nothing if they stay here.
    pub(in crate::daemon) connections: Option<(usize, Duration)>,
}

/// The path that we were started by, so that a replaced file or a moved link is followed.
pub(in crate::daemon) fn own_binary() -> Option<PathBuf> {
    let running = std::env::current_exe().ok();
    let called = PathBuf::from(std::env::args_os().next().unwrap_or_default());
    let found = if called.components().count() > 1 {
        Some(called).filter(|path| path.exists())
    } else {
        std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default())
            .map(|directory| directory.join(&called))
            .find(|path| running.is_some() && path.canonicalize().ok() == running)
    };
    found.and_then(|path| std::path::absolute(path).ok()).or(running)
}

pub(in crate::daemon) async fn hand_over(
    daemon: &Daemon,
    binary: &Path,
) -> Result<Succession, String> {
    if std::process::id() == 1 {
        return Err("hawser is process 1, so its container would end with it; replace the container instead".to_owned());
    }
    let (wire, mut child) = spawn(binary)
        .map_err(|error| format!("cannot run {}: {}", binary.display(), text::plain(&error)))?;
    let error = match negotiate(daemon, Arc::new(wire), &mut child).await {
        Ok(succession) => return Ok(succession),
        Err(error) => error,
    };
    let ended = end(&mut child);
    let cause = match error.kind() {
        ErrorKind::WouldBlock | ErrorKind::TimedOut => "it did not answer in time".to_owned(),
        ErrorKind::UnexpectedEof | ErrorKind::BrokenPipe | ErrorKind::ConnectionReset => {
            format!("it ended ({ended})")
        }
        _ => printable(&text::plain(&error)),
    };
    Err(format!("{} did not take over: {cause}", binary.display()))
}

fn spawn(binary: &Path) -> io::Result<(Wire, Child)> {
    let (ours, theirs) = UnixStream::pair()?;
    let wire = Wire(ours);
    wire.set_limit(START_LIMIT)?;
    let mut command = Command::new(binary);
    // The watchdog is the main process's, which the successor is about to be.
    command.args(std::env::args_os().skip(1)).env(wire::VARIABLE, "1").env_remove("WATCHDOG_PID");
    Ok((wire, command.stdin(OwnedFd::from(theirs)).spawn()?))
}

fn end(child: &mut Child) -> String {
    let _ = child.kill();
    child.wait().map_or_else(|error| text::plain(&error), |status| status.to_string())
}

async fn negotiate(daemon: &Daemon, wire: Arc<Wire>, child: &mut Child) -> io::Result<Succession> {
    let Frame { message: Message::Hello { handover, version, pid }, .. } =
        aside(&wire, Wire::receive).await?
    else {
        return Err(unexpected());
    };
    let is_equal = handover == wire::version();
    let offer = offer(daemon, is_equal).await?;
    aside(&wire, move |wire| {
        for (message, fds) in &offer {
            wire.send(message, &fds.iter().map(AsFd::as_fd).collect::<Vec<_>>(), &[])?;
        }
        wire.expect(&Message::Prepared)
    })
    .await?;

    // From here on nothing else runs on this thread, so nothing changes under us.
    wire.set_limit(STEP_LIMIT)?;
    let (board, paused_at) = (&daemon.board, Instant::now());
    let connections = if is_equal { board.pause() } else { Vec::new() };
    if let Err(error) = transfer(&wire, board, &connections) {
        // Only once it is gone is it safe to touch them again.
        end(child);
        wire.call_off();
        board.set_mode(Mode::Serve);
        board.pool().adopt(connections);
        return Err(wire.last_word().unwrap_or(error));
    }
    board.set_mode(Mode::Drain);
    let connections = is_equal.then(|| (connections.len(), paused_at.elapsed()));
    Ok(Succession { pid, version: printable(&version), connections })
}

async fn aside<T: Send + 'static>(
    wire: &Arc<Wire>,
    talk: impl FnOnce(&Wire) -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let wire = Arc::clone(wire);
    spawn_blocking(move || talk(&wire)).await?
}

async fn offer(daemon: &Daemon, is_equal: bool) -> io::Result<Vec<(Message, Vec<OwnedFd>)>> {
    let mut offer = Vec::new();
    for port in daemon.services.ports() {
        let lock = port.lock.as_ref().and_then(|lock| lock.fd());
        let fds = lock.into_iter().chain(port.listeners.iter().map(|listener| listener.fd.as_fd()));
        let fds = fds.map(|fd| fd.try_clone_to_owned()).collect::<io::Result<_>>()?;
        let (service, requested) = (port.service.clone(), port.requested);
        offer.push((
            Message::Port {
                service,
                requested,
                shared: port.lock.is_some(),
                has_lock: lock.is_some(),
            },
            fds,
        ));
    }
    for (place, fd) in daemon.doors.listeners() {
        offer.push((Message::Door { place }, vec![fd.try_clone_to_owned()?]));
    }
    for view in daemon.board.views() {
        let Some((words, memento)) =
            view.monitor.admin_states().await.zip(view.monitor.snapshot().await)
        else {
            continue;
        };
        offer.push((Message::Words { service: view.name.to_string(), words }, Vec::new()));
        if is_equal {
            offer.push((Message::Memento { service: view.name.to_string(), memento }, Vec::new()));
        }
    }
    offer.push((Message::Offered { connections: daemon.board.pool().connections() }, Vec::new()));
    Ok(offer)
}

fn transfer(
    wire: &Wire,
    board: &Switchboard,
    connections: &[MigratedConnection],
) -> io::Result<()> {
    for batch in connections.chunks(CONNECTIONS_PER_MESSAGE) {
        let (mut fds, mut bytes): (Vec<BorrowedFd<'_>>, Vec<u8>) = Default::default();
        let mut connections = Vec::new();
        for MigratedConnection { service, client, backend } in batch {
            fds.push(client.as_fd());
            let mut halves = [(0, false); 2];
            if let Some(backend) = backend {
                fds.push(backend.socket.as_fd());
                backend.halves.iter().for_each(|half| bytes.extend_from_slice(&half.unsent));
                halves = backend.halves.each_ref().map(|half| (half.unsent.len(), half.ended));
            }
            let service = board.name(*service).as_deref().unwrap_or_default().to_owned();
            connections.push(Connection {
                service,
                backend: backend.as_ref().map(|backend| backend.address),
                halves,
            });
        }
        wire.send(&Message::Connections { connections }, &fds, &bytes)?;
    }
    wire.say(&Message::Sent)?;
    wire.expect(&Message::Received)?;
    wire.say(&Message::Yours)
}
