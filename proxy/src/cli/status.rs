//! `hawser status`.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use hawser_net::text::count;
use serde_json::json;

use super::orders;
use super::terminal::{Style, Terminal, clean, print};
use crate::admin::protocol::{
    BackendStatus, FailedServerStatus, PortStatus, Request, ServiceStatus, Status,
};
use crate::admin::{client, unprotected};
use crate::failure::Failure;

const WATCH_INTERVAL: Duration = Duration::from_secs(1);
/// A longer address gets a line of its own, so that the table fits 80 columns.
const ADDRESS_COLUMNS_MAX: usize = 29;
const CLEAR_SCREEN: &str = "\x1b[H\x1b[J";

pub(super) fn status(control: Option<PathBuf>, json: bool, watch: bool) -> Result<(), Failure> {
    let socket = client::find(control)?;
    let status = fetch_status(&socket)?;
    match (watch, json) {
        (false, false) => table(&status).print(),
        (false, true) => print(&format!("{:#}\n", json!(status))),
        (true, false) => watch_table(&socket, status),
        (true, true) => watch_json(&socket, status),
    }
}

fn fetch_status(socket: &Path) -> Result<Status, Failure> {
    Ok(client::ask(socket, &Request::Status)?)
}

/// Runs until it is interrupted. It shows an error and goes on, because hawser may be restarting.
fn watch_table(socket: &Path, first: Status) -> Result<(), Failure> {
    let mut status = Ok(first);
    loop {
        if io::stdout().is_terminal() {
            print(CLEAR_SCREEN)?;
        }
        match &status {
            Ok(status) => table(status).fit_to_screen().print()?,
            Err(failure) => print(&format!("{}\n", Failure::line(failure)))?,
        }
        std::thread::sleep(WATCH_INTERVAL);
        status = fetch_status(socket);
    }
}

/// Prints one object on each line, until it is interrupted or hawser cannot be reached.
fn watch_json(socket: &Path, mut status: Status) -> Result<(), Failure> {
    loop {
        print(&format!("{}\n", json!(status)))?;
        std::thread::sleep(WATCH_INTERVAL);
        status = fetch_status(socket)?;
    }
}

fn table(status: &Status) -> Terminal {
    let mut terminal = Terminal::new();
    show_unprotected(&mut terminal, status);
    let Status { version, pid, driver, .. } = status;
    let workers = count(status.workers, "worker");
    let activity = if status.observing {
        "observing only".to_owned()
    } else {
        count(status.connections, "connection")
    };
    let heading = format!("hawser {version}, pid {pid}, {workers} on {driver}, {activity}");
    terminal.paragraph("", 0, &heading);
    if driver != "uring" {
        terminal.paragraph("", 2, &status.driver_reason);
    }
    for warning in &status.warnings {
        terminal.paragraph(&terminal.paint(Style::Warning, "  ! "), 4, warning);
    }
    for note in &status.notes {
        let is_shown_above = status.unprotected.iter().any(|entry| note.contains(&entry.cause));
        if !is_shown_above {
            terminal.paragraph("", 2, note);
        }
    }
    let mut ports = status.services.iter().flat_map(|service| &service.ports);
    if let Some(reason) = ports.find_map(|port| port.reclaim_reason.as_ref()) {
        terminal.paragraph("", 2, &format!("connections cannot be reclaimed: {reason}"));
    }
    for service in &status.services {
        terminal.line("");
        show_ports(&mut terminal, service);
        show_backends(&mut terminal, service);
        show_failed_servers(&mut terminal, service);
        orders::show_unlisted(&mut terminal, &service.orders);
    }
    let mut backends = status.services.iter().flat_map(|service| &service.backends);
    if backends.any(|backend| backend.gets_new_connections) {
        terminal.line("");
        terminal.line("* gets new connections");
    }
    terminal
}

fn show_unprotected(terminal: &mut Terminal, status: &Status) {
    const LABEL: &str = "UNPROTECTED: ";
    const REMEDY_LABEL: &str = "     remedy: ";
    for summary in unprotected::summarize(&status.unprotected) {
        terminal.paragraph(&terminal.paint(Style::Bad, LABEL), LABEL.len(), &summary.text);
        if let Some(remedy) = &summary.remedy {
            terminal.paragraph(REMEDY_LABEL, REMEDY_LABEL.len(), remedy);
        }
    }
    if !status.unprotected.is_empty() {
        terminal.line("");
    }
}

