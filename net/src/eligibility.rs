//! Whether a backend may be given new connections.

/// Whether a backend may be given new connections. The judge decides it and the workers apply it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Eligibility {
    /// Nothing is known against the backend, and no operator has taken it out.
    Usable,
    /// The backend is failing or leaving, so it is dialled only after every usable one has failed.
    /// It never races a usable backend, because the kernel of a frozen server accepts at once.
    LastResort,
    /// The backend is never dialled.
    Excluded,
}
