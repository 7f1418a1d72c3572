//! Compresses the metrics for a client that asks for it, as Prometheus does.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use hyper::HeaderMap;
use hyper::header::ACCEPT_ENCODING;
use tokio::task::yield_now;

/// The health thread runs its probes between two pieces of this size.
const PIECE_BYTES: usize = 64 * 1024;

pub(super) fn is_accepted(headers: &HeaderMap) -> bool {
    let values = headers.get_all(ACCEPT_ENCODING).iter().filter_map(|value| value.to_str().ok());
    values.flat_map(|value| value.split(',')).any(|coding| {
        let (name, parameter) = coding.split_once(';').unwrap_or((coding, ""));
        let weight = parameter.split_once('=').and_then(|(_, weight)| weight.trim().parse().ok());
        name.trim().eq_ignore_ascii_case("gzip") && weight != Some(0.0_f32)
    })
}

pub(super) async fn compress(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    // Writing to a vector cannot fail.
    for piece in bytes.chunks(PIECE_BYTES) {
        let _ = encoder.write_all(piece);
        yield_now().await;
    }
    encoder.finish().unwrap_or_default()
}
