//! Chooses how one half of a relay reads, from the sizes that it has seen. It does no I/O.

use crate::sys::BUFFER_BYTES;

/// A multishot receive cannot be stopped within a turn, and costs a cancellation when it ends. So a
/// half gets one only after this many small messages in a row, which its sink has taken at once.
const SMALL_MESSAGES_TO_MULTISHOT: u8 = 4;
const SMALL_MESSAGE_BYTES: usize = 4 * 1024;
/// Copying is cheaper than splicing below about this size.
const SHORT_SPLICE_BYTES: usize = 16 * 1024;
/// Bulk transfers have short reads too, so it takes several in a row to go back to copying.
const SHORT_SPLICES_TO_COPY: u8 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ReadMode {
    /// The half copies, with one receive for each message.
    Single {
        small_in_a_row: u8,
    },
    /// The half copies, with a multishot receive if the driver has one.
    Multishot,
    Splice {
        short_in_a_row: u8,
    },
}

impl ReadMode {
    pub(crate) const START: Self = Self::Single { small_in_a_row: 0 };

    /// `burst_bytes` is how much the source has just yielded at once.
    pub(crate) fn after_receive(self, burst_bytes: usize) -> Self {
        match self {
            // The multishot receive that led to splicing may still be delivering.
            Self::Splice { .. } => self,
            // Enough to fill a buffer is the sign of a bulk transfer.
            _ if burst_bytes >= BUFFER_BYTES => Self::Splice { short_in_a_row: 0 },
            Self::Multishot => self,
            Self::Single { .. } if burst_bytes > SMALL_MESSAGE_BYTES => Self::START,
            Self::Single { small_in_a_row } if small_in_a_row + 1 < SMALL_MESSAGES_TO_MULTISHOT => {
                Self::Single { small_in_a_row: small_in_a_row + 1 }
            }
            Self::Single { .. } => Self::Multishot,
        }
    }

    /// `bytes` is zero if the source had nothing to read.
    pub(crate) fn after_splice(self, bytes: usize) -> Self {
        match self {
            Self::Splice { .. } if bytes >= SHORT_SPLICE_BYTES => {
                Self::Splice { short_in_a_row: 0 }
            }
            Self::Splice { short_in_a_row } if short_in_a_row + 1 < SHORT_SPLICES_TO_COPY => {
                Self::Splice { short_in_a_row: short_in_a_row + 1 }
            }
            _ => Self::START,
        }
    }

    pub(crate) fn after_full_sink(self) -> Self {
        match self {
            Self::Single { .. } | Self::Multishot => Self::START,
            _ => self,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after_receives(sizes: &[usize]) -> ReadMode {
        sizes.iter().fold(ReadMode::START, |mode, &size| mode.after_receive(size))
    }

    fn is_splicing(mode: ReadMode) -> bool {
        matches!(mode, ReadMode::Splice { .. })
    }

    #[test]
    fn multishot_needs_a_run_of_small_messages_and_a_sink_that_keeps_up() {
        assert_eq!(after_receives(&[100; 4]), ReadMode::Multishot);
        assert_ne!(after_receives(&[100, 100, 9000, 100, 100]), ReadMode::Multishot);
        assert_eq!(ReadMode::Multishot.after_full_sink(), ReadMode::START);
    }

    #[test]
    fn a_burst_starts_splicing_and_only_a_run_of_short_splices_ends_it() {
        let splicing = after_receives(&[100, 100, 100, 100, BUFFER_BYTES, 100]);
        let after = |sizes: &[usize]| sizes.iter().fold(splicing, |mode, &n| mode.after_splice(n));

        assert!(is_splicing(after(&[1, 1, 1, 20_000, 1, 0, 1])));
        assert_eq!(after(&[1, 0, 1, 1]), ReadMode::START);
    }
}
