//! Decides which contenders take part in the run, and in each workload.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::ensure;
use clap::ValueEnum;
use hawser_rig::{Driver, hawser_binary};
use tempfile::TempDir;

use super::choices::{Method, Peer, Workload, name_of};
use super::contender::{Contender, Kind, Role};
use super::options::{Build, Options};
use super::programs;
use super::report::Report;

/// The contenders that were asked for and whose programs were found.
pub(super) struct Selection {
    contenders: Vec<Contender>,
    /// Peers that `--peers` names also run the workloads that do not suit them.
    peers_were_named: bool,
    _build_directory: TempDir,
}

impl Selection {
    /// Finds or builds each program. A missing peer is noted in the report and left out.
    pub(super) fn new(options: &Options, report: &mut Report) -> anyhow::Result<Self> {
        let mut hawsers = options.hawser.clone();
        if hawsers.is_empty() {
            hawsers.push(Build {
                label: "hawser".to_owned(),
                program: hawser_binary().to_owned(),
                driver: Driver::Uring,
                arguments: Vec::new(),
            });
        }
        let first_hawser = hawsers[0].clone();
        let mut contenders = Vec::new();
        for Build { label: name, program, driver, arguments } in hawsers {
            let command =
                format!("{} --io {} {}", program.display(), driver.name(), arguments.join(" "));
            report.programs.insert(name.clone(), command.trim_end().to_owned());
            let role = if driver == Driver::Uring { Role::Subject } else { Role::Fallback };
            let kind = Kind::Hawser(driver);
            contenders.push(Contender { name, kind, role, program, arguments, peer: None });
        }

        let peers_were_named = options.peers.is_some();
        let build_directory = TempDir::with_prefix("hawser-bench-")?;
        for &peer in Peer::value_variants() {
            let is_wanted = options.peers.as_ref().is_none_or(|named| named.contains(&peer));
            let is_needed =
                |(workload, method)| takes_part(peer, workload, method, peers_were_named);
            if !is_wanted || !options.measurements().into_iter().any(is_needed) {
                continue;
            }
            match find_peer(peer, &first_hawser, build_directory.path(), report) {
                Ok(contender) => contenders.push(contender),
                Err(error) => report.note(format!("MISSING PEER {}: {error:#}", name_of(&peer))),
            }
        }

        for Contender { name, .. } in &contenders {
            let uses = contenders.iter().filter(|other| other.name == *name).count();
            ensure!(uses == 1, "the label {name} is taken");
        }
        // A stable sort keeps the order of the command line among the hawsers.
        contenders.sort_by_key(|contender| !contender.role.is_hawser());
        if peers_were_named {
            report.note("The peers were chosen with --peers, so the best one may be absent.");
        }
        Ok(Self { contenders, peers_were_named, _build_directory: build_directory })
    }

    /// Returns the contenders that run `workload`, with the hawsers under test first.
    pub(super) fn for_workload(&self, workload: Workload, method: Method) -> Vec<&Contender> {
        let is_chosen = |contender: &&Contender| {
            contender
                .peer
                .is_none_or(|peer| takes_part(peer, workload, method, self.peers_were_named))
        };
        self.contenders.iter().filter(is_chosen).collect()
    }
}

fn takes_part(peer: Peer, workload: Workload, method: Method, was_named: bool) -> bool {
    peer.can_run(workload, method) && (was_named || peer.suits(workload, method))
}

fn find_peer(
    peer: Peer,
    hawser: &Build,
    build_directory: &Path,
    report: &mut Report,
) -> anyhow::Result<Contender> {
    let (role, program) = match peer {
        Peer::Haproxy | Peer::HaproxySplice | Peer::HaproxyLarge => {
            (Role::Competitor, programs::find_haproxy(report)?)
        }
        Peer::Nginx | Peer::NginxLarge => (Role::Competitor, programs::find_nginx(report)?),
        Peer::Go => (Role::Competitor, programs::build_go_relay(build_directory, report)?),
        Peer::HaproxyBusy => (Role::Reference, programs::find_haproxy(report)?),
        Peer::TokioUring => (Role::Reference, env::current_exe()?),
        Peer::HawserEpoll => (Role::Fallback, hawser.program.clone()),
        Peer::Direct => (Role::Reference, PathBuf::new()),
    };
    let (kind, arguments) = match peer {
        Peer::HawserEpoll => (Kind::Hawser(Driver::Epoll), hawser.arguments.clone()),
        _ => (Kind::Peer(peer), Vec::new()),
    };
    Ok(Contender { name: name_of(&peer), kind, role, program, arguments, peer: Some(peer) })
}
