use std::sync::LazyLock;

use anyhow::{Result, bail};

/// A prime, so that no run of whole buffers lost or repeated brings a stream back in step.
const PERIOD: usize = 4_194_301;

static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut noise = vec![0; PERIOD];
    fastrand::Rng::with_seed(0).fill(&mut noise);
    noise
});

/// An endless stream of bytes that differs for every seed, and a position in it.
///
/// Streams are windows on one block of noise, which keeps checking fast in unoptimised builds.
#[derive(Clone, Copy, Debug)]
pub struct Pattern {
    start: usize,
    position: usize,
}

impl Pattern {
    pub fn new(seed: u64) -> Self {
        Self { start: fastrand::Rng::with_seed(seed).usize(..PERIOD), position: 0 }
    }

    /// How many bytes have passed.
    pub fn position(&self) -> usize {
        self.position
    }

    pub(crate) fn rewound(self) -> Self {
        Self { position: 0, ..self }
    }

    /// The next bytes: at most `limit`, and maybe fewer.
    pub(crate) fn peek(&self, limit: usize) -> &'static [u8] {
        let rest = &NOISE[(self.start + self.position) % PERIOD..];
        &rest[..limit.min(rest.len())]
    }

    pub(crate) fn advance(&mut self, bytes: usize) {
        self.position += bytes;
    }

    /// Advances over `arrived`, which must be what comes next.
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
