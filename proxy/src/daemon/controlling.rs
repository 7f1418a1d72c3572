//! Answers the control socket.

use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use hawser_health::judge::State;
use hawser_health::text::{count, printable};
use hawser_health::{Address, AdminState, BackendHealth};
use serde::Serialize;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::switchboard::Switchboard;
use super::{serving, snapshot};
use crate::admin::place;
use crate::admin::protocol::Request;
use crate::log;

const REQUEST_BYTES_MAX: u64 = 8 * 1024;
const CLIENT_LIMIT: Duration = Duration::from_secs(5);

/// What only the daemon's own loop can do. It answers the client itself, because after an upgrade
/// nothing else is left running.
pub(super) enum Errand {
    Reload(UnixStream),
    Upgrade(UnixStream, Option<PathBuf>),
}

pub(super) fn serve(
    listener: OwnedFd,
    board: Rc<Switchboard>,
    errands: mpsc::Sender<Errand>,
) -> io::Result<impl Future<Output = ()>> {
    let listener = std::os::unix::net::UnixListener::from(listener);
    listener.set_nonblocking(true)?;
    let listener = UnixListener::from_std(listener)?;
    // Strangers are turned away before they can take an owner's place.
    let accept = async move || {
        let (stream, _) = listener.accept().await?;
        if place::peer(&stream).is_ok_and(place::is_owner) {
            return Ok(Some(stream));
        }
        let refusal = line::<()>(&Err(
            "this hawser belongs to another user; run this as that user or as root".to_owned(),
        ));
        let _ = rustix::io::write(&stream, refusal.as_bytes());
        Ok(None)
    };
    Ok(serving::serve(accept, move |stream| answer(stream, Rc::clone(&board), errands.clone())))
}

pub(super) async fn reply<T: Serialize>(mut stream: UnixStream, answer: Result<T, String>) {
    let _ = timeout(CLIENT_LIMIT, stream.write_all(line(&answer).as_bytes())).await;
}

fn line<T: Serialize>(answer: &Result<T, String>) -> String {
    serde_json::to_string(answer).unwrap_or_default() + "\n"
}

async fn answer(stream: Option<UnixStream>, board: Rc<Switchboard>, errands: mpsc::Sender<Errand>) {
    let Some(mut stream) = stream else { return };
    let mut request = String::new();
    let _ = timeout(
        CLIENT_LIMIT,
        BufReader::new((&mut stream).take(REQUEST_BYTES_MAX)).read_line(&mut request),
    )
    .await;
    match serde_json::from_str(&request) {
        Ok(Request::Status) => reply(stream, Ok(snapshot::take(&board).await.status())).await,
        Ok(Request::Events) => reply(stream, Ok(log::recent())).await,
        Ok(Request::Order { backend, service, word, force }) => {
            reply(stream, order(&board, &backend, service.as_deref(), word, force).await).await;
        }
        Ok(Request::Reload) => drop(errands.send(Errand::Reload(stream)).await),
        Ok(Request::Upgrade { binary }) => {
            drop(errands.send(Errand::Upgrade(stream, binary)).await)
        }
        Err(_) if request.len() as u64 == REQUEST_BYTES_MAX => {
            reply::<()>(stream, Err("the request passes the limit of 8 KiB".to_owned())).await
        }
        Err(_) => {
            reply::<()>(
                stream,
                Err("the running hawser does not know this command; upgrade it".to_owned()),
            )
            .await
        }
    }
}

/// `named` is a backend, or a host for all its backends. Nothing is changed unless all can be.
async fn order(
    board: &Switchboard,
    named: &str,
    only: Option<&str>,
    word: Option<AdminState>,
    force: bool,
) -> Result<Vec<String>, String> {
    let _alone = board.orders.lock().await;
    let is_named = |backend: Address| {
        backend.to_string() == named || backend.host() == named.trim_matches(['[', ']'])
    };
    let mut chosen = Vec::new();
    for service in
        board.views().into_iter().filter(|service| only.is_none_or(|only| only == &*service.name))
    {
        let Some((account, words)) =
            service.monitor.status().await.zip(service.monitor.admin_states().await)
        else {
            continue;
        };
        let (named, others): (Vec<_>, Vec<_>) =
            account.backends.iter().partition(|backend| is_named(backend.standing.backend));
        let is_usable = |backend: &&BackendHealth| {
            backend.standing.usable && backend.standing.state <= State::Unknown
        };
        if word.is_some()
            && !force
            && named.iter().any(|backend| backend.word.is_none())
            && !others.iter().any(is_usable)
        {
            return Err(format!(
                "that would leave {} with no usable backend; add --force to do it anyway",
                service.name
            ));
        }
        // A word outlives its backend's place in the list, and can still be taken back.
        let mut backends: Vec<_> = named
            .iter()
            .map(|backend| backend.standing.backend)
            .chain(words.into_keys().filter(|&backend| is_named(backend)))
            .collect();
        backends.sort();
        backends.dedup();
        chosen.extend(backends.into_iter().map(|backend| (service.clone(), backend)));
    }
    for service in board.retired_views() {
        if word == Some(AdminState::Evicted) && only.is_none_or(|only| only == &*service.name) {
            let backends = service.backends_in_use().filter(|&backend| is_named(backend));
            chosen.extend(backends.map(|backend| (service.clone(), backend)));
        }
    }
    if chosen.is_empty() {
        let within =
            only.map(|only| format!(" in a service {}", printable(only))).unwrap_or_default();
        return Err(format!(
            "there is no backend {}{within}; `hawser status` lists them",
            printable(named)
        ));
    }
    let mut report = Vec::new();
    for (service, backend) in chosen {
        let open = service.open(backend);
        service.monitor.set_admin_state(backend, word).await;
        let connections = count(open, "connection");
        report.push(match word {
            Some(AdminState::Drained) => {
                format!("{}: {backend} is drained, and keeps its {connections}", service.name)
            }
            Some(AdminState::Evicted) => {
                format!("{}: {backend} is evicted, with {connections} reset", service.name)
            }
            None => format!("{}: {backend} is enabled", service.name),
        });
    }
    Ok(report)
}
