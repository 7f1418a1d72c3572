//! Recognises an HTTP/2 `WINDOW_UPDATE` or `RST_STREAM` by the size of its TLS record.
//!
//! Such a frame is neither a request nor an answer. From a client it gets no reply, so it would cause
//! a needless hint. A server that has lost etcd still sends it, which would hide a waiting client.

/// Application data, with the version that TLS 1.3 puts in every record, and a length of 30: the
/// frame's 13 bytes, the content type and the authentication tag.
const RECORD_HEADER: [u8; 5] = [23, 3, 3, 0, 30];
const RECORD_BYTES: usize = 35;

/// Returns whether `bytes` are one TLS 1.3 record of that size, and nothing else.
pub(crate) fn is_http2_control_frame(bytes: &[u8]) -> bool {
    bytes.len() == RECORD_BYTES && bytes.starts_with(&RECORD_HEADER)
}
