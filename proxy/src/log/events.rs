//! Keeps the most recent log lines in memory, for `hawser events`.

use std::collections::VecDeque;
use std::fmt::Debug;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::Thread;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use tracing::Subscriber;
use tracing::field::{Field, Visit};
use tracing_subscriber::layer::{Context, Layer};

const EVENTS_MAX: usize = 1000;
/// A longer message is cut, so that the events' total size has a bound.
const MESSAGE_BYTES_MAX: usize = 2000;

/// Workers never log, so they never wait for this lock. It is never held during I/O.
static HISTORY: Mutex<History> =
    Mutex::new(History { events: VecDeque::new(), total: 0, unsaved: 0, saver: None });

struct History {
    events: VecDeque<Event>,
    /// How many events this process has logged.
    total: u64,
    /// How many of the newest events are not in the file yet.
    unsaved: usize,
    /// The thread that writes the file, which each event wakes.
    saver: Option<Thread>,
}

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
    history().events.iter().cloned().collect()
}

/// Reads the events in steps, for an upgrade.
#[derive(Default)]
pub(crate) struct EventReader {
    /// The history's total at the last read.
    position: Option<u64>,
}

impl EventReader {
    /// Returns the events that it has not returned before, oldest first.
    pub(crate) fn read(&mut self) -> Vec<Event> {
        let history = history();
        let unread = self.position.map_or(u64::MAX, |position| history.total - position);
        self.position = Some(history.total);
        let first = (history.events.len() as u64).saturating_sub(unread);
        history.events.range(first as usize..).cloned().collect()
    }
}

/// Puts the events of an earlier process before those of this one.
pub(crate) fn insert_earlier_events(earlier: Vec<Event>) {
    let mut history = history();
    let room = EVENTS_MAX - history.events.len();
    for event in earlier.into_iter().rev().take(room) {
        history.events.push_front(event);
    }
}

pub(super) fn wake_on_each_event(saver: Thread) {
    history().saver = Some(saver);
}

/// Returns the events that are not in the file yet. From now on they count as saved.
pub(super) fn take_unsaved() -> Vec<Event> {
    let mut history = history();
    let first = history.events.len() - std::mem::take(&mut history.unsaved);
    history.events.range(first..).cloned().collect()
}

/// Returns every event, for a new file. From now on they count as saved.
pub(super) fn take_all() -> Vec<Event> {
    let mut history = history();
    history.unsaved = 0;
    history.events.iter().cloned().collect()
}

pub(super) fn has_unsaved() -> bool {
    history().unsaved > 0
}

fn history() -> MutexGuard<'static, History> {
    HISTORY.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) struct Recorder;

impl<S: Subscriber> Layer<S> for Recorder {
    fn on_event(&self, logged: &tracing::Event<'_>, _: Context<'_, S>) {
        // The formatter panics on a time before 1970.
        let now = SystemTime::now().max(SystemTime::UNIX_EPOCH);
        let time = humantime::format_rfc3339_millis(now).to_string();
        let mut event = Event { time, ..Event::default() };
        logged.record(&mut event);
        if event.message.len() > MESSAGE_BYTES_MAX {
            let kept = event.message.floor_char_boundary(MESSAGE_BYTES_MAX);
            event.message = format!("{}...", &event.message[..kept]);
        }

        let mut history = history();
        if history.events.len() == EVENTS_MAX {
            history.events.pop_front();
        }
        history.events.push_back(event);
        history.total += 1;
        history.unsaved = history.events.len().min(history.unsaved + 1);
        if let Some(saver) = &history.saver {
            saver.unpark();
        }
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
