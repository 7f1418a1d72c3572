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

/// A long transfer is read only when this much has gathered, which makes for fewer wake-ups.
pub(crate) const LOW_WATER_BYTES: u32 = 512 * 1024;
/// Spliced bytes earn credit in units of this size, so that the count fits in one byte.
const CREDIT_UNIT_BYTES: usize = 32 * 1024;
/// The mark is set once the credit has reached 4 MiB, which is also its limit.
const CREDIT_TO_MARK: u8 = 128;
/// Each read in the other direction costs 2 MiB. A protocol that often waits for replies or for
/// window updates would be slowed by the mark, and earns it only if it sends more than that between them.
const CREDIT_PER_REPLY: u8 = 64;
/// The mark is removed after this many releases in a row with no splice of `LONG_SPLICE_BYTES`.
const RELEASES_TO_UNMARK: u8 = 8;
const LONG_SPLICE_BYTES: usize = 64 * 1024;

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
        credit: u8,
    },
    /// The half splices, and its source has a low-water mark. A timer releases what lies below it.
    LowWater {
        releases: u8,
        credit: u8,
    },
}

impl ReadMode {
    pub(crate) const START: Self = Self::Single { small_in_a_row: 0 };
    const SPLICE: Self = Self::Splice { short_in_a_row: 0, credit: 0 };

    pub(crate) fn has_low_water_mark(self) -> bool {
        matches!(self, Self::LowWater { .. })
    }

    /// `burst_bytes` is how much the source has just yielded at once.
    pub(crate) fn after_receive(self, burst_bytes: usize) -> Self {
        match self {
            // The multishot receive that led to splicing may still be delivering.
            Self::Splice { .. } | Self::LowWater { .. } => self,
            // Enough to fill a buffer is the sign of a bulk transfer.
            _ if burst_bytes >= BUFFER_BYTES => Self::SPLICE,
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
            Self::LowWater { credit, .. } if bytes >= LONG_SPLICE_BYTES => {
                Self::LowWater { releases: 0, credit: add_credit(credit, bytes) }
            }
            Self::LowWater { .. } => self,
            Self::Splice { credit, .. } if bytes >= SHORT_SPLICE_BYTES => {
                let credit = add_credit(credit, bytes);
                if credit == CREDIT_TO_MARK {
                    return Self::LowWater { releases: 0, credit };
                }
                Self::Splice { short_in_a_row: 0, credit }
            }
            Self::Splice { short_in_a_row, credit }
                if short_in_a_row + 1 < SHORT_SPLICES_TO_COPY =>
            {
                Self::Splice { short_in_a_row: short_in_a_row + 1, credit }
            }
            _ => Self::START,
        }
    }

    /// The timer has released the bytes below the mark.
    pub(crate) fn after_release(self) -> Self {
        match self {
            Self::LowWater { releases, credit } if releases + 1 < RELEASES_TO_UNMARK => {
                Self::LowWater { releases: releases + 1, credit }
            }
            Self::LowWater { .. } => Self::SPLICE,
            _ => self,
        }
    }

    /// The connection's other half has read bytes.
    pub(crate) fn after_reply(self) -> Self {
        match self {
            Self::Splice { short_in_a_row, credit } => {
                Self::Splice { short_in_a_row, credit: credit.saturating_sub(CREDIT_PER_REPLY) }
            }
            Self::LowWater { releases, credit: CREDIT_TO_MARK } => {
                Self::LowWater { releases, credit: CREDIT_TO_MARK - CREDIT_PER_REPLY }
            }
            Self::LowWater { .. } => Self::SPLICE,
            _ => self,
        }
    }

    pub(crate) fn after_full_sink(self) -> Self {
        match self {
            Self::Single { .. } | Self::Multishot => Self::START,
            _ => self,
        }
    }
}

fn add_credit(credit: u8, spliced_bytes: usize) -> u8 {
    let total = usize::from(credit) + spliced_bytes / CREDIT_UNIT_BYTES;
    total.min(usize::from(CREDIT_TO_MARK)) as u8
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

    #[test]
    fn only_a_long_one_way_transfer_gets_a_low_water_mark() {
        let mut one_way = ReadMode::SPLICE;
        let mut with_replies = ReadMode::SPLICE;
        for splice in 1..=100 {
            one_way = one_way.after_splice(1 << 20);
            with_replies = with_replies.after_splice(1 << 20);
            assert_eq!(one_way.has_low_water_mark(), splice >= 4);
            assert!(!with_replies.has_low_water_mark());
            with_replies = with_replies.after_reply();
        }
        assert!(!one_way.after_reply().after_reply().has_low_water_mark());
    }

    #[test]
    fn a_rare_acknowledgement_does_not_cost_a_stream_its_mark() {
        let mut mode = ReadMode::SPLICE;
        for block in 0..100 {
            for _ in 0..3 {
                mode = mode.after_splice(1 << 20);
            }
            mode = mode.after_reply();
            assert_eq!(mode.has_low_water_mark(), block >= 1);
        }
    }

    #[test]
    fn the_mark_stays_only_while_the_transfer_is_fast() {
        let after_releases_of = |bytes| {
            let marked = ReadMode::LowWater { releases: 0, credit: CREDIT_TO_MARK };
            (0..RELEASES_TO_UNMARK).fold(marked, |mode, _| mode.after_release().after_splice(bytes))
        };
        assert!(after_releases_of(100_000).has_low_water_mark());
        assert!(!after_releases_of(20_000).has_low_water_mark());
    }
}