fn show_ports(terminal: &mut Terminal, service: &ServiceStatus) {
    let name = clean(service.shown_name());
    let label = format!("{} ", terminal.paint(Style::Heading, &name));
    let ports: Vec<_> = service.ports.iter().map(describe_port).collect();
    let mut parts = Vec::new();
    if !ports.is_empty() {
        parts.push(format!("on {}", ports.join(" ")));
    }
    parts.extend(service.balance.iter().map(|balance| format!("by {balance}")));
    terminal.paragraph(&label, name.len() + 1, &parts.join(" "));

    for port in service.ports.iter().filter(|port| port.bypassing > 0) {
        let connections = count(port.bypassing, "connection");
        let warning = format!("bypassing hawser on {}: {connections}", port.address);
        terminal.paragraph(&terminal.paint(Style::Warning, "  ! "), 4, &warning);
    }
}

fn describe_port(port: &PortStatus) -> String {
    if !port.listening {
        format!("{} (not listening)", port.address)
    } else if port.shared {
        format!("{} (shared)", port.address)
    } else {
        port.address.to_string()
    }
}

fn show_backends(terminal: &mut Terminal, service: &ServiceStatus) {
    let backends = &service.backends;
    if backends.is_empty() {
        terminal.line("  no backend is known yet");
        return;
    }
    let width = backends
        .iter()
        .map(|backend| backend.address.len())
        .filter(|&width| width <= ADDRESS_COLUMNS_MAX)
        .fold("BACKEND".len(), usize::max);
    terminal.line(&format!(
        "  {:width$}  {:10}  {:>5}  {:>9}  {:>5}  SOURCE",
        "BACKEND", "STATE", "SINCE", "HEARTBEAT", "CONNS"
    ));
    let (in_service, taken_out): (Vec<_>, Vec<_>) =
        backends.iter().partition(|backend| backend.admin_state.is_none());
    for backend in in_service.into_iter().chain(taken_out) {
        show_backend(terminal, backend, width);
        orders::show(terminal, service, backend);
        terminal.paragraph("", 4, &backend.reason);
    }
}

/// Shows the failed servers that are not in the table any more.
fn show_failed_servers(terminal: &mut Terminal, service: &ServiceStatus) {
    for server in &service.failed {
        if !service.backends.iter().any(|backend| backend.address == server.address) {
            let age = format_age(age_of(&server.since).unwrap_or_default());
            let FailedServerStatus { address, state, .. } = server;
            let text = format!("{address} became {state} {age} ago, and is no longer listed");
            terminal.paragraph(&terminal.paint(Style::Bad, "  ! "), 4, &text);
        }
    }
}

/// `width` is that of the column of addresses.
fn show_backend(terminal: &mut Terminal, backend: &BackendStatus, width: usize) {
    let mut address = clean(&backend.address);
    let mut mark = if backend.gets_new_connections { '*' } else { ' ' };
    if address.len() > width {
        terminal.line(&format!("{mark} {address}"));
        mark = ' ';
        address.clear();
    }
    let style = match backend.state.as_str() {
        "ready" => Style::Good,
        "not-ready" | "down" => Style::Bad,
        _ => Style::Warning,
    };
    let state = terminal.paint(style, &format!("{:10}", clean(&backend.state)));
    let since = format_age(age_of(&backend.since).unwrap_or_default());
    let latency = format_latency(backend.heartbeat_seconds);
    let connections = backend.connections;
    let source = clean(&backend.source);
    terminal.line(&format!(
        "{mark} {address:width$}  {state}  {since:>5}  {latency:>9}  {connections:>5}  {source}"
    ));
    if let Some(preference) = describe_preference(backend) {
        terminal.paragraph("", 4, &preference);
    }
}

fn describe_preference(backend: &BackendStatus) -> Option<String> {
    let mut parts = Vec::new();
    if backend.backup {
        parts.push("backup".to_owned());
    }
    if let Some(weight @ 2..) = backend.weight {
        parts.push(format!("weight {weight}"));
    }
    if let Some(is_near) = backend.near {
        parts.push(if is_near { "near" } else { "far" }.to_owned());
        parts.push(format!("round trip {}", format_latency(backend.round_trip_seconds)));
    }
    if parts.is_empty() { None } else { Some(parts.join(", ")) }
}

fn age_of(rfc3339: &str) -> Option<Duration> {
    humantime::parse_rfc3339(rfc3339)
        .ok()
        .and_then(|time| SystemTime::now().duration_since(time).ok())
}

pub(super) fn format_age(age: Duration) -> String {
    match age.as_secs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7_200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3_600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

fn format_latency(seconds: Option<f64>) -> String {
    let Some(seconds) = seconds else { return "-".to_owned() };
    let millis = seconds * 1e3;
    if millis < 100.0 { format!("{millis:.1} ms") } else { format!("{millis:.0} ms") }
}
