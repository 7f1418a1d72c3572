//! Draws an SVG chart, with a panel of bars for each row that compares hawser with peers.

use super::contender::Role;
use super::report::{Report, Row, Target};
use super::stats::Spread;

const COLUMNS: usize = 2;
const PANEL_WIDTH: usize = 470;
const HEADING_HEIGHT: usize = 60;
const LINE_HEIGHT: usize = 18;
const BARS_LEFT: f64 = 115.0;
const BARS_WIDTH: f64 = 290.0;
/// Longer bars are cut off, so that small differences stay visible.
const RATIO_MAX: f64 = 3.0;

struct Bar<'a> {
    name: &'a str,
    role: Role,
    ratio: Spread,
}

pub(super) fn svg(report: &Report) -> String {
    let is_relative = |target: &Target| !matches!(target, Target::AtMost(_));
    let rows = report.rows.iter().filter(|row| row.targets.iter().any(is_relative));
    let panels: Vec<(&Row, Vec<Bar>)> = rows.map(|row| (row, bars(row))).collect();
    let mut body = String::new();
    let mut height = HEADING_HEIGHT;
    for side_by_side in panels.chunks(COLUMNS) {
        let mut most_bars = 0;
        for (column, (row, bars)) in side_by_side.iter().enumerate() {
            let left = column * PANEL_WIDTH;
            let content = panel(&row.title, bars);
            body += &format!("<g transform='translate({left} {height})'>\n{content}</g>\n");
            most_bars = most_bars.max(bars.len());
        }
        height += (most_bars + 2) * LINE_HEIGHT;
    }
    let width = COLUMNS * PANEL_WIDTH;
    let machine = escape(&report.machine);
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{width}' height='{height}' \
         viewBox='0 0 {width} {height}' font-family='sans-serif' font-size='12' fill='#1f2328'>
<rect width='100%' height='100%' fill='white'/>
<text x='10' y='22' font-size='15' font-weight='bold'>Cost relative to hawser: shorter is better</text>
<text x='10' y='40' fill='#59636e'>Medians and quartiles of paired rounds. {machine}</text>
{body}</svg>\n"
    )
}

fn bars(row: &Row) -> Vec<Bar<'_>> {
    let bars = row.series.iter().filter_map(|series| {
        let ratio = row.ratio(series, &row.series[0])?;
        Some(Bar { name: &series.name, role: series.role, ratio })
    });
    bars.collect()
}

fn panel(title: &str, bars: &[Bar]) -> String {
    let x = |ratio: f64| BARS_LEFT + BARS_WIDTH * ratio.min(RATIO_MAX) / RATIO_MAX;
    let mut panel = format!("<text x='10' y='12' font-weight='bold'>{}</text>\n", escape(title));
    for (index, Bar { name, role, ratio }) in bars.iter().enumerate() {
        let colour = match role {
            Role::Subject => "#0969da",
            Role::Fallback => "#80ccff",
            Role::Competitor => "#8c959f",
            Role::Reference => "#d0d7de",
        };
        let top = (index + 1) * LINE_HEIGHT + 2;
        let middle = top + 7;
        let baseline = top + 11;
        let median = ratio.median;
        let width = x(median) - BARS_LEFT;
        let low = x(ratio.low);
        let high = x(ratio.high);
        let name_end = BARS_LEFT - 6.0;
        let value_start = high.max(x(1.0)) + 5.0;
        panel += &format!(
            "<text x='{name_end}' y='{baseline}' text-anchor='end'>{name}</text>\
             <rect x='{BARS_LEFT}' y='{top}' width='{width:.1}' height='14' fill='{colour}'/>\
             <path d='M{low:.1} {middle}H{high:.1}' stroke='#1f2328'/>\
             <text x='{value_start:.1}' y='{baseline}'>{median:.2}</text>\n"
        );
    }
    let parity = x(1.0);
    let length = bars.len() * LINE_HEIGHT;
    panel += &format!(
        "<path d='M{parity:.1} {LINE_HEIGHT}v{length}' stroke='#0969da' stroke-dasharray='2'/>\n"
    );
    panel
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;")
}
