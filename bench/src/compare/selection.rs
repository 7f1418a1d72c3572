//! Decides which contenders take part in the run, and in each workload.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::ensure;
use clap::ValueEnum;
use hawser_rig::{Driver, hawser_binary};
use tempfile::TempDir;

use super::choices::{Peer, Workload, name_of};
use super::contender::{Contender, Kind, Role};
use super::options::Options;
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
            hawsers.push(("hawser".to_owned(), hawser_binary().to_owned()));
        }
        let first_hawser = hawsers[0].1.clone();
        let mut contenders = Vec::new();
        for (name, program) in hawsers {
            report.programs.insert(name.clone(), program.display().to_string());
            let kind = Kind::Hawser(Driver::Uring);
            contenders.push(Contender { name, kind, role: Role::Subject, program, peer: None });
        }

        let build_directory = TempDir::with_prefix("hawser-bench-")?;
        for &peer in Peer::value_variants() {
            let is_wanted = options.peers.as_ref().is_none_or(|named| named.contains(&peer));
            if !is_wanted || !options.workloads().any(|workload| peer.can_run(workload)) {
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
        let peers_were_named = options.peers.is_some();
        if peers_were_named {
            report.note("The peers were chosen with --peers, so the best one may be absent.");
        }
        Ok(Self { contenders, peers_were_named, _build_directory: build_directory })
    }

    /// Returns the contenders that run `workload`, with the hawsers under test first.
    pub(super) fn for_workload(&self, workload: Workload) -> Vec<&Contender> {
        let takes_part = |contender: &&Contender| match contender.peer {
            None => true,
            Some(peer) => peer.can_run(workload) && (self.peers_were_named || peer.suits(workload)),
        };
        self.contenders.iter().filter(takes_part).collect()
    }
}

fn find_peer(
    peer: Peer,
    hawser: &Path,
    build_directory: &Path,
    report: &mut Report,
) -> anyhow::Result<Contender> {
    let (role, program) = match peer {
        Peer::Haproxy | Peer::HaproxySplice | Peer::HaproxyLarge => {
            (Role::Competitor, programs::find_haproxy(report)?)
        }
        Peer::Nginx | Peer::NginxLarge => (Role::Competitor, programs::find_nginx(report)?),
        Peer::Go => (Role::Competitor, programs::build_go_relay(build_directory, report)?),
        Peer::TokioUring => (Role::Reference, env::current_exe()?),
        Peer::HawserEpoll => (Role::Reference, hawser.to_owned()),
        Peer::Direct => (Role::Reference, PathBuf::new()),
    };
    let kind = match peer {
        Peer::HawserEpoll => Kind::Hawser(Driver::Epoll),
        _ => Kind::Peer(peer),
    };
    Ok(Contender { name: name_of(&peer), kind, role, program, peer: Some(peer) })
}
