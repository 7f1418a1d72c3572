//! Starts a contender on the proxy's core.

use std::ffi::OsString;
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

use hawser_rig::{Daemon, Driver, Hawser, WAIT_TIMEOUT};
use tempfile::TempDir;

use super::choices::Peer;
use super::contender::{Contender, Kind};
use super::peer_config;
use super::placement::{HEALTH_PATH, HealthCheck, Placement};
use super::testbed::{Testbed, pinned};
use crate::load::Reactor;
use crate::meter::Meter;

/// HAProxy marks a server down if its first health check times out, so it must not be frozen before
/// that check has ended.
const FIRST_CHECK_TIME: Duration = Duration::from_millis(200);

enum Running {
    Hawser(Hawser),
    Peer(Daemon),
    Nothing,
}

pub(super) struct Proxy<'a> {
    pub(super) contender: &'a Contender,
    pub(super) address: SocketAddr,
    running: Running,
    directory: TempDir,
}

impl<'a> Proxy<'a> {
    /// Starts the proxy in front of a new port of the reactor's backend. If proxies shared a port,
    /// one's connections in TIME_WAIT would affect the others.
    pub(super) fn with_backend(
        testbed: &Testbed,
        contender: &'a Contender,
        reactor: &mut Reactor,
    ) -> anyhow::Result<Self> {
        let placement = Placement::on_loopback(&testbed.host, &[testbed.new_backend(reactor)?]);
        reactor.serve_while(|| Self::start(testbed, contender, &placement))?
    }

    /// Returns when the proxy is ready to relay to its first backend.
    pub(super) fn start(
        testbed: &Testbed,
        contender: &'a Contender,
        placement: &Placement,
    ) -> anyhow::Result<Self> {
        let mut address = testbed.new_address();
        let directory = TempDir::with_prefix("hawser-bench-")?;
        let mut command = pinned(testbed.proxy_core, &placement.host.command(&contender.program));
        let running = match contender.kind {
            Kind::Peer(Peer::Direct) => {
                address = placement.backends[0];
                Running::Nothing
            }
            Kind::Hawser(driver) => Running::Hawser(start_hawser(
                testbed, contender, driver, command, address, placement,
            )),
            Kind::Peer(peer) => {
                let program = &contender.program;
                command.args(configure_peer(
                    testbed,
                    peer,
                    program,
                    address,
                    placement,
                    directory.path(),
                )?);
                let daemon = Daemon::spawn(&contender.name, command);
                daemon.wait_until_ready(|| {
                    placement.host.enter(|| TcpStream::connect(address)).is_ok()
                });
                if peer == Peer::HaproxyBusy {
                    thread::sleep(FIRST_CHECK_TIME);
                }
                Running::Peer(daemon)
            }
        };
        Ok(Self { contender, address, running, directory })
    }

    pub(super) fn hawser(&self) -> Option<&Hawser> {
        if let Running::Hawser(hawser) = &self.running { Some(hawser) } else { None }
    }

    /// Freezes a peer that spins even when idle, so that it leaves the core to the others.
    pub(super) fn stop_spinning(&self) {
        if let Some(daemon) = self.spinning_peer() {
            daemon.freeze();
        }
    }

    pub(super) fn resume_spinning(&self) {
        if let Some(daemon) = self.spinning_peer() {
            daemon.thaw();
        }
    }

    fn spinning_peer(&self) -> Option<&Daemon> {
        match (&self.running, self.contender.kind) {
            (Running::Peer(daemon), Kind::Peer(Peer::HaproxyBusy)) => Some(daemon),
            _ => None,
        }
    }

    pub(super) fn haproxy_admin_socket(&self) -> PathBuf {
        self.directory.path().join("admin")
    }

    pub(super) fn meter(&self) -> Meter {
        Meter::of(match &self.running {
            Running::Hawser(hawser) => Some(hawser.id()),
            Running::Peer(daemon) => Some(daemon.id()),
            Running::Nothing => None,
        })
    }
}

fn start_hawser(
    testbed: &Testbed,
    contender: &Contender,
    driver: Driver,
    command: Command,
    listen: SocketAddr,
    placement: &Placement,
) -> Hawser {
    let builder = Hawser::builder(driver).launcher(command).backends(&placement.backends);
    let builder = match placement.health_check {
        HealthCheck::Http => builder.args(["--probe", "http", "--probe-path", HEALTH_PATH]),
        HealthCheck::Apiserver { user, .. } => builder.arg("--kubeconfig").arg(&user.kubeconfig),
    };
    let hawser = builder
        .args(["--listen", &listen.to_string()])
        .args(["--workers", &placement.workers.to_string()])
        .args(["--metrics", &testbed.new_address().to_string()])
        .args(&testbed.options.hawser_arg)
        .args(&contender.arguments)
        .start();
    hawser.wait_for_state(placement.backends[0], "ready", WAIT_TIMEOUT);
    hawser
}

/// Writes the peer's configuration file in `directory`, if it needs one, and returns its arguments.
fn configure_peer(
    testbed: &Testbed,
    peer: Peer,
    program: &Path,
    listen: SocketAddr,
    placement: &Placement,
    directory: &Path,
) -> anyhow::Result<Vec<OsString>> {
    let config = directory.join("config");
    let relay_arguments = vec![listen.to_string().into(), placement.backends[0].to_string().into()];
    match peer {
        Peer::Go => Ok(relay_arguments),
        Peer::TokioUring => Ok([vec!["uring-relay".into()], relay_arguments].concat()),
        Peer::Haproxy | Peer::HaproxySplice | Peer::HaproxyLarge | Peer::HaproxyBusy => {
            let text =
                peer_config::haproxy(peer, listen, placement, directory, testbed.descriptor_limit)?;
            fs::write(&config, text)?;
            Ok(vec!["-db".into(), "-f".into(), config.into()])
        }
        Peer::Nginx | Peer::NginxLarge => {
            fs::write(&config, peer_config::nginx(peer, program, listen, placement))?;
            Ok(vec!["-p".into(), directory.into(), "-c".into(), config.into()])
        }
        Peer::HawserEpoll | Peer::Direct => unreachable!("{peer:?} is not a separate program"),
    }
}
