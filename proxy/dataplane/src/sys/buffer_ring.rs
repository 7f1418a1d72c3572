//! Receive buffers that the kernel picks from, so that an idle connection owns none.

use std::io;
use std::ptr;

use io_uring::Submitter;
use io_uring::types::BufRingEntry;
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};

/// The id under which the buffers are registered, and by which a receive asks for one.
pub(super) const GROUP: u16 = 0;

/// An io_uring provided-buffer ring.
///
/// The memory is never unmapped, because the kernel finishes closing an io_uring in the background
/// and may use the buffers until then. A ring lives about as long as the process anyway.
pub(super) struct BufferRing {
    entries: *mut BufRingEntry,
    memory: *mut u8,
    count: u16,
    size: usize,
    tail: u16,
    /// The buffer that the kernel has filled and that has not been given back to it.
    lent: Option<FilledBuffer>,
}

#[derive(Clone, Copy)]
struct FilledBuffer {
    id: u16,
    len: usize,
}

impl BufferRing {
    pub(super) fn register(ring: &Submitter<'_>, count: u16, size: usize) -> io::Result<Self> {
        assert!(count.is_power_of_two() && u32::try_from(size).is_ok());
        let entries = map(usize::from(count) * size_of::<BufRingEntry>())?.cast::<BufRingEntry>();
        let memory = map(usize::from(count) * size)?;
        // SAFETY: `entries` is page-aligned, has room for `count` entries and is never unmapped.
        unsafe { ring.register_buf_ring_with_flags(entries as u64, count, GROUP, 0) }?;
        let mut buffers = Self { entries, memory, count, size, tail: 0, lent: None };
        for id in 0..count {
            buffers.provide(id);
        }
        Ok(buffers)
    }

    /// Takes the buffer that a completion named.
    ///
    /// # Safety
    /// `id` and `len` must come from a completion of this ring that was not passed here before.
    pub(super) unsafe fn take(&mut self, id: u16, len: usize) {
        assert!(id < self.count && len <= self.size && self.lent.is_none());
        self.lent = Some(FilledBuffer { id, len });
    }

    /// Gives the buffer that was last taken back to the kernel, if that has not been done yet.
    pub(super) fn give_back(&mut self) {
        if let Some(buffer) = self.lent.take() {
            self.provide(buffer.id);
        }
    }

    pub(super) fn count(&self) -> usize {
        usize::from(self.count)
    }

    pub(super) fn is_lent(&self) -> bool {
        self.lent.is_some()
    }

    pub(super) fn bytes(&self) -> &[u8] {
        let Some(FilledBuffer { id, len }) = self.lent else { return &[] };
        // SAFETY: the range is inside the mapping (checked in `take`), and the kernel leaves a
        // buffer alone until `give_back`, which needs `&mut self` and so ends this borrow.
        unsafe { std::slice::from_raw_parts(self.address(id), len) }
    }

    fn address(&self, id: u16) -> *mut u8 {
        self.memory.wrapping_add(usize::from(id) * self.size)
    }

    fn provide(&mut self, id: u16) {
        let index = usize::from(self.tail & (self.count - 1));
        // SAFETY: the index is below `count`. There are as many entries as buffers, so the kernel
        // is done with this one, and it reads the ring only while this thread is in a system call.
        let entry = unsafe { &mut *self.entries.add(index) };
        entry.set_addr(self.address(id) as u64);
        entry.set_len(self.size as u32);
        entry.set_bid(id);
        self.tail = self.tail.wrapping_add(1);
        // SAFETY: `entries` is the registered ring, and the one new entry was just filled in.
        unsafe { BufRingEntry::publish_tail(self.entries, self.tail) };
    }
}

fn map(len: usize) -> io::Result<*mut u8> {
    let access = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: a new anonymous mapping at an address of the kernel's choice aliases nothing.
    let memory = unsafe { mmap_anonymous(ptr::null_mut(), len, access, MapFlags::PRIVATE) }?;
    Ok(memory.cast())
}
