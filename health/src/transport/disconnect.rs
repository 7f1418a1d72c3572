//! Reports the loss of an idle connection.

use std::cell::Cell;
use std::rc::Rc;

/// A callback that the task of a connection runs when the connection ends. It runs only while it is
/// armed, so that a connection that is closed on purpose, or fails during a probe, is not reported.
#[derive(Clone)]
pub(crate) struct OnDisconnect {
    is_armed: Rc<Cell<bool>>,
    callback: Rc<dyn Fn()>,
}

impl OnDisconnect {
    /// The callback starts disarmed.
    pub(crate) fn new(callback: Rc<dyn Fn()>) -> Self {
        Self { is_armed: Rc::default(), callback }
    }

    pub(crate) fn arm(&self) {
        self.is_armed.set(true);
    }

    pub(crate) fn disarm(&self) {
        self.is_armed.set(false);
    }

    pub(super) fn notify(&self) {
        if self.is_armed.get() {
            self.disarm();
            (self.callback)();
        }
    }
}
