//! A contender, running on the proxy's core.

use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};

use hawser_rig::kube::User;
use hawser_rig::{Daemon, Hawser, Host, PATIENCE};
use tempfile::TempDir;

use super::contender::{Kind, Peer};
use super::{Bench, Contender, peers, pinned};
use crate::load::Reactor;
use crate::meter::Meter;

pub(super) const HEALTH_PATH: &str = "/healthz";

#[derive(Clone, Copy)]
pub(super) enum Checks<'a> {
    Http,
    Apiserver { user: &'a User, ca: &'a Path },
}

/// Where a proxy runs, and what is behind it.
pub(super) struct Site<'a> {
    pub(super) host: &'a Host,
    /// Relays that do not balance use the first.
    pub(super) backends: Vec<SocketAddr>,
    pub(super) checks: Checks<'a>,
    /// Only for hawser.
    pub(super) workers: usize,
}

impl<'a> Site<'a> {
    pub(super) fn on_loopback(bench: &'a Bench, backends: &[SocketAddr]) -> Self {
        Self { host: &bench.host, backends: backends.to_vec(), checks: Checks::Http, workers: 1 }
    }
}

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
    /// In front of a new port of the reactor's backend. Sharing one would mix up the proxies'
    /// connections in TIME_WAIT.
    pub(super) fn with_backend(
        bench: &Bench,
        contender: &'a Contender,
        reactor: &mut Reactor,
    ) -> anyhow::Result<Self> {
        let site = Site::on_loopback(bench, &[bench.new_backend(reactor)?]);
        reactor.serve_while(|| Self::start(bench, contender, &site))?
    }

    /// Returns when it is ready to relay to its first backend.
    pub(super) fn start(
        bench: &Bench,
        contender: &'a Contender,
        site: &Site,
    ) -> anyhow::Result<Self> {
        let (address, directory) = (bench.new_address(), TempDir::with_prefix("hawser-bench-")?);
        let mut command = pinned(bench.proxy_core, &site.host.command(&contender.program));
        let config = directory.path().join("config");
        let relay = [address, site.backends[0]].map(|address| address.to_string());
        match contender.kind {
            Kind::Peer(Peer::Direct) => {
                let (address, running) = (site.backends[0], Running::Nothing);
                return Ok(Self { contender, address, running, directory });
            }
            Kind::Hawser(driver) => {
                let hawser = Hawser::builder(driver).launcher(command).backends(&site.backends);
                let hawser = match site.checks {
                    Checks::Http => hawser.args(["--probe", "http", "--probe-path", HEALTH_PATH]),
                    Checks::Apiserver { user, .. } => {
                        hawser.arg("--kubeconfig").arg(&user.kubeconfig)
                    }
                };
                let hawser = hawser
                    .args([
                        "--listen",
                        &address.to_string(),
                        "--workers",
                        &site.workers.to_string(),
                    ])
                    .args(&bench.options.hawser_arg)
                    .start();
                hawser.wait_for_state(site.backends[0], "ready", PATIENCE);
                return Ok(Self {
                    contender,
                    address,
                    running: Running::Hawser(hawser),
                    directory,
                });
            }
            Kind::Peer(Peer::Go) => command.args(relay),
            Kind::Peer(Peer::TokioUring) => command.arg("uring-relay").args(relay),
            Kind::Peer(peer) if peer.is_haproxy() => {
                let limit = bench.descriptor_limit;
                fs::write(
                    &config,
                    peers::haproxy_config(peer, address, site, directory.path(), limit)?,
                )?;
                command.arg("-db").arg("-f").arg(config)
            }
            Kind::Peer(nginx) => {
                fs::write(&config, peers::nginx_config(nginx, &contender.program, address, site))?;
                command.arg("-p").arg(directory.path()).arg("-c").arg(config)
            }
        };
        let daemon = Daemon::spawn(&contender.name, command);
        daemon.wait_until_ready(|| site.host.enter(|| TcpStream::connect(address)).is_ok());
        Ok(Self { contender, address, running: Running::Peer(daemon), directory })
    }

    pub(super) fn hawser(&self) -> Option<&Hawser> {
        if let Running::Hawser(hawser) = &self.running { Some(hawser) } else { None }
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
