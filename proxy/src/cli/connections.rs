//! `hawser connections`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use hawser_net::text::count;

use super::short_names::ShortNames;
use super::status::format_age;
use super::terminal::{Terminal, clean};
use crate::admin::client;
use crate::admin::protocol::{ConnectionList, ConnectionStatus, Request};
use crate::failure::Failure;

const HEADINGS: [&str; 7] =
    ["SERVICE", "CLIENT", "BACKEND", "AGE", "IDLE", "FROM-CLIENT", "FROM-BACKEND"];
/// The columns after these hold numbers, and are aligned to the right.
const TEXT_COLUMNS: usize = 3;

type Row = [String; HEADINGS.len()];

pub(super) fn run(control: Option<PathBuf>, json: bool) -> Result<(), Failure> {
    let socket = client::find(control)?;
    let ConnectionList { mut connections, left_out } = client::ask(&socket, &Request::Connections)?;
    connections.sort_by(|a, b| b.age_seconds.total_cmp(&a.age_seconds));

    let mut terminal = Terminal::new();
    if json {
        for connection in &connections {
            terminal.line(&serde_json::to_string(connection).unwrap_or_default());
        }
    } else {
        let short_names = ShortNames::ask(&socket);
        for connection in &mut connections {
            short_names.shorten(&mut connection.service);
        }
        show_table(&mut terminal, &connections);
    }
    terminal.print()?;
    if left_out > 0 {
        let left_out = count(left_out, "more connection");
        let _ = writeln!(io::stderr(), "hawser: the list is at its limit, and lacks {left_out}");
    }
    Ok(())
}

fn show_table(terminal: &mut Terminal, connections: &[ConnectionStatus]) {
    let mut rows = vec![HEADINGS.map(str::to_owned)];
    rows.extend(connections.iter().map(row));
    let mut widths = [0; HEADINGS.len()];
    for row in &rows {
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = cell.len().max(*width);
        }
    }
    for row in &rows {
        let mut cells = Vec::new();
        for (column, (cell, width)) in row.iter().zip(widths).enumerate() {
            let padding = " ".repeat(width - cell.len());
            let is_text = column < TEXT_COLUMNS;
            cells.push(if is_text { format!("{cell}{padding}") } else { padding + cell });
        }
        terminal.line(&cells.join("  "));
    }
}

fn row(connection: &ConnectionStatus) -> Row {
    let time = |seconds| format_age(Duration::try_from_secs_f64(seconds).unwrap_or_default());
    let cells = [
        connection.service.as_deref().map(clean),
        connection.client.map(|client| client.to_string()),
        connection.backend.as_deref().map(clean),
        Some(time(connection.age_seconds)),
        connection.idle_seconds.map(time),
        Some(connection.bytes_from_client.to_string()),
        Some(connection.bytes_from_backend.to_string()),
    ];
    cells.map(|cell| cell.unwrap_or_else(|| "-".to_owned()))
}
