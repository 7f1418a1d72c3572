//! The samples, the targets, and whether they were met. In every row, less is better.

use std::collections::BTreeMap;

use super::contender::Peer;
use super::perf::Profile;
use super::stats::Spread;
use super::workers::Division;
use super::{Contender, name_of};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// A hawser, which the targets are for.
    Subject,
    /// May be the best peer.
    Rival,
    /// Shown only for comparison.
    Reference,
}

#[derive(Clone, Copy)]
pub(super) enum Target {
    /// At most this ratio to the best peer.
    OfBest(f64),
    Of(Peer, f64),
    /// In the row's unit.
    AtMost(f64),
}

pub(super) struct Series {
    pub(super) name: String,
    pub(super) role: Role,
    /// One for each round.
    pub(super) samples: Vec<f64>,
    /// Further figures from the same rounds, which have no target.
    pub(super) details: BTreeMap<&'static str, Vec<f64>>,
}

pub(super) struct Row {
    pub(super) title: String,
    pub(super) unit: &'static str,
    pub(super) series: Vec<Series>,
    pub(super) targets: Vec<Target>,
}

pub(super) struct Verdict<'a> {
    pub(super) subject: &'a str,
    pub(super) target: Target,
    /// The peer that the ratio is to.
    pub(super) against: Option<&'a str>,
    /// `None` if the peer was not measured.
    pub(super) result: Option<Spread>,
}

#[derive(Default)]
pub(super) struct Report {
    pub(super) machine: String,
    /// The version or path of each.
    pub(super) programs: BTreeMap<String, String>,
    pub(super) rows: Vec<Row>,
    pub(super) divisions: Vec<Division>,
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
        Self { title: title.into(), unit, series: series.collect(), targets: targets.to_vec() }
    }

    pub(super) fn add(&mut self, contender: usize, sample: f64) {
        self.series[contender].samples.push(sample);
    }

    pub(super) fn add_detail(&mut self, contender: usize, name: &'static str, sample: f64) {
        self.series[contender].details.entry(name).or_default().push(sample);
    }

    pub(super) fn subjects(&self) -> impl Iterator<Item = &Series> {
        self.series.iter().filter(|series| series.role == Role::Subject)
    }

    pub(super) fn verdicts(&self) -> impl Iterator<Item = Verdict<'_>> {
        self.targets.iter().flat_map(move |&target| {
            self.subjects().map(move |subject| self.verdict(subject, target))
        })
    }

    /// The best peer is the one that hawser does worst against, over all rounds. Taking the best
    /// of each round would credit the peers with their luck.
    fn verdict<'a>(&'a self, subject: &'a Series, target: Target) -> Verdict<'a> {
        let is_candidate = |series: &&Series| match target {
            Target::OfBest(_) => series.role == Role::Rival,
            Target::Of(peer, _) => series.name == name_of(&peer),
            Target::AtMost(_) => false,
        };
        let ratio = |peer: &'a Series| {
            Some((peer.name.as_str(), Spread::of_ratios(&subject.samples, &peer.samples)?))
        };
        let ratios = self.series.iter().filter(is_candidate).filter_map(ratio);
        let (against, ratio) = ratios.max_by(|a, b| a.1.median.total_cmp(&b.1.median)).unzip();
        let result =
            if let Target::AtMost(_) = target { Spread::of(&subject.samples) } else { ratio };
        Verdict { subject: &subject.name, target, against, result }
    }
}

impl Target {
    pub(super) fn limit(self) -> f64 {
        let (Self::OfBest(limit) | Self::Of(_, limit) | Self::AtMost(limit)) = self;
        limit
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
            // Wins one round by luck.
            ("go", Role::Rival, [18.0, 36.0, 1.0]),
            ("nginx", Role::Rival, [10.0, 20.0, 10.0]),
            ("direct", Role::Reference, [1.0, 2.0, 1.0]),
        ];
        let series = series.map(|(name, role, samples)| Series {
            name: name.to_owned(),
            role,
            samples: samples.to_vec(),
            details: BTreeMap::new(),
        });
        let row =
            Row { title: String::new(), unit: "", series: series.into(), targets: vec![target] };
        let verdict = row.verdicts().next().unwrap();
        (verdict.against.map(str::to_owned), verdict.result.map(|r| r.median), verdict.is_met())
    }

    #[test]
    fn the_best_peer_is_the_hardest_rival_over_all_rounds() {
        assert_eq!(judge(Target::OfBest(0.9)), (Some("nginx".to_owned()), Some(0.9), Some(true)));
        assert_eq!(judge(Target::OfBest(0.88)).2, Some(false));
    }

    #[test]
    fn a_target_may_name_its_peer_or_be_absolute() {
        assert_eq!(
            judge(Target::Of(Peer::Go, 0.7)),
            (Some("go".to_owned()), Some(0.5), Some(true))
        );
        assert_eq!(judge(Target::AtMost(8.0)), (None, Some(9.0), Some(false)));
    }

    #[test]
    fn a_missing_peer_gives_no_verdict() {
        assert_eq!(judge(Target::Of(Peer::HaproxySplice, 1.0)), (None, None, None));
    }
}
