//! The samples, the targets, and whether they were met. In every row, lower is better.

use std::collections::BTreeMap;

use serde::Serialize;

use super::choices::{Peer, name_of};
use super::contender::{Contender, Role};
use super::profile::Profile;
use super::stats::Spread;

/// An upper limit on one of hawser's figures.
#[derive(Clone, Copy)]
pub(super) enum Target {
    /// A limit on the ratio to the best peer.
    RatioToBest(f64),
    /// A limit on the ratio to one peer.
    RatioTo(Peer, f64),
    /// A limit in the row's unit.
    AtMost(f64),
}

/// One contender's samples in one row.
pub(super) struct Series {
    pub(super) name: String,
    pub(super) role: Role,
    /// There is one sample for each round.
    pub(super) samples: Vec<f64>,
    /// Further figures from the same rounds, which have no target.
    pub(super) details: BTreeMap<&'static str, Vec<f64>>,
}

/// One figure, measured for each contender.
pub(super) struct Row {
    pub(super) title: String,
    pub(super) unit: &'static str,
    pub(super) series: Vec<Series>,
    pub(super) targets: Vec<Target>,
    /// If contenders ran two at a time, each round's ratio of the first name to the second. Only
    /// these can be compared then, because a sample depends on who shared its core.
    paired_ratios: BTreeMap<(String, String), Vec<f64>>,
}

pub(super) struct Verdict<'a> {
    pub(super) subject: &'a str,
    pub(super) target: Target,
    /// The peer that the ratio is to.
    pub(super) against: Option<&'a str>,
    /// `None` if the peer was not measured.
    pub(super) result: Option<Spread>,
}

/// How one hawser's work divided over its workers. Each list has one entry for each worker.
#[derive(Serialize)]
pub(super) struct WorkerShares {
    pub(super) name: String,
    pub(super) connections: Vec<f64>,
    pub(super) relayed_mb: Vec<f64>,
    pub(super) cpu_ms: Vec<f64>,
    pub(super) resident_at_start_mb: f64,
    pub(super) resident_under_load_mb: f64,
}

#[derive(Default)]
pub(super) struct Report {
    pub(super) machine: String,
    /// The version or path of each program, by name.
    pub(super) programs: BTreeMap<String, String>,
    pub(super) rows: Vec<Row>,
    pub(super) worker_shares: Vec<WorkerShares>,
    pub(super) profiles: Vec<Profile>,
    pub(super) notes: Vec<String>,
    pub(super) failures: Vec<String>,
}

impl Report {
    pub(super) fn new(machine: String) -> Self {
        Self { machine, ..Self::default() }
    }

    pub(super) fn note(&mut self, note: impl Into<String>) {
        let note = note.into();
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    pub(super) fn fail(&mut self, failure: String) {
        self.note(format!("NOT MEASURED {failure}"));
        self.failures.push(failure);
    }
}

impl Row {
    pub(super) fn new(
        title: impl Into<String>,
        unit: &'static str,
        contenders: &[&Contender],
        targets: &[Target],
    ) -> Self {
        let series = contenders.iter().map(|contender| Series {
            name: contender.name.clone(),
            role: contender.role,
            samples: Vec::new(),
            details: BTreeMap::new(),
        });
        Self {
            title: title.into(),
            unit,
            series: series.collect(),
            targets: targets.to_vec(),
            paired_ratios: BTreeMap::new(),
        }
    }

    pub(super) fn add(&mut self, contender: usize, sample: f64) {
        self.series[contender].samples.push(sample);
    }

    /// Adds the samples of two contenders that ran at the same time.
    pub(super) fn add_pair(&mut self, contenders: [usize; 2], samples: [f64; 2]) {
        for (ours, theirs) in [(0, 1), (1, 0)] {
            self.add(contenders[ours], samples[ours]);
            let name = |side: usize| self.series[contenders[side]].name.clone();
            let ratios = self.paired_ratios.entry((name(ours), name(theirs))).or_default();
            ratios.push(samples[ours] / samples[theirs]);
        }
    }

    pub(super) fn has_pairs(&self) -> bool {
        !self.paired_ratios.is_empty()
    }

    /// Returns `None` if the two were not measured against each other.
    pub(super) fn ratio(&self, ours: &Series, theirs: &Series) -> Option<Spread> {
        if self.has_pairs() && ours.name != theirs.name {
            return Spread::of(self.paired_ratios.get(&(ours.name.clone(), theirs.name.clone()))?);
        }
        Spread::of_ratios(&ours.samples, &theirs.samples)
    }

    pub(super) fn add_detail(&mut self, contender: usize, name: &'static str, sample: f64) {
        self.series[contender].details.entry(name).or_default().push(sample);
    }

    pub(super) fn subjects(&self) -> impl Iterator<Item = &Series> {
        self.series.iter().filter(|series| series.role.is_hawser())
    }

