//! The ways in which the running process differs from its configuration, for `status`.

use std::cell::RefCell;

use crate::failure::Failure;

#[derive(Default)]
pub(crate) struct Warnings {
    failed_reload: RefCell<Option<String>>,
    keys_not_applied: RefCell<Option<String>>,
    metrics: RefCell<Option<String>>,
}

impl Warnings {
    pub(crate) fn on_reloaded(&self, keys_not_applied: &[&str]) {
        self.failed_reload.take();
        self.keys_not_applied.take();
        if !keys_not_applied.is_empty() {
            let keys = keys_not_applied.join(", ");
            let text = format!("the file's change of {keys} is not applied; run `hawser upgrade`");
            self.keys_not_applied.replace(Some(text));
        }
    }

    pub(crate) fn on_reload_failed(&self, failure: &Failure) {
        let text = format!("the last reload failed, and changed nothing: {}", failure.line());
        self.failed_reload.replace(Some(text));
    }

    pub(super) fn set_metrics(&self, problem: Option<String>) {
        self.metrics.replace(problem);
    }

    pub(super) fn all(&self) -> Vec<String> {
        let all = [&self.failed_reload, &self.keys_not_applied, &self.metrics];
        all.into_iter().filter_map(|warning| warning.borrow().clone()).collect()
    }
}
