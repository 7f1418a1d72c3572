//! Receive buffers that the kernel picks from, so that an idle connection owns none.

use std::io;
use std::ptr;

use io_uring::Submitter;
use io_uring::types::BufRingEntry;
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};

/// `IOU_PBUF_RING_INC`: a receive takes only the part of a buffer that it fills.
const INCREMENTAL_FLAG: u16 = 2;

/// The shape of a [`BufferRing`].
#[derive(Clone, Copy)]
pub(super) struct BufferLayout {
    /// The id under which the buffers are registered, and by which a receive asks for one.
    pub(super) group: u16,
    /// The most buffers, which must be a power of two.
    pub(super) count: u16,
    pub(super) size: usize,
    /// Whether successive receives share a buffer. That needs Linux 6.12.
    pub(super) is_incremental: bool,
}

/// An io_uring provided-buffer ring.
///
/// The memory is never unmapped, because the kernel finishes closing an io_uring in the background
/// and may use the buffers until then. A ring lives about as long as the process anyway.
pub(super) struct BufferRing {
    entries: *mut BufRingEntry,
    memory: *mut u8,
    layout: BufferLayout,
    tail: u16,
    /// How much of each buffer in use has been filled. The others have never been touched.
    filled: Vec<usize>,
    /// The bytes that the kernel has written and that have not been given back to it.
    lent: Option<Chunk>,
}

#[derive(Clone, Copy)]
struct Chunk {
    id: u16,
    offset: usize,
    len: usize,
    /// Whether the kernel is done with the whole buffer.
    is_last: bool,
}

impl BufferRing {
    /// Registers a ring that has no buffer in use yet.
    pub(super) fn register(ring: &Submitter<'_>, layout: BufferLayout) -> io::Result<Self> {
        let BufferLayout { group, count, size, is_incremental } = layout;
        assert!(count.is_power_of_two() && u32::try_from(size).is_ok());
        let entries = map(usize::from(count) * size_of::<BufRingEntry>())?.cast::<BufRingEntry>();
        let flags = if is_incremental { INCREMENTAL_FLAG } else { 0 };
        // SAFETY: `entries` is page-aligned, has room for `count` entries and is never unmapped.
        unsafe { ring.register_buf_ring_with_flags(entries as u64, count, group, flags) }?;
        let memory = map(usize::from(count) * size)?;
        let filled = Vec::with_capacity(usize::from(count));
        Ok(Self { entries, memory, layout, tail: 0, filled, lent: None })
    }

    /// Puts more buffers to use, until they hold `bytes` in all or none is left.
    pub(super) fn grow_to(&mut self, bytes: usize) {
        let count = bytes.div_ceil(self.layout.size).min(usize::from(self.layout.count));
        for id in self.filled.len()..count {
            self.filled.push(0);
            self.provide(id as u16);
        }
    }

    /// Returns the size of all the buffers that are in use.
    pub(super) fn capacity(&self) -> usize {
        self.filled.len() * self.layout.size
    }

    /// Takes the bytes that a completion named. `has_more` is its `IORING_CQE_F_BUF_MORE`.
    ///
    /// # Safety
    /// Every completion that names a buffer of this ring must be passed here exactly once, in the
    /// order in which the kernel filled the buffer.
    pub(super) unsafe fn take(&mut self, id: u16, len: usize, has_more: bool) {
        // Some kernels name an incremental buffer at the end of a stream, without `has_more`, and
        // yet go on filling it.
        if len == 0 && self.layout.is_incremental {
            return;
        }
        let filled = &mut self.filled[usize::from(id)];
        let offset = *filled;
        assert!(offset + len <= self.layout.size && self.lent.is_none());
        *filled = if has_more { offset + len } else { 0 };
        self.lent = Some(Chunk { id, offset, len, is_last: !has_more });
    }

    /// Ends the loan of the bytes that were last taken, if that has not been done yet.
    pub(super) fn give_back(&mut self) {
        if let Some(chunk) = self.lent.take()
            && chunk.is_last
        {
            self.provide(chunk.id);
        }
    }

    pub(super) fn lent_bytes(&self) -> Option<&[u8]> {
        let Chunk { id, offset, len, .. } = self.lent?;
        // SAFETY: the range is inside the mapping (checked in `take`). The kernel writes only after
        // it, until `give_back`, which needs `&mut self` and so ends this borrow.
        Some(unsafe { std::slice::from_raw_parts(self.address(id).wrapping_add(offset), len) })
    }

    fn address(&self, id: u16) -> *mut u8 {
        self.memory.wrapping_add(usize::from(id) * self.layout.size)
    }

    fn provide(&mut self, id: u16) {
        let index = usize::from(self.tail & (self.layout.count - 1));
        // SAFETY: the index is below `count`. There are as many entries as buffers, so the kernel
        // is done with this one, and it reads the ring only while this thread is in a system call.
        let entry = unsafe { &mut *self.entries.add(index) };
        entry.set_addr(self.address(id) as u64);
        entry.set_len(self.layout.size as u32);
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

#[cfg(test)]
mod tests {
    use io_uring::IoUring;

    use super::*;

    #[test]
    fn an_empty_completion_leaves_an_incremental_buffer_with_the_kernel() {
        let ring = IoUring::new(2).unwrap();
        let layout = BufferLayout { group: 0, count: 2, size: 4096, is_incremental: false };
        let mut buffers = BufferRing::register(&ring.submitter(), layout).unwrap();
        // The flag is set after the registration, which an older kernel would refuse.
        buffers.layout.is_incremental = true;
        buffers.grow_to(usize::MAX);

        for (len, has_more) in [(10, true), (0, false)] {
            // SAFETY: the ring has no operation, so the kernel never writes to the buffers.
            unsafe { buffers.take(0, len, has_more) };
            buffers.give_back();
        }

        assert_eq!((buffers.filled[0], buffers.tail), (10, 2));
    }
}
