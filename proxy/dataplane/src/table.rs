//! A slab whose entries can be linked into lists, with every operation in constant time. It holds a
//! worker's connections, with one list for each backend.

use std::ops::Index;

use slab::Slab;

/// The position of an entry in a [`Table`]. It is reused once the entry has been freed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slot(u32);

impl Slot {
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

/// A doubly linked list of a [`Table`]'s slots, in the order in which they were linked.
#[derive(Default)]
pub struct List {
    first: Option<Slot>,
    last: Option<Slot>,
}

impl List {
    /// Returns the slot that has been on the list longest.
    pub fn first(&self) -> Option<Slot> {
        self.first
    }
}

/// Values that are addressed by [`Slot`]. Each slot can be on one [`List`] at most.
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
    /// Returns an empty slot, to be filled with [`put`](Self::put).
    pub fn reserve(&mut self) -> Slot {
        Slot(self.nodes.insert(Node { value: None, previous: None, next: None }) as u32)
    }

    /// Fills a reserved slot.
    pub fn put(&mut self, slot: Slot, value: T) {
        self.node(slot).value = Some(value);
    }

    /// Empties a filled slot, which stays reserved until [`free`](Self::free).
    pub fn take(&mut self, slot: Slot) -> T {
        self.node(slot).value.take().expect("the slot is filled")
    }

    /// Releases a slot for reuse. It must not be on a list.
    pub fn free(&mut self, slot: Slot) {
        self.nodes.remove(slot.0 as usize);
    }

    /// Returns `None` if the slot is free or empty.
    pub(crate) fn get_mut(&mut self, slot: Slot) -> Option<&mut T> {
        self.nodes.get_mut(slot.0 as usize)?.value.as_mut()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    pub(crate) fn slots(&self) -> impl Iterator<Item = Slot> {
        self.nodes.iter().map(|(index, _)| Slot(index as u32))
    }

    /// Returns the slots of `list`, from its first.
    pub(crate) fn slots_of(&self, list: &List) -> impl Iterator<Item = Slot> {
        std::iter::successors(list.first, |slot| self.nodes[slot.0 as usize].next)
    }

    /// Appends a slot to `list`.
    pub fn link(&mut self, list: &mut List, slot: Slot) {
        let previous = list.last.replace(slot);
        self.node(slot).previous = previous;
        match previous {
            Some(previous) => self.node(previous).next = Some(slot),
            None => list.first = Some(slot),
        }
    }

    /// Removes a slot from `list`, which it must be on.
    pub fn unlink(&mut self, list: &mut List, slot: Slot) {
        let node = self.node(slot);
        let previous = node.previous.take();
        let next = node.next.take();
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
