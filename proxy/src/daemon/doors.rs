//! The sockets through which people and their tools look in: control and metrics.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::rc::Rc;

use hawser_health::text;
use socket2::SockRef;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tracing::info;

use super::controlling::{self, Errand};
use super::switchboard::Switchboard;
use super::{listeners, web};
use crate::admin::place;
use crate::config::Config;
use crate::failure::Failure;

/// A door's place is how the configuration names it, so that a successor can tell whether it still
/// wants it.
pub(super) struct Doors {
    control: (String, OwnedFd),
    /// To be removed at the end.
    control_file: Option<PathBuf>,
    metrics: Option<(String, OwnedFd)>,
    tasks: JoinSet<()>,
}

impl Doors {
    /// `label` tells this instance from others.
    pub(super) fn new(
        config: &Config,
        label: &str,
        mut inherited: BTreeMap<String, OwnedFd>,
    ) -> Result<Self, Failure> {
        let metrics = config.metrics.map(|address| {
            let place = format!("metrics {address}");
            let open = || {
                listeners::open(address, true)
                    .map_err(for_metrics)?
                    .fd
                    .try_clone()
                    .map_err(Failure::cannot("listen for metrics"))
            };
            Ok::<_, Failure>((place.clone(), inherited.remove(&place).map_or_else(open, Ok)?))
        });
        let metrics = metrics.transpose()?;
        // Last, so that a failure above leaves no file behind.
        let place = format!("control {}", config.control.clone().unwrap_or_default().display());
        let control = match inherited.remove(&place) {
            Some(fd) => (place, fd),
            None => (place, control(config.control.clone(), label)?),
        };
        Ok(Self { control, control_file: config.control.clone(), metrics, tasks: JoinSet::new() })
    }

    /// Does all that can fail. The answering begins once this process is the one that serves.
    pub(super) fn open(
        &mut self,
        board: &Rc<Switchboard>,
        errands: mpsc::Sender<Errand>,
    ) -> std::io::Result<()> {
        let control = controlling::serve(self.control.1.try_clone()?, Rc::clone(board), errands)?;
        self.tasks.spawn_local(once_serving(Rc::clone(board), control));
        if let Some((_, fd)) = &self.metrics {
            let web = web::serve(fd.try_clone()?, Rc::clone(board))?;
            self.tasks.spawn_local(once_serving(Rc::clone(board), web));
        }
        Ok(())
    }

    pub(super) fn announce(&self) {
        if let Ok(address) = SockRef::from(&self.control.1).local_addr() {
            let name = address
                .as_abstract_namespace()
                .map(|name| format!("@{}", String::from_utf8_lossy(name)));
            let socket = name
                .or_else(|| Some(address.as_pathname()?.display().to_string()))
                .unwrap_or_default();
            info!(event = "control", socket, "the control socket is {socket}");
        }
        let metrics = self.metrics.as_ref().and_then(|(_, fd)| SockRef::from(fd).local_addr().ok());
        if let Some(address) = metrics.and_then(|address| address.as_socket()) {
            info!(event = "metrics", %address, "metrics are at http://{address}/metrics");
        }
    }

    pub(super) fn listeners(&self) -> impl Iterator<Item = (String, BorrowedFd<'_>)> {
        std::iter::once(&self.control)
            .chain(&self.metrics)
            .map(|(place, fd)| (place.clone(), fd.as_fd()))
    }

    /// `for_good`: no successor has them.
    pub(super) async fn close(mut self, for_good: bool) {
        self.tasks.shutdown().await;
        if let Some(file) = self.control_file.filter(|_| for_good) {
            place::remove(&file);
        }
    }
}

async fn once_serving(board: Rc<Switchboard>, answering: impl Future<Output = ()>) {
    board.serving().await;
    answering.await;
}

/// The remedies for a service's port name flags that would not help here.
fn for_metrics(failure: Failure) -> Failure {
    failure.with_remedy("give --metrics a free port on an address of this host")
}

fn control(named: Option<PathBuf>, label: &str) -> Result<OwnedFd, Failure> {
    let Some(place) = named else {
        // An observer may run beside the real thing, and any user can take an abstract name.
        let unique = || place::listen(&place::usual(&format!("{label}/{}", std::process::id())));
        let listener = place::listen(&place::usual(label)).or_else(|_| unique());
        return Ok(listener.map_err(Failure::cannot("open the control socket"))?.into());
    };
    place::listen(&place).map(OwnedFd::from).map_err(|error| {
        let cause =
            format!("cannot open the control socket {}: {}", place.display(), text::plain(&error));
        match error.kind() {
            ErrorKind::AddrInUse => {
                Failure::runtime(format!("{cause}; give each instance its own --control"))
            }
            _ => Failure::usage(format!(
                "{cause}; give --control a short path in a directory that hawser may write"
            )),
        }
    })
}
