//! `hawser status` and `hawser events`.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use hawser_health::AdminState;
use hawser_health::text::count;

use super::terminal::{Style, Terminal, clean, print};
use crate::admin::client;
use crate::admin::protocol::{BackendStatus, Event, Request, ServiceStatus, Status};
use crate::failure::Failure;

const WATCH_INTERVAL: Duration = Duration::from_secs(1);
/// A longer address has a line of its own, so that the table fits 80 columns.
const ADDRESS_COLUMNS_MAX: usize = 30;
const CLEAR_SCREEN: &str = "\x1b[H\x1b[J";

pub(super) fn status(control: Option<PathBuf>, json: bool, watch: bool) -> Result<(), Failure> {
    let place = client::find(control)?;
    let mut status = ask(&place);
    if !watch || status.is_err() {
        let status = status?;
        return if json {
            print(&format!("{:#}\n", serde_json::json!(status)))
        } else {
            table(&status).print()
        };
    }
    // Until interrupted. A restart of hawser is something to watch, not a reason to end.
    loop {
        if Terminal::new().is_interactive() && !json {
            print(CLEAR_SCREEN)?;
        }
        match status {
            Ok(status) if json => print(&format!("{}\n", serde_json::json!(status)))?,
            Ok(status) => table(&status).fit_to_screen().print()?,
            Err(failure) if json => return Err(failure),
            Err(failure) => print(&format!("{}\n", failure.line()))?,
        }
        std::thread::sleep(WATCH_INTERVAL);
        status = ask(&place);
    }
}

fn ask(place: &Path) -> Result<Status, Failure> {
    client::ask(place, &Request::Status)
}

pub(super) fn events(control: Option<PathBuf>, json: bool) -> Result<(), Failure> {
    let events: Vec<Event> = client::ask(&client::find(control)?, &Request::Events)?;
    let mut terminal = Terminal::new();
    let first_service = events.iter().find_map(|event| event.service.as_ref());
    let has_several = events
        .iter()
        .any(|event| event.service.is_some() && event.service.as_ref() != first_service);
    for event in &events {
        if json {
            terminal.line(&serde_json::json!(event).to_string());
            continue;
        }
        let time =
            format!("{}  ", clean(event.time.get(..19).unwrap_or_default()).replace('T', " "));
        let label = match &*event.event {
            "evicted" | "would_evict" => terminal.paint(Style::Bad, &time),
            "held" => terminal.paint(Style::Doubtful, &time),
            _ => time.clone(),
        };
        let service =
            event.service.as_ref().filter(|_| has_several).map(|service| format!("{service}: "));
        terminal.paragraph(
            &label,
            time.len(),
            &format!("{}{}", service.unwrap_or_default(), event.message),
        );
    }
    terminal.print()
}

fn table(status: &Status) -> Terminal {
    let mut terminal = Terminal::new();
    let Status { version, pid, driver, workers, connections, .. } = status;
    let work = if status.observing {
        "observing only".to_owned()
    } else {
        count(connections, "connection")
    };
    terminal.paragraph(
        "",
        0,
        &format!("hawser {version}, pid {pid}, {} on {driver}, {work}", count(workers, "worker")),
    );
    if driver != "uring" {
        terminal.paragraph("", 2, &status.driver_reason);
    }
    for note in &status.notes {
        terminal.paragraph("", 2, note);
    }
    for service in &status.services {
        terminal.line("");
        show_service(&mut terminal, service);
    }
    terminal
}

fn show_service(terminal: &mut Terminal, service: &ServiceStatus) {
    let ports = service.ports.iter().map(|port| match (port.listening, port.shared) {
        (false, _) => format!(" {} (not listening)", port.address),
        (true, true) => format!(" {} (shared)", port.address),
        (true, false) => format!(" {}", port.address),
    });
    let name = clean(&service.name);
    let ports: String = ports.collect();
    terminal.paragraph(
        &format!("{} ", terminal.paint(Style::Bold, &name)),
        name.len() + 1,
        &if ports.is_empty() { ports } else { format!("on{ports}") },
    );
    for port in service.ports.iter().filter(|port| port.bypassing > 0) {
        let warning = format!(
            "bypassing hawser on {}: {}; restart the rke2 or k3s service to move them",
            port.address,
            count(port.bypassing, "connection")
        );
        terminal.paragraph(&terminal.paint(Style::Doubtful, "  ! "), 4, &warning);
    }
    if service.backends.is_empty() {
        return terminal.line("  no backend is known yet");
    }
    let width = service
        .backends
        .iter()
        .map(|backend| backend.address.len())
        .filter(|&width| width <= ADDRESS_COLUMNS_MAX)
        .fold("BACKEND".len(), usize::max);
    terminal.line(&format!(
        "  {:width$}  {:10}  {:>5}  {:>8}  {:>5}  SOURCE",
        "BACKEND", "STATE", "SINCE", "LATENCY", "CONNS"
    ));
    for backend in &service.backends {
        show_backend(terminal, backend, width);
    }
}

fn show_backend(terminal: &mut Terminal, backend: &BackendStatus, width: usize) {
    let style = match &*backend.state {
        "ready" => Style::Good,
        "not-ready" | "down" => Style::Bad,
        _ => Style::Doubtful,
    };
    let state = terminal.paint(style, &format!("{:10}", clean(&backend.state)));
    let since = humantime::parse_rfc3339(&backend.since)
        .ok()
        .and_then(|since| SystemTime::now().duration_since(since).ok());
    let latency = backend.latency_seconds.map_or_else(
        || "-".to_owned(),
        |seconds| match seconds * 1e3 {
            millis @ ..100.0 => format!("{millis:.1} ms"),
            millis => format!("{millis:.0} ms"),
        },
    );
    let (mut address, source, since) =
        (clean(&backend.address), clean(&backend.source), roughly(since.unwrap_or_default()));
    if address.len() > width {
        terminal.line(&format!("  {}", std::mem::take(&mut address)));
    }
    terminal.line(&format!(
        "  {address:width$}  {state}  {since:>5}  {latency:>8}  {:>5}  {source}",
        backend.connections
    ));
    if let Some(word) = backend.operator {
        let word = if word == AdminState::Drained { "drained" } else { "evicted" };
        terminal.paragraph(
            &format!("    {} ", terminal.paint(Style::Doubtful, word)),
            5 + word.len(),
            "by an operator, until `hawser enable`",
        );
    }
    terminal.paragraph("", 4, &backend.reason);
}

fn roughly(time: Duration) -> String {
    match time.as_secs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7_200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3_600),
        seconds => format!("{}d", seconds / 86_400),
    }
}
