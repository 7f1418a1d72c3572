//! The file's format: one line of `events --json` for each event, oldest first.

use crate::log::events::Event;

/// Encodes as many of the newest events as fit in `bytes_max`.
pub(super) fn encode_newest(events: &[Event], bytes_max: usize) -> Vec<u8> {
    let mut lines = Vec::new();
    let mut bytes = 0;
    for event in events.iter().rev() {
        let line = serde_json::to_string(event).unwrap_or_default() + "\n";
        bytes += line.len();
        if bytes > bytes_max {
            break;
        }
        lines.push(line);
    }
    lines.reverse();
    lines.concat().into_bytes()
}

/// Leaves out the lines that a power cut has damaged.
pub(super) fn decode(bytes: &[u8]) -> Vec<Event> {
    let lines = bytes.split(|&byte| byte == b'\n');
    lines.filter_map(|line| serde_json::from_slice(line).ok()).collect()
}

/// Returns the last event, unless the last process that started also began to stop in order. Its
/// last event does not show that, because the next process can start while it is still stopping.
pub(super) fn last_event_of_unclean_run(events: &[Event]) -> Option<&Event> {
    for event in events.iter().rev() {
        match event.event.as_str() {
            "stopping" | "upgraded" => return None,
            "started" => break,
            _ => {}
        }
    }
    events.last()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn events(names: &str) -> Vec<Event> {
        let event = |name: &str| Event { event: name.to_owned(), ..Event::default() };
        names.split_whitespace().map(event).collect()
    }

    fn names(events: &[Event]) -> String {
        events.iter().map(|event| event.event.as_str()).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn only_the_newest_events_are_kept_when_not_all_fit() {
        let all = events("a b c");
        let size = encode_newest(&all, usize::MAX).len();
        assert_eq!(names(&decode(&encode_newest(&all, size))), "a b c");
        assert_eq!(names(&decode(&encode_newest(&all, size - 1))), "b c");
    }

    #[test]
    fn a_damaged_line_costs_no_other() {
        let line = encode_newest(&events("a"), usize::MAX);
        let bytes = [&line[..], b"\0\0\xff\n", &line, &line[..10]].concat();
        assert_eq!(names(&decode(&bytes)), "a a");
    }

    #[test]
    fn an_exit_is_clean_only_if_the_last_process_began_to_stop() {
        let is_unclean = |names| last_event_of_unclean_run(&events(names)).is_some();
        assert!(!is_unclean(""));
        assert!(!is_unclean("started stopping stopped"));
        assert!(!is_unclean("started upgraded"));
        assert!(is_unclean("started stopping stopped started state"));
        assert!(is_unclean("started stopping started stopped"));
        assert!(is_unclean("state state"));
    }
}
