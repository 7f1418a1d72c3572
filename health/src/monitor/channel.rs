//! Publishing on a watch channel without waking its receivers needlessly.

use tokio::sync::watch;

/// Sets the channel's value, and returns whether that changed it.
pub(super) fn send_if_changed<T: PartialEq>(channel: &watch::Sender<T>, new: T) -> bool {
    channel.send_if_modified(|value| {
        let is_changed = *value != new;
        *value = new;
        is_changed
    })
}
