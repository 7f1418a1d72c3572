//! What each end of a connection will do, drawn from a seed.

use fastrand::Rng;

#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub(super) client: Part,
    pub(super) server: Part,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Part {
    /// Chooses this end's bytes, the sizes of its reads and writes, and its stalls.
    pub(super) seed: u64,
    pub(super) length: Length,
    /// Writes are up to 2 to this power bytes long.
    pub(super) write_bits: u32,
    /// Sends only once the peer has half-closed.
    pub(super) waits_for_fin: bool,
    /// Ends with RST instead of FIN.
    pub(super) resets: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Length {
    Bytes(usize),
    /// Until the run is told to finish.
    Open,
}

/// From 1 to 2 to the power `bits`, with every order of magnitude as likely as the next.
pub(super) fn size(rng: &mut Rng, bits: u32) -> usize {
    let most = 1 << rng.u32(..=bits);
    rng.usize(most / 2 + 1..=most)
}

impl Plan {
    /// Up to 16 MiB each way. A quarter end in a reset; a quarter reply after a half-close.
    pub fn random(rng: &mut Rng) -> Self {
        let (mut one, mut other) = (Part::random(rng), Part::random(rng));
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

    /// Both ends send until the run is told to finish, so a cut always comes in mid-transfer.
    pub fn open_ended(rng: &mut Rng) -> Self {
        let mut part =
            || Part { length: Length::Open, write_bits: rng.u32(8..=19), ..Part::random(rng) };
        Self { client: part(), server: part() }
    }
}

impl Part {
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
