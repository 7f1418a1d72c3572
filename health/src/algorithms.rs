//! Names the algorithms that occur in certificates and keys, and that ring does not have.

/// Each object identifier is in DER, with its tag and length.
const UNSUPPORTED: [(&[u8], &str); 9] = [
    (b"\x06\x05\x2b\x81\x04\x00\x23", "ECDSA on the curve P-521"),
    (b"\x06\x05\x2b\x81\x04\x00\x21", "ECDSA on the curve P-224"),
    (b"\x06\x05\x2b\x81\x04\x00\x0a", "ECDSA on the curve secp256k1"),
    (b"\x06\x03\x2b\x65\x71", "Ed448"),
    (b"\x06\x08\x2a\x86\x48\xce\x3d\x04\x03\x04", "ECDSA with SHA-512"),
    (b"\x06\x08\x2a\x86\x48\xce\x3d\x04\x03\x01", "ECDSA with SHA-224"),
    (b"\x06\x07\x2a\x86\x48\xce\x3d\x04\x01", "ECDSA with SHA-1"),
    (b"\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x01\x0e", "RSA with SHA-224"),
    (b"\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x01\x05", "RSA with SHA-1"),
];
/// A public key's algorithm comes first and fits in this. The key's own bytes must not be searched.
const KEY_ALGORITHM_BYTES_MAX: usize = 24;

/// Returns the name of an unsupported algorithm whose identifier occurs in `der`.
pub(crate) fn unsupported_in(der: &[u8]) -> Option<&'static str> {
    let occurs = |identifier: &[u8]| der.windows(identifier.len()).any(|bytes| bytes == identifier);
    UNSUPPORTED.iter().find(|(identifier, _)| occurs(identifier)).map(|&(_, name)| name)
}

/// Returns the name of a `SubjectPublicKeyInfo`'s algorithm, if that is unsupported.
pub(crate) fn unsupported_public_key(key_info: &[u8]) -> Option<&'static str> {
    unsupported_in(&key_info[..key_info.len().min(KEY_ALGORITHM_BYTES_MAX)])
}
