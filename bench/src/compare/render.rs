//! Formats the report as Markdown and as JSON.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::choices::name_of;
use super::profile::Profile;
use super::report::{Report, Row, Series, Target, Verdict, WorkerShares};
use super::stats::Spread;
use crate::table::{self, number};

pub(super) fn markdown(report: &Report) -> String {
    let programs = report.programs.iter().map(|(name, version)| format!("- {name}: {version}\n"));
    let mut sections = vec![format!("{}\n\n{}", report.machine, programs.collect::<String>())];
    sections.extend(report.rows.iter().map(row_table));
    if !report.worker_shares.is_empty() {
        sections.push(worker_shares_table(&report.worker_shares));
    }
    sections.extend(report.profiles.iter().map(profile_table));
    sections.push(targets_table(report));
    sections.push(report.notes.iter().map(|note| format!("- {note}\n")).collect());
    sections.join("\n").trim_end().to_owned()
}

fn row_table(row: &Row) -> String {
    let details: BTreeSet<&str> =
        row.series.iter().flat_map(|series| series.details.keys().copied()).collect();
    // A row with one contender has no ratios to show.
    let subjects: Vec<&Series> =
        if row.series.len() > 1 { row.subjects().collect() } else { Vec::new() };
    let mut heading = vec!["Proxy".to_owned(), row.unit.to_owned()];
    heading.extend(subjects.iter().map(|subject| format!("{} / this", subject.name)));
    heading.extend(details.iter().map(|&name| name.to_owned()));

    let mut lines = vec![heading];
    for series in &row.series {
        let mut cells = vec![series.name.clone(), median_cell(&series.samples)];
        for subject in &subjects {
            cells.push(ratio_cell(row, subject, series));
        }
        for name in &details {
            let samples = series.details.get(name).map(Vec::as_slice).unwrap_or_default();
            cells.push(median_cell(samples));
        }
        lines.push(cells);
    }
    format!("### {}\n\n{}", row.title, table::markdown(&lines))
}

fn median_cell(samples: &[f64]) -> String {
    Spread::of(samples).map(|spread| number(spread.median)).unwrap_or_default()
}

fn ratio_cell(row: &Row, subject: &Series, other: &Series) -> String {
    if subject.name == other.name {
        return String::new();
    }
    row.ratio(subject, other).map(with_spread).unwrap_or_default()
}

fn worker_shares_table(worker_shares: &[WorkerShares]) -> String {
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
    let mut lines = vec![heading.map(str::to_owned).into()];
    for shares in worker_shares {
        lines.push(vec![
            shares.name.clone(),
            shares.cpu_ms.len().to_string(),
            list(&shares.connections),
            list(&shares.relayed_mb),
            list(&shares.cpu_ms),
            number(shares.resident_at_start_mb),
            number(shares.resident_under_load_mb),
        ]);
    }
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
    for (place, share) in shares.into_iter().chain(hottest) {
        lines.push(vec![place.to_owned(), format!("{share:.1}")]);
    }
    format!("### Profile: {}\n\n{}", profile.path.display(), table::markdown(&lines))
}

fn targets_table(report: &Report) -> String {
    let heading = ["Workload", "Proxy", "Median (quartiles)", "Of", "At most", "Verdict"];
    let mut lines = vec![heading.map(str::to_owned).into()];
    lines.extend(verdict_lines(&report.rows));
    format!("### Targets\n\n{}", table::markdown(&lines))
}

/// Returns one plain line for each verdict.
pub(super) fn progress(rows: &[Row]) -> String {
    verdict_lines(rows).iter().map(|cells| format!("    {}\n", cells.join(" | "))).collect()
}

fn verdict_lines(rows: &[Row]) -> Vec<Vec<String>> {
    let mut lines = Vec::new();
    for row in rows {
        for verdict in row.verdicts() {
            let outcome = match verdict.is_met() {
                Some(true) => "met",
                Some(false) => "MISSED",
                None => "not measured",
            };
            lines.push(vec![
                row.title.clone(),
                verdict.subject.to_owned(),
                verdict.result.map(with_spread).unwrap_or_default(),
                basis(row, &verdict),
                verdict.target.limit().to_string(),
                outcome.to_owned(),
            ]);
        }
    }
    lines
}

/// Returns what a target's limit refers to: a peer for a ratio, and otherwise the row's unit.
fn basis(row: &Row, verdict: &Verdict) -> String {
    match verdict.target {
        Target::RatioToBest(_) => format!("best peer: {}", verdict.against.unwrap_or("none")),
        Target::RatioTo(peer, _) => name_of(&peer),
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
        "workers": report.worker_shares,
        "profiles": report.profiles,
        "notes": report.notes,
    });
    format!("{report:#}")
}

fn row_json(row: &Row) -> Value {
    let series = row.series.iter().map(|series| {
        let ratio = |subject: &Series| (subject.name.clone(), json!(row.ratio(subject, series)));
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
