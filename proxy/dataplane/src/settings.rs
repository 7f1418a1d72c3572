//! The settings that are fixed when the workers start.

/// The most entries in the completion queues of all workers together. They take 16 bytes each, which
/// newer kernels count against the user's limit on locked memory.
const COMPLETION_ENTRIES_TOTAL_MAX: u32 = 65_536;
/// No completion queue is made shorter than this for the sake of the total.
const COMPLETION_ENTRIES_MIN: u32 = 1024;

/// How many workers to start, and their limits.
#[derive(Clone, Copy, Debug)]
pub struct PoolSettings {
    /// The number of worker threads.
    pub workers: usize,
    /// Whether to pin each worker to a core. It applies only if there is exactly one core for each.
    pub pin: bool,
    /// How the workers wait for sockets.
    pub driver: DriverChoice,
    /// Whether a worker may poll briefly for its next event before it sleeps, while that pays.
    pub busy_poll: bool,
    /// The limit on open connections over all workers. Further clients are reset.
    pub max_connections: u32,
    /// How many dial attempts a worker may have in progress beyond one for each waiting client.
    pub extra_dials: usize,
    /// Each worker's share of kernel resources.
    pub sizes: WorkerSizes,
}

impl PoolSettings {
    /// Returns `sizes`, with a completion queue that has an entry for each of a worker's sockets if
    /// the limits allow. The kernel also sizes the table in which it looks up cancellations by it.
    pub(crate) fn worker_sizes(&self) -> WorkerSizes {
        let sockets = self.max_connections.saturating_mul(2);
        let share = sockets.min(COMPLETION_ENTRIES_TOTAL_MAX) / self.workers as u32;
        let completion_entries =
            share.max(COMPLETION_ENTRIES_MIN).min(self.sizes.completion_entries);
        WorkerSizes { completion_entries, ..self.sizes }
    }
}

/// The kernel interface with which the workers wait for sockets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DriverChoice {
    /// Use io_uring where it works, and epoll otherwise.
    #[default]
    Auto,
    /// Use io_uring, or fail to start.
    Uring,
    /// Use epoll, and make no io_uring call.
    Epoll,
}

/// Each worker's share of kernel resources.
#[derive(Clone, Copy, Debug)]
pub struct WorkerSizes {
    /// The length of the io_uring submission queue.
    pub ring_entries: u32,
    /// The greatest length of the io_uring completion queue. A low connection limit shortens it.
    pub completion_entries: u32,
    /// The number of io_uring buffers for single receives, which must be a power of two.
    pub buffers: u16,
    /// The most memory for multishot receives, which must be a power of two from 4 KiB to 64 MiB.
    pub multishot_bytes: usize,
    /// The optional features of io_uring that may be used.
    pub features: RingFeatures,
    /// The most pipes to open for splicing. With none, every byte is copied.
    pub pipes: usize,
}

impl Default for WorkerSizes {
    fn default() -> Self {
        Self {
            ring_entries: 256,
            completion_entries: 16_384,
            buffers: 64,
            multishot_bytes: 4 << 20,
            features: RingFeatures::All,
            pipes: 16,
        }
    }
}

/// Which optional features of io_uring a worker uses if the kernel has them. Tests use fewer, to run
/// as on an older kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RingFeatures {
    /// Incremental buffers and a limit on each multishot receive, as from Linux 6.17.
    All,
    /// Incremental buffers alone, as from Linux 6.12.
    Incremental,
    /// Neither, as on Linux 6.1.
    Basic,
}
