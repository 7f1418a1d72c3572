//! `hawser events`.

use std::path::PathBuf;

use serde_json::json;

use super::short_names::ShortNames;
use super::terminal::{Style, Terminal, clean};
use crate::admin::client;
use crate::admin::protocol::Request;
use crate::failure::Failure;
use crate::log::Event;

pub(super) fn run(control: Option<PathBuf>, json: bool) -> Result<(), Failure> {
    let socket = client::find(control)?;
    let events: Vec<Event> = client::ask(&socket, &Request::Events)?;
    let mut terminal = Terminal::new();
    if json {
        for event in &events {
            terminal.line(&json!(event).to_string());
        }
        return terminal.print();
    }

    let mut services = events.iter().filter_map(|event| event.service.as_ref());
    let first_service = services.next();
    let has_several_services = services.any(|service| Some(service) != first_service);
    let short_names = ShortNames::ask(&socket);
    for mut event in events {
        short_names.shorten(&mut event.service);
        show_event(&mut terminal, &event, has_several_services);
    }
    terminal.print()
}

fn show_event(terminal: &mut Terminal, event: &Event, name_the_service: bool) {
    let whole_seconds = event.time.get(.."2000-01-01T00:00:00".len()).unwrap_or_default();
    let time = format!("{}  ", clean(whole_seconds).replace('T', " "));
    let label = match event.event.as_str() {
        "evicted" | "would_evict" | "unclean_exit" => terminal.paint(Style::Bad, &time),
        "held" => terminal.paint(Style::Warning, &time),
        _ => time.clone(),
    };
    let message = match &event.service {
        Some(service) if name_the_service => format!("{service}: {}", event.message),
        _ => event.message.clone(),
    };
    terminal.paragraph(&label, time.len(), &message);
}
