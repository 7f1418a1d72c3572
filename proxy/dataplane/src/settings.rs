//! The settings that are fixed when the workers start.

/// How many workers to start, and their limits.
#[derive(Clone, Copy, Debug)]
pub struct PoolSettings {
    /// The number of worker threads.
    pub workers: usize,
    /// Whether to pin each worker to a core. It applies only if there is exactly one core for each.
    pub pin: bool,
    /// How the workers wait for sockets.
    pub driver: DriverChoice,
    /// The limit on open connections over all workers. Further clients are reset.
    pub max_connections: u32,
    /// How many dial attempts a worker may have in progress beyond one for each waiting client.
    pub extra_dials: usize,
    /// Each worker's share of kernel resources.
    pub sizes: WorkerSizes,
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
    /// The number of io_uring receive buffers, which must be a power of two.
    pub buffers: u16,
    /// The most pipes to open for splicing. With none, every byte is copied.
    pub pipes: usize,
}

impl Default for WorkerSizes {
    fn default() -> Self {
        Self { ring_entries: 256, buffers: 64, pipes: 32 }
    }
}
