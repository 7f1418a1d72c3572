//! The report as Markdown and as JSON.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::name_of;
use super::perf::Profile;
use super::report::{Report, Row, Series, Target, Verdict};
use super::stats::Spread;
use super::workers::Division;
use crate::table::{self, number};

pub(super) fn markdown(report: &Report) -> String {
    let programs = report.programs.iter().map(|(name, version)| format!("- {name}: {version}\n"));
    let mut sections = vec![format!("{}\n\n{}", report.machine, programs.collect::<String>())];
    sections.extend(report.rows.iter().map(row_table));
    if !report.divisions.is_empty() {
        sections.push(divisions_table(&report.divisions));
    }
    sections.extend(report.profiles.iter().map(profile_table));
    sections.push(targets_table(report));
    sections.push(report.notes.iter().map(|note| format!("- {note}\n")).collect());
    sections.join("\n").trim_end().to_owned()
}

fn row_table(row: &Row) -> String {
    let details: BTreeSet<&str> =
        row.series.iter().flat_map(|series| series.details.keys().copied()).collect();
    let subjects: Vec<&Series> = row.subjects().filter(|_| row.series.len() > 1).collect();
    let mut heading = vec!["Proxy".to_owned(), row.unit.to_owned()];
    heading.extend(subjects.iter().map(|subject| format!("{} / this", subject.name)));
    heading.extend(details.iter().map(|&name| name.to_owned()));

    let median = |samples: &[f64]| Spread::of(samples).map(|spread| number(spread.median));
    let line = |series: &Series| {
        let mut cells = vec![Some(series.name.clone()), median(&series.samples)];
        cells.extend(subjects.iter().map(|subject| {
            let ratio = Spread::of_ratios(&subject.samples, &series.samples);
            ratio.filter(|_| subject.name != series.name).map(with_spread)
        }));
        cells.extend(details.iter().map(|name| median(series.details.get(name)?)));
        cells.into_iter().map(Option::unwrap_or_default).collect()
    };
    let lines: Vec<_> = [heading].into_iter().chain(row.series.iter().map(line)).collect();
    format!("### {}\n\n{}", row.title, table::markdown(&lines))
}

fn divisions_table(divisions: &[Division]) -> String {
    let heading = [
        "Proxy",
        "Workers",
        "Connections each",
        "MB relayed each",
        "CPU ms each",
        "MB resident at start",
        "MB resident under load",
    ];
    let list = |values: &[f64]| values.iter().map(|&v| number(v)).collect::<Vec<_>>().join(" ");
    let line = |division: &Division| {
        vec![
            division.name.clone(),
            division.cpu_ms.len().to_string(),
            list(&division.connections),
            list(&division.relayed_mb),
            list(&division.cpu_ms),
            number(division.resident_at_start_mb),
            number(division.resident_under_load_mb),
        ]
    };
    let heading = heading.map(str::to_owned).into();
    let lines: Vec<_> = [heading].into_iter().chain(divisions.iter().map(line)).collect();
    format!("### Each worker's share\n\n{}", table::markdown(&lines))
}

fn profile_table(profile: &Profile) -> String {
    let shares = [
        ("kernel", profile.kernel_percent),
        ("kernel, in or below TCP", profile.tcp_percent),
        ("user space", 100.0 - profile.kernel_percent),
    ];
    let hottest = profile.hottest.iter().map(|(symbol, share)| (symbol.as_str(), *share));
    let mut lines = vec![vec!["Where".to_owned(), format!("% of {} samples", profile.samples)]];
    lines.extend(
        shares
            .into_iter()
            .chain(hottest)
            .map(|(at, share)| vec![at.to_owned(), format!("{share:.1}")]),
    );
    format!("### Profile: {}\n\n{}", profile.path.display(), table::markdown(&lines))
}

fn targets_table(report: &Report) -> String {
    let heading = ["Workload", "Proxy", "Median (quartiles)", "Of", "At most", "Verdict"];
    let mut lines = vec![heading.map(str::to_owned).into()];
    for row in &report.rows {
        lines.extend(row.verdicts().map(|verdict| {
            let outcome = match verdict.is_met() {
                Some(true) => "met",
                Some(false) => "MISSED",
                None => "not measured",
            };
            vec![
                row.title.clone(),
                verdict.subject.to_owned(),
                verdict.result.map(with_spread).unwrap_or_default(),
                basis(row, &verdict),
                verdict.target.limit().to_string(),
                outcome.to_owned(),
            ]
        }));
    }
    format!("### Targets\n\n{}", table::markdown(&lines))
}

fn basis(row: &Row, verdict: &Verdict) -> String {
    match verdict.target {
        Target::OfBest(_) => format!("best peer: {}", verdict.against.unwrap_or("none")),
        Target::Of(peer, _) => name_of(&peer),
        Target::AtMost(_) => row.unit.to_owned(),
    }
}

fn with_spread(Spread { low, median, high }: Spread) -> String {
    if low == high {
        return number(median);
    }
    format!("{} ({} to {})", number(median), number(low), number(high))
}

pub(super) fn json(report: &Report) -> String {
    let report = json!({
        "machine": report.machine,
        "programs": report.programs,
        "rows": report.rows.iter().map(row_json).collect::<Value>(),
        "workers": report.divisions,
        "profiles": report.profiles,
        "notes": report.notes,
    });
    format!("{report:#}")
}

fn row_json(row: &Row) -> Value {
    let series = row.series.iter().map(|series| {
        let ratio = |subject: &Series| {
            (subject.name.clone(), json!(Spread::of_ratios(&subject.samples, &series.samples)))
        };
        json!({
            "proxy": series.name,
            "value": Spread::of(&series.samples),
            "ratio_of": row.subjects().map(ratio).collect::<Value>(),
            "samples": series.samples,
            "details": series.details,
        })
    });
    let targets = row.verdicts().map(|verdict| {
        json!({
            "proxy": verdict.subject,
            "result": verdict.result,
            "of": basis(row, &verdict),
            "at_most": verdict.target.limit(),
            "met": verdict.is_met(),
        })
    });
    json!({
        "title": row.title,
        "unit": row.unit,
        "series": series.collect::<Value>(),
        "targets": targets.collect::<Value>(),
    })
}
