//! Collects samples, and prints them as a table or as JSON.

use serde_json::json;

use super::Contender;

/// Something measured. For every one of them, less is better.
struct Figure {
    name: String,
    unit: &'static str,
    /// In the order of [`Contender::ALL`].
    samples: [Vec<f64>; 3],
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
        let index = self.0.iter().position(|figure| figure.name == name).unwrap_or_else(|| {
            self.0.push(Figure { name: name.to_owned(), unit, samples: Default::default() });
            self.0.len() - 1
        });
        self.0[index].samples[contender as usize].push(sample);
    }

    pub(super) fn json(&self) -> String {
        let entries = self.0.iter().flat_map(|figure| {
            Contender::ALL.iter().zip(&figure.samples).filter_map(|(contender, samples)| {
                let (median, worst) = median_and_worst(samples)?;
                Some(json!({
                    "figure": figure.name, "unit": figure.unit, "proxy": contender.name(),
                    "median": median, "worst": worst, "samples": samples,
                }))
            })
        });
        format!("{:#}", entries.collect::<serde_json::Value>())
    }

    /// Markdown, with aligned columns.
    pub(super) fn table(&self) -> String {
        let [hawser, hasty, haproxy] = Contender::ALL.map(Contender::name);
        let header = ["Median (worst)", "Unit", hawser, hasty, haproxy, "hawser / HAProxy"];
        let rows: Vec<_> =
            [header.map(String::from)].into_iter().chain(self.0.iter().map(Figure::row)).collect();
        let width = |column: usize| rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
        let line = |cells: &[String; 6]| {
            let padded = cells
                .iter()
                .enumerate()
                .map(|(column, cell)| format!("| {cell:0$} ", width(column)));
            padded.collect::<String>() + "|"
        };
        let mut lines: Vec<String> = rows.iter().map(line).collect();
        lines.insert(1, line(&std::array::from_fn(|column| "-".repeat(width(column)))));
        lines.join("\n")
    }
}

impl Figure {
    fn row(&self) -> [String; 6] {
        let [hawser, hasty, haproxy] =
            self.samples.each_ref().map(|samples| match median_and_worst(samples) {
                None => String::new(),
                Some((only, _)) if samples.len() == 1 => format!("{only:.2}"),
                Some((median, worst)) => format!("{median:.2} ({worst:.2})"),
            });
        let median = |contender: Contender| {
            median_and_worst(&self.samples[contender as usize]).map(|pair| pair.0)
        };
        let ratio = match (median(Contender::Hawser), median(Contender::TunedHaproxy)) {
            (Some(ours), Some(theirs)) if theirs > 0.0 => format!("{:.2}", ours / theirs),
            _ => String::new(),
        };
        [self.name.clone(), self.unit.to_owned(), hawser, hasty, haproxy, ratio]
    }
}

fn median_and_worst(samples: &[f64]) -> Option<(f64, f64)> {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    let worst = *sorted.last()?;
    Some((sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2]), worst))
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
        assert_eq!(report.0[0].row(), ["gap", "s", "1.50 (4.00)", "", "3.00", "0.50"]);
    }
}
