//! What each end of a connection will do, drawn from a seed.

use fastrand::Rng;

#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub(super) client: EndPlan,
    pub(super) server: EndPlan,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct EndPlan {
    /// Chooses this end's bytes, the sizes of its reads and writes, and its stalls.
    pub(super) seed: u64,
    pub(super) length: Length,
    /// A write is at most `2^write_bits` bytes long.
    pub(super) write_bits: u32,
    /// Sends only once the peer has half-closed.
    pub(super) waits_for_fin: bool,
    /// Ends with RST instead of FIN.
    pub(super) resets: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Length {
    Bytes(usize),
    /// The end sends until the run is told to finish.
    Open,
}

/// Returns a size from 1 to `2^bits`. Every order of magnitude is equally likely.
pub(super) fn size(rng: &mut Rng, bits: u32) -> usize {
    let most = 1 << rng.u32(..=bits);
    rng.usize(most / 2 + 1..=most)
}

impl Plan {
    /// Sends up to 16 MiB each way. A quarter of the plans end in a reset, and in a quarter one end
    /// replies only after the other has half-closed.
    pub fn random(rng: &mut Rng) -> Self {
        let mut one = EndPlan::random(rng);
        let mut other = EndPlan::random(rng);
        one.resets = rng.u8(..4) == 0;
        match rng.u8(..8) {
            0 => one.waits_for_fin = true,
            1 => other.waits_for_fin = true,
            _ => {}
        }
        if rng.bool() {
            std::mem::swap(&mut one, &mut other);
        }
        Self { client: one, server: other }
    }

    /// Both ends send until the run is told to finish, so an eviction always comes in mid-transfer.
    pub fn open_ended(rng: &mut Rng) -> Self {
        let mut plan = || EndPlan {
            length: Length::Open,
            write_bits: rng.u32(8..=19),
            ..EndPlan::random(rng)
        };
        Self { client: plan(), server: plan() }
    }
}

impl EndPlan {
    fn random(rng: &mut Rng) -> Self {
        let length = if rng.u8(..20) == 0 { 0 } else { size(rng, 24) };
        // Long streams get long writes, or they would take minutes.
        let least_bits = length.max(1).ilog2().saturating_sub(5);
        Self {
            seed: rng.u64(..),
            length: Length::Bytes(length),
            write_bits: rng.u32(least_bits..=20),
            waits_for_fin: false,
            resets: false,
        }
    }
}
