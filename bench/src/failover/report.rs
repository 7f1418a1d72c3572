//! Collects samples, and prints them as a table or as JSON.

use serde_json::json;

use super::contender::Contender;
use crate::table;

/// One row of the report. In every row, lower is better.
struct Figure {
    name: String,
    unit: &'static str,
    /// Each contender's samples, in the order of [`Contender::ALL`].
    samples: [Vec<f64>; Contender::ALL.len()],
}

#[derive(Default)]
pub(super) struct Report(Vec<Figure>);

impl Report {
    pub(super) fn add(
        &mut self,
        name: &str,
        unit: &'static str,
        contender: Contender,
        sample: f64,
    ) {
        eprintln!("  {name}, {}: {sample:.2} {unit}", contender.name());
        let index = match self.0.iter().position(|figure| figure.name == name) {
            Some(index) => index,
            None => {
                self.0.push(Figure { name: name.to_owned(), unit, samples: Default::default() });
                self.0.len() - 1
            }
        };
        self.0[index].samples[contender as usize].push(sample);
    }

    pub(super) fn json(&self) -> String {
        let mut entries = Vec::new();
        for figure in &self.0 {
            for (contender, samples) in Contender::ALL.iter().zip(&figure.samples) {
                let Some((median, worst)) = median_and_worst(samples) else { continue };
                entries.push(json!({
                    "figure": figure.name, "unit": figure.unit, "proxy": contender.name(),
                    "median": median, "worst": worst, "samples": samples,
                }));
            }
        }
        format!("{:#}", json!(entries))
    }

    /// Returns a Markdown table, without a final newline.
    pub(super) fn table(&self) -> String {
        let mut header = vec!["Median (worst)", "Unit"];
        header.extend(Contender::ALL.map(Contender::name));
        header.push("hawser / HAProxy");
        let mut rows = vec![header.into_iter().map(String::from).collect()];
        for figure in &self.0 {
            rows.push(figure.row());
        }
        table::markdown(&rows).trim_end().to_owned()
    }
}

impl Figure {
    fn row(&self) -> Vec<String> {
        let cells = self.samples.each_ref().map(|samples| match median_and_worst(samples) {
            None => String::new(),
            Some((only, _)) if samples.len() == 1 => format!("{only:.2}"),
            Some((median, worst)) => format!("{median:.2} ({worst:.2})"),
        });
        let median = |contender: Contender| {
            median_and_worst(&self.samples[contender as usize]).map(|(median, _)| median)
        };
        let ratio = match (median(Contender::Hawser), median(Contender::TunedHaproxy)) {
            (Some(ours), Some(theirs)) if theirs > 0.0 => format!("{:.2}", ours / theirs),
            _ => String::new(),
        };
        let mut row = vec![self.name.clone(), self.unit.to_owned()];
        row.extend(cells);
        row.push(ratio);
        row
    }
}

fn median_and_worst(samples: &[f64]) -> Option<(f64, f64)> {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    let worst = *sorted.last()?;
    let lower_middle = sorted[(sorted.len() - 1) / 2];
    let upper_middle = sorted[sorted.len() / 2];
    Some((lower_middle.midpoint(upper_middle), worst))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_shows_medians_worst_cases_and_their_ratio() {
        let mut report = Report::default();
        for sample in [4.0, 1.0, 2.0, 1.0] {
            report.add("gap", "s", Contender::Hawser, sample);
        }
        report.add("gap", "s", Contender::TunedHaproxy, 3.0);
        assert_eq!(report.0[0].row(), ["gap", "s", "1.50 (4.00)", "", "", "3.00", "0.50"]);
    }
}
