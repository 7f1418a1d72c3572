//! The two ways in which a TCP stream ends.

/// How the peer ended a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Fin,
    Reset,
}
