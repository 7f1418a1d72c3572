//! Reproducible test data that a receiver can check byte for byte.

use std::sync::LazyLock;

use anyhow::{Result, bail};

/// The period is prime, so losing or repeating whole buffers cannot realign a stream with its
/// pattern.
const PERIOD: usize = 4_194_301;

static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut noise = vec![0; PERIOD];
    fastrand::Rng::with_seed(0).fill(&mut noise);
    noise
});

/// An endless stream of bytes that differs for every seed, and a position in it.
///
/// Each stream reads one shared block of random bytes from its own offset, which keeps checking
/// fast in unoptimised builds.
#[derive(Clone, Copy, Debug)]
pub struct Pattern {
    start: usize,
    position: usize,
}

impl Pattern {
    pub fn new(seed: u64) -> Self {
        Self { start: fastrand::Rng::with_seed(seed).usize(..PERIOD), position: 0 }
    }

    /// Returns how many bytes have been sent or checked.
    pub fn position(&self) -> usize {
        self.position
    }

    pub(crate) fn rewound(self) -> Self {
        Self { position: 0, ..self }
    }

    /// Returns up to `limit` of the next bytes, without advancing.
    pub(crate) fn peek(&self, limit: usize) -> &'static [u8] {
        let rest = &NOISE[(self.start + self.position) % PERIOD..];
        &rest[..limit.min(rest.len())]
    }

    pub(crate) fn advance(&mut self, bytes: usize) {
        self.position += bytes;
    }

    /// Checks that `arrived` is the next part of the stream, and advances past it.
    pub(crate) fn check(&mut self, mut arrived: &[u8]) -> Result<()> {
        while !arrived.is_empty() {
            let expected = self.peek(arrived.len());
            if !arrived.starts_with(expected) {
                let intact = expected.iter().zip(arrived).take_while(|(a, b)| a == b).count();
                bail!("byte {} is not what was sent", self.position + intact);
            }
            self.advance(expected.len());
            arrived = &arrived[expected.len()..];
        }
        Ok(())
    }
}
