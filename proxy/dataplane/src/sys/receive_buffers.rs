//! A ring's two sets of receive buffers, laid out for what the kernel can do.
//!
//! Single receives take one large buffer each. Multishot receives carry small messages, and have
//! buffers that pack them. The sets cannot be one: where a message lies in an incremental buffer is
//! known only from the order of completions, and early 6.12 kernels post a multishot completion
//! ahead of an earlier single one.

use std::io;

use io_uring::Submitter;

use super::buffer_ring::{BufferLayout, BufferRing};
use crate::settings::{RingFeatures, WorkerSizes};

/// The size of a buffer for single receives, and the most bytes in any one completion.
pub(crate) const BUFFER_BYTES: usize = 32 * 1024;
/// The size of a buffer for multishot receives, on kernels without incremental buffers.
const SMALL_BUFFER_BYTES: usize = 2 * 1024;
/// Multishot receives start with this much memory, which doubles whenever it runs out. A worker
/// with little traffic thus never touches the rest.
const MULTISHOT_BYTES_AT_START: usize = 128 * 1024;
/// The most memory for multishot receives where one of them can fill it all. That is then what a
/// stalled reader may have to keep a copy of.
const UNLIMITED_MULTISHOT_BYTES_MAX: usize = 1024 * 1024;

pub(super) const SINGLE_GROUP: u16 = 0;
pub(super) const MULTISHOT_GROUP: u16 = 1;

pub(super) struct ReceiveBuffers {
    pub(super) single: BufferRing,
    pub(super) multishot: BufferRing,
}

impl ReceiveBuffers {
    pub(super) fn register(
        ring: &Submitter<'_>,
        sizes: WorkerSizes,
        has_receive_limit: bool,
    ) -> io::Result<Self> {
        let layout = BufferLayout {
            group: SINGLE_GROUP,
            count: sizes.buffers,
            size: BUFFER_BYTES,
            is_incremental: false,
        };
        let mut single = BufferRing::register(ring, layout)?;
        single.grow_to(usize::MAX);

        let mut bytes = sizes.multishot_bytes;
        if !has_receive_limit {
            bytes = bytes.min(UNLIMITED_MULTISHOT_BYTES_MAX);
        }
        let register = |size: usize, is_incremental| {
            let count = (bytes / size) as u16;
            let layout = BufferLayout { group: MULTISHOT_GROUP, count, size, is_incremental };
            BufferRing::register(ring, layout)
        };
        let plain = || register(SMALL_BUFFER_BYTES, false);
        let mut multishot = if sizes.features == RingFeatures::Basic {
            plain()?
        } else {
            // A kernel without incremental buffers refuses their flag.
            register(BUFFER_BYTES.min(bytes / 2), true).or_else(|_| plain())?
        };
        multishot.grow_to(MULTISHOT_BYTES_AT_START);
        Ok(Self { single, multishot })
    }

    /// Returns how many single receives can get a buffer at once.
    pub(super) fn single_count(&self) -> usize {
        self.single.capacity() / BUFFER_BYTES
    }

    /// Doubles the memory of multishot receives if it can, and returns how many small messages
    /// then fit at once.
    pub(super) fn grow_multishot(&mut self) -> usize {
        self.multishot.grow_to(2 * self.multishot.capacity());
        self.multishot.capacity() / SMALL_BUFFER_BYTES
    }

    pub(super) fn give_back(&mut self) {
        self.single.give_back();
        self.multishot.give_back();
    }

    pub(super) fn lent_bytes(&self) -> Option<&[u8]> {
        self.multishot.lent_bytes().or_else(|| self.single.lent_bytes())
    }
}
