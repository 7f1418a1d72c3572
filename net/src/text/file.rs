//! Reads a text file in bounded memory, in any encoding in which an editor may have saved it.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::Path;

use rustix::fs::{Mode, OFlags};

const SETTINGS_MIB_MAX: usize = 1;

/// Reads a file of settings, which may hold at most 1 MiB. See [`read_up_to`].
pub fn read(path: &Path) -> io::Result<String> {
    read_up_to(path, SETTINGS_MIB_MAX)
}

/// Reads and [decodes](decode) a file, and refuses one that is larger than `mib_max` MiB.
///
/// There is no timeout: a hung disk, or a named pipe with no writer, blocks the calling thread.
pub fn read_up_to(path: &Path, mib_max: usize) -> io::Result<String> {
    // A terminal that is given as a file must not become the daemon's controlling terminal.
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NOCTTY;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    let bytes_max = mib_max << 20;
    let mut bytes = Vec::new();
    file.take(bytes_max as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > bytes_max {
        let cause = format!("it is larger than the limit of {mib_max} MiB");
        return Err(io::Error::new(ErrorKind::FileTooLarge, cause));
    }
    decode(bytes).ok_or_else(|| io::Error::other("it is not UTF-8 text"))
}

/// Decodes UTF-8, or UTF-16 with a byte-order mark. Returns `None` if the bytes are neither.
pub fn decode(bytes: Vec<u8>) -> Option<String> {
    let (text, _encoding, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    if is_malformed { None } else { Some(text.into_owned()) }
}

/// Decodes as [`decode`] does, and replaces the bytes that are not text with U+FFFD.
pub fn decode_lossy(bytes: &[u8]) -> String {
    let (text, _encoding, _is_malformed) = encoding_rs::UTF_8.decode(bytes);
    text.into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn byte_order_marks_are_understood() {
        for bytes in [&b"a:"[..], b"\xEF\xBB\xBFa:", b"\xFF\xFEa\0:\0", b"\xFE\xFF\0a\0:"] {
            assert_eq!(decode(bytes.to_vec()).as_deref(), Some("a:"));
        }
        assert_eq!(decode(b"\x30\x82\xFF".to_vec()), None);
    }
}