    pub(super) fn verdicts(&self) -> impl Iterator<Item = Verdict<'_>> {
        let mut verdicts = Vec::new();
        for &target in &self.targets {
            for subject in self.subjects() {
                verdicts
                    .extend(target.for_role(subject.role).map(|own| self.verdict(subject, own)));
            }
        }
        verdicts.into_iter()
    }

    /// The best peer is the one against which hawser's median ratio is worst. Choosing a best peer
    /// in each round instead would turn random variation into an advantage for the peers.
    fn verdict<'a>(&'a self, subject: &'a Series, target: Target) -> Verdict<'a> {
        let mut verdict = Verdict { subject: &subject.name, target, against: None, result: None };
        if let Target::AtMost(_) = target {
            verdict.result = Spread::of(&subject.samples);
            return verdict;
        }
        for peer in self.series.iter().filter(|series| target.is_relative_to(series)) {
            let Some(ratio) = self.ratio(subject, peer) else { continue };
            if verdict.result.is_none_or(|worst| ratio.median.total_cmp(&worst.median).is_ge()) {
                verdict.against = Some(&peer.name);
                verdict.result = Some(ratio);
            }
        }
        verdict
    }
}

impl Target {
    pub(super) fn limit(self) -> f64 {
        match self {
            Self::RatioToBest(limit) | Self::RatioTo(_, limit) | Self::AtMost(limit) => limit,
        }
    }

    /// Returns what the target means for a hawser in this role, if it applies.
    fn for_role(self, role: Role) -> Option<Self> {
        match (role, self) {
            (Role::Fallback, Self::RatioToBest(_)) => Some(Self::RatioToBest(1.0)),
            (Role::Fallback, Self::RatioTo(Peer::HawserEpoll | Peer::HaproxyBusy, _)) => None,
            (Role::Fallback, Self::RatioTo(peer, _)) => Some(Self::RatioTo(peer, 1.0)),
            _ => Some(self),
        }
    }

    fn is_relative_to(self, series: &Series) -> bool {
        match self {
            Self::RatioToBest(_) => series.role == Role::Competitor,
            Self::RatioTo(peer, _) => series.name == name_of(&peer),
            Self::AtMost(_) => false,
        }
    }
}

impl Verdict<'_> {
    pub(super) fn is_met(&self) -> Option<bool> {
        self.result.map(|result| result.median <= self.target.limit())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn judge(target: Target) -> (Option<String>, Option<f64>, Option<bool>) {
        let series = [
            ("hawser", Role::Subject, [9.0, 18.0, 9.0]),
            // This peer is the fastest in one round, by chance.
            ("go", Role::Competitor, [18.0, 36.0, 1.0]),
            ("nginx", Role::Competitor, [10.0, 20.0, 10.0]),
            ("direct", Role::Reference, [1.0, 2.0, 1.0]),
        ];
        let series = series.map(|(name, role, samples)| Series {
            name: name.to_owned(),
            role,
            samples: samples.to_vec(),
            details: BTreeMap::new(),
        });
        let row = Row { series: series.into(), ..Row::new("", "", &[], &[target]) };
        let verdict = row.verdicts().next().unwrap();
        (verdict.against.map(str::to_owned), verdict.result.map(|r| r.median), verdict.is_met())
    }

    #[test]
    fn the_best_peer_is_the_hardest_competitor_over_all_rounds() {
        assert_eq!(
            judge(Target::RatioToBest(0.9)),
            (Some("nginx".to_owned()), Some(0.9), Some(true))
        );
        assert_eq!(judge(Target::RatioToBest(0.88)).2, Some(false));
    }

    #[test]
    fn a_target_may_name_its_peer_or_be_absolute() {
        assert_eq!(
            judge(Target::RatioTo(Peer::Go, 0.7)),
            (Some("go".to_owned()), Some(0.5), Some(true))
        );
        assert_eq!(judge(Target::AtMost(8.0)), (None, Some(9.0), Some(false)));
    }

    #[test]
    fn contenders_that_ran_in_pairs_are_compared_only_within_their_pair() {
        let roles =
            [("uring", Role::Subject), ("epoll", Role::Fallback), ("nginx", Role::Competitor)];
        let series = roles.map(|(name, role)| Series {
            name: name.to_owned(),
            role,
            samples: Vec::new(),
            details: BTreeMap::new(),
        });
        let mut row =
            Row { series: series.into(), ..Row::new("", "", &[], &[Target::RatioToBest(0.72)]) };
        row.add_pair([0, 1], [90.0, 100.0]);
        row.add_pair([0, 2], [3.0, 4.0]);
        row.add_pair([1, 2], [7.0, 8.0]);

        let verdicts =
            row.verdicts().map(|verdict| (verdict.result.unwrap().median, verdict.is_met()));
        assert_eq!(Vec::from_iter(verdicts), [(0.75, Some(false)), (0.875, Some(true))]);
    }

    #[test]
    fn a_missing_peer_gives_no_verdict() {
        assert_eq!(judge(Target::RatioTo(Peer::HaproxySplice, 1.0)), (None, None, None));
    }
}
