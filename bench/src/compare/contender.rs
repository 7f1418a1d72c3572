//! Who takes part.

use std::env;
use std::path::PathBuf;

use anyhow::ensure;
use clap::ValueEnum;
use hawser_rig::{Driver, hawser_binary};
use tempfile::TempDir;

use super::options::{Options, Workload};
use super::report::{Report, Role};
use super::{name_of, peers};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(super) enum Peer {
    /// Copies through 16 KiB buffers
    Haproxy,
    /// Splices through 1 MiB pipes
    HaproxySplice,
    /// Copies through 256 KiB buffers
    #[value(name = "haproxy-256k")]
    HaproxyLarge,
    /// The stream module with 16 KiB buffers
    Nginx,
    /// The stream module with 256 KiB buffers
    #[value(name = "nginx-256k")]
    NginxLarge,
    /// A plain io.Copy relay
    Go,
    /// A plain tokio-uring relay
    TokioUring,
    /// The first hawser with --io epoll
    HawserEpoll,
    /// No proxy
    Direct,
}

impl Peer {
    /// Whether it can be measured on this workload at all.
    fn can_run(self, workload: Workload) -> bool {
        match workload {
            Workload::Evict | Workload::IdleProcess => {
                self.is_haproxy() || self == Self::HawserEpoll
            }
            Workload::Upgrade => self == Self::HawserEpoll,
            Workload::EvictFew | Workload::Workers => false,
            Workload::Idle | Workload::Kubectl => self != Self::Direct,
            _ => true,
        }
    }

    /// Leaves out the configurations that cannot be their program's best.
    fn suits(self, workload: Workload) -> bool {
        let is_bulk = matches!(workload, Workload::Bulk1 | Workload::Bulk8);
        let has_bulk = is_bulk || matches!(workload, Workload::Mixed | Workload::Kubectl);
        match self {
            Self::Haproxy | Self::Nginx => !is_bulk,
            Self::HaproxyLarge | Self::NginxLarge => has_bulk,
            Self::HaproxySplice => {
                !matches!(workload, Workload::Idle | Workload::Evict | Workload::IdleProcess)
            }
            _ => true,
        }
    }

    pub(super) fn is_haproxy(self) -> bool {
        matches!(self, Self::Haproxy | Self::HaproxySplice | Self::HaproxyLarge)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Hawser(Driver),
    Peer(Peer),
}

pub(super) struct Contender {
    pub(super) name: String,
    pub(super) kind: Kind,
    pub(super) role: Role,
    pub(super) program: PathBuf,
    peer: Option<Peer>,
}

/// Everyone who was asked for and could be found.
pub(super) struct Field {
    contenders: Vec<Contender>,
    were_chosen: bool,
    _builds: TempDir,
}

impl Field {
    pub(super) fn gather(options: &Options, report: &mut Report) -> anyhow::Result<Self> {
        let mut hawsers = options.hawser.clone();
        if hawsers.is_empty() {
            hawsers.push(("hawser".to_owned(), hawser_binary().to_owned()));
        }
        let first_hawser = hawsers[0].1.clone();
        let mut contenders = Vec::new();
        for (name, program) in hawsers {
            report.programs.insert(name.clone(), program.display().to_string());
            let kind = Kind::Hawser(Driver::Uring);
            contenders.push(Contender { name, kind, role: Role::Subject, program, peer: None });
        }

        let builds = TempDir::with_prefix("hawser-bench-")?;
        let is_wanted = |peer: &&Peer| {
            options.peers.as_ref().is_none_or(|chosen| chosen.contains(peer))
                && options.workloads().any(|workload| peer.can_run(workload))
        };
        for &peer in Peer::value_variants().iter().filter(is_wanted) {
            let (role, found) = match peer {
                Peer::Haproxy | Peer::HaproxySplice | Peer::HaproxyLarge => {
                    (Role::Rival, peers::find_haproxy(report))
                }
                Peer::Nginx | Peer::NginxLarge => (Role::Rival, peers::find_nginx(report)),
                Peer::Go => (Role::Rival, peers::build_go_relay(builds.path(), report)),
                Peer::TokioUring => (Role::Reference, Ok(env::current_exe()?)),
                Peer::HawserEpoll => (Role::Reference, Ok(first_hawser.clone())),
                Peer::Direct => (Role::Reference, Ok(PathBuf::new())),
            };
            let name = name_of(&peer);
            let kind = match peer {
                Peer::HawserEpoll => Kind::Hawser(Driver::Epoll),
                _ => Kind::Peer(peer),
            };
            match found {
                Ok(program) => {
                    contenders.push(Contender { name, kind, role, program, peer: Some(peer) });
                }
                Err(error) => report.note(format!("MISSING PEER {name}: {error:#}")),
            }
        }
        for Contender { name, .. } in &contenders {
            let namesakes = contenders.iter().filter(|other| other.name == *name).count();
            ensure!(namesakes == 1, "the label {name} is taken");
        }
        if options.peers.is_some() {
            report.note("The peers were chosen with --peers, so the best one may be absent.");
        }
        Ok(Self { contenders, were_chosen: options.peers.is_some(), _builds: builds })
    }

    /// The hawsers come first.
    pub(super) fn on(&self, workload: Workload) -> Vec<&Contender> {
        let fits =
            |peer: Peer| peer.can_run(workload) && (self.were_chosen || peer.suits(workload));
        self.contenders.iter().filter(|contender| contender.peer.is_none_or(fits)).collect()
    }
}
