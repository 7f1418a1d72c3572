//! Markdown tables with aligned columns.

/// The first row is the heading.
pub(crate) fn markdown(rows: &[Vec<String>]) -> String {
    let Some((heading, body)) = rows.split_first() else { return String::new() };
    let mut widths = vec![0; heading.len()];
    for row in rows {
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = cell.len().max(*width);
        }
    }
    let rule: Vec<String> = widths.iter().map(|&width| "-".repeat(width)).collect();

    let mut table = line(heading, &widths);
    table += &line(&rule, &widths);
    for row in body {
        table += &line(row, &widths);
    }
    table
}

fn line(cells: &[String], widths: &[usize]) -> String {
    let mut line = String::new();
    for (cell, &width) in cells.iter().zip(widths) {
        line += &format!("| {cell:width$} ");
    }
    line + "|\n"
}

/// Formats `value` with about three significant digits, and no exponent.
pub(crate) fn number(value: f64) -> String {
    let decimals = match value.abs() {
        whole if whole.fract() == 0.0 => 0,
        100.0.. => 0,
        10.0.. => 1,
        1.0.. => 2,
        _ => 3,
    };
    format!("{value:.decimals$}")
}
