//! Keeps the most recent log lines in memory, for `hawser events`.

use std::collections::VecDeque;
use std::fmt::Debug;
use std::sync::{Mutex, PoisonError};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use tracing::Subscriber;
use tracing::field::{Field, Visit};
use tracing_subscriber::layer::{Context, Layer};

const EVENTS_MAX: usize = 1000;

/// Workers never log, so they never wait for this lock.
static EVENTS: Mutex<VecDeque<Event>> = Mutex::new(VecDeque::new());

/// One line of `events --json`. Scripts depend on it, so fields may only be added.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Event {
    /// In RFC 3339 form.
    pub(crate) time: String,
    pub(crate) event: String,
    pub(crate) service: Option<String>,
    pub(crate) backend: Option<String>,
    pub(crate) message: String,
}

/// The oldest event comes first.
pub(crate) fn recent_events() -> Vec<Event> {
    EVENTS.lock().unwrap_or_else(PoisonError::into_inner).iter().cloned().collect()
}

pub(super) struct Recorder;

impl<S: Subscriber> Layer<S> for Recorder {
    fn on_event(&self, logged: &tracing::Event<'_>, _: Context<'_, S>) {
        // The formatter panics on a time before 1970.
        let now = SystemTime::now().max(SystemTime::UNIX_EPOCH);
        let time = humantime::format_rfc3339_millis(now).to_string();
        let mut event = Event { time, ..Event::default() };
        logged.record(&mut event);

        let mut events = EVENTS.lock().unwrap_or_else(PoisonError::into_inner);
        if events.len() == EVENTS_MAX {
            events.pop_front();
        }
        events.push_back(event);
    }
}

impl Visit for Event {
    fn record_str(&mut self, field: &Field, value: &str) {
        match field.name() {
            "event" => self.event = value.to_owned(),
            "service" => self.service = Some(value.to_owned()),
            "backend" => self.backend = Some(value.to_owned()),
            "message" => self.message = value.to_owned(),
            _ => {}
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}
