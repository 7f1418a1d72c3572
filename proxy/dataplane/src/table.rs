//! A worker's connections, threaded on one list for each backend so that evicting a backend
//! visits no other's.

use std::ops::{Index, IndexMut};

use slab::Slab;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slot(u32);

/// Oldest first.
#[derive(Default)]
pub struct List {
    first: Option<Slot>,
    last: Option<Slot>,
}

impl List {
    pub fn first(&self) -> Option<Slot> {
        self.first
    }
}

pub struct Table<T> {
    nodes: Slab<Node<T>>,
}

struct Node<T> {
    value: Option<T>,
    previous: Option<Slot>,
    next: Option<Slot>,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { nodes: Slab::new() }
    }
}

impl<T> Table<T> {
    /// A slot to be filled with `put`.
    pub fn reserve(&mut self) -> Slot {
        Slot(self.nodes.insert(Node { value: None, previous: None, next: None }) as u32)
    }

    pub fn put(&mut self, slot: Slot, value: T) {
        self.node(slot).value = Some(value);
    }

    /// Empties a slot, which stays reserved until `free`.
    pub fn take(&mut self, slot: Slot) -> T {
        self.node(slot).value.take().expect("the slot is filled")
    }

    /// The slot must be on no list.
    pub fn free(&mut self, slot: Slot) {
        self.nodes.remove(slot.0 as usize);
    }

    pub(crate) fn get_mut(&mut self, slot: Slot) -> Option<&mut T> {
        self.nodes.get_mut(slot.0 as usize)?.value.as_mut()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    pub(crate) fn slots(&self) -> impl Iterator<Item = Slot> {
        self.nodes.iter().map(|(index, _)| Slot(index as u32))
    }

    pub fn link(&mut self, list: &mut List, slot: Slot) {
        let previous = list.last.replace(slot);
        self.node(slot).previous = previous;
        match previous {
            Some(previous) => self.node(previous).next = Some(slot),
            None => list.first = Some(slot),
        }
    }

    pub fn unlink(&mut self, list: &mut List, slot: Slot) {
        let node = self.node(slot);
        let (previous, next) = (node.previous.take(), node.next.take());
        match previous {
            Some(previous) => self.node(previous).next = next,
            None => list.first = next,
        }
        match next {
            Some(next) => self.node(next).previous = previous,
            None => list.last = previous,
        }
    }

    fn node(&mut self, slot: Slot) -> &mut Node<T> {
        &mut self.nodes[slot.0 as usize]
    }
}

impl<T> Index<Slot> for Table<T> {
    type Output = T;

    fn index(&self, slot: Slot) -> &T {
        self.nodes[slot.0 as usize].value.as_ref().expect("the slot is filled")
    }
}

impl<T> IndexMut<Slot> for Table<T> {
    fn index_mut(&mut self, slot: Slot) -> &mut T {
        self.node(slot).value.as_mut().expect("the slot is filled")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_keep_their_order_through_random_changes() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut table = Table::default();
        let mut lists: [List; 3] = Default::default();
        let mut expected: [Vec<Slot>; 3] = Default::default();
        for _ in 0..5_000 {
            let at = random.usize(..3);
            if expected[at].is_empty() || random.u8(..5) < 3 {
                let slot = table.reserve();
                table.put(slot, at);
                table.link(&mut lists[at], slot);
                expected[at].push(slot);
            } else {
                let slot = expected[at].remove(random.usize(..expected[at].len()));
                table.unlink(&mut lists[at], slot);
                table.free(slot);
            }
        }
        for (at, list) in lists.iter_mut().enumerate() {
            for &slot in &expected[at] {
                assert_eq!((list.first(), table[slot]), (Some(slot), at));
                table.unlink(list, slot);
            }
            assert_eq!(list.first(), None);
        }
    }
}
