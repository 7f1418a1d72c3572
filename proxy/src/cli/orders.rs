//! The time of `drain --for` and `evict --for`, and how `status` describes an operator's orders.

use std::time::Duration;

use hawser_health::AdminState;

use super::terminal::{Style, Terminal, clean};
use crate::admin::protocol::{BackendStatus, OrderStatus, ServiceStatus, TimedOrderRequest};
use crate::config::ValueError;

pub(super) fn parse_length(text: &str) -> Result<Duration, ValueError> {
    match humantime::parse_duration(text) {
        Ok(length) if TimedOrderRequest::is_valid_length(length) => Ok(length),
        _ => Err(ValueError::ExpectedOrderLength),
    }
}

/// Shows the order of a backend that is in the table, if it has one.
pub(super) fn show(terminal: &mut Terminal, service: &ServiceStatus, backend: &BackendStatus) {
    let Some(state) = backend.admin_state else { return };
    // Release 0.1.0 sends no list of orders, and has only lasting ones.
    let order = service.orders.iter().find(|order| order.backend == backend.address);
    describe(terminal, state, order.and_then(|order| order.remaining_seconds));
}

/// Shows the orders whose backends are not in the table.
pub(super) fn show_unlisted(terminal: &mut Terminal, orders: &[OrderStatus]) {
    for order in orders.iter().filter(|order| !order.listed) {
        terminal.paragraph("", 2, &format!("{} is not listed", clean(&order.backend)));
        describe(terminal, order.state, order.remaining_seconds);
    }
}

fn describe(terminal: &mut Terminal, state: AdminState, remaining_seconds: Option<f64>) {
    let name = match state {
        AdminState::Drained => "drained",
        AdminState::Evicted => "evicted",
    };
    let text = match remaining_seconds {
        None => "by an operator, until `hawser enable`".to_owned(),
        Some(seconds) => {
            let remaining = humantime::format_duration(Duration::from_secs(seconds.ceil() as u64));
            format!("by an operator, for another {remaining}, except as a last resort")
        }
    };
    let label = format!("    {} ", terminal.paint(Style::Warning, name));
    terminal.paragraph(&label, name.len() + 5, &text);
}
