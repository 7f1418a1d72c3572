//! The copies that a worker keeps for stalled readers, and the budget for their sum.

use std::cell::Cell;
use std::rc::Rc;

/// Above this sum a worker uses no multishot receive, which can add up to 1 MiB to a copy at once.
pub(crate) const COPY_BUDGET_BYTES: usize = 8 << 20;

/// Counts the memory of one worker's copies.
#[derive(Default)]
pub(crate) struct CopyBudget {
    used: Rc<Cell<usize>>,
    is_exceeded: bool,
}

impl CopyBudget {
    /// Returns what the last `update` found.
    pub(crate) fn is_exceeded(&self) -> bool {
        self.is_exceeded
    }

    /// Returns whether the budget has just been exceeded. It then stays so until half of it is
    /// free, because each change costs time for every connection.
    pub(crate) fn update(&mut self) -> bool {
        let was_exceeded = self.is_exceeded;
        let limit = if was_exceeded { COPY_BUDGET_BYTES / 2 } else { COPY_BUDGET_BYTES };
        self.is_exceeded = self.used.get() > limit;
        self.is_exceeded && !was_exceeded
    }

    /// Counts `bytes` until the result is dropped.
    pub(crate) fn keep(&self, bytes: Vec<u8>) -> Box<CopiedBytes> {
        self.used.set(self.used.get() + bytes.capacity());
        Box::new(CopiedBytes { bytes, sent: 0, used: Rc::clone(&self.used) })
    }
}

pub(crate) struct CopiedBytes {
    bytes: Vec<u8>,
    sent: usize,
    used: Rc<Cell<usize>>,
}

impl CopiedBytes {
    pub(crate) fn unsent(&self) -> &[u8] {
        &self.bytes[self.sent..]
    }

    pub(crate) fn advance(&mut self, sent: usize) {
        self.sent += sent;
    }

    /// The memory grows geometrically, so many small messages take linear time.
    pub(crate) fn append(&mut self, more: &[u8]) {
        let capacity_before = self.bytes.capacity();
        self.bytes.extend_from_slice(more);
        self.used.set(self.used.get() + self.bytes.capacity() - capacity_before);
    }

    /// Takes out the unsent bytes, which then no longer count.
    pub(crate) fn into_unsent(mut self) -> Vec<u8> {
        let mut bytes = std::mem::take(&mut self.bytes);
        self.used.set(self.used.get() - bytes.capacity());
        bytes.drain(..self.sent);
        bytes
    }
}

impl Drop for CopiedBytes {
    fn drop(&mut self) {
        self.used.set(self.used.get() - self.bytes.capacity());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_counts_until_it_is_dropped_or_exported() {
        let mut budget = CopyBudget::default();
        let mut small = budget.keep(b"ab".to_vec());
        let mut large = budget.keep(vec![0; COPY_BUDGET_BYTES / 2]);
        assert!(!budget.update());
        large.append(b"!");
        assert!(budget.update(), "the copy doubles");
        assert!(!budget.update() && budget.is_exceeded());

        drop(large);
        small.advance(1);
        assert_eq!(small.into_unsent(), b"b");
        assert!(!budget.update() && !budget.is_exceeded());
        assert_eq!(budget.used.get(), 0);
    }
}
