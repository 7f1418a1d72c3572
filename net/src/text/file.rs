//! Reading a file as people save it, in bounded memory and time.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

const SETTINGS_MIB_MAX: usize = 1;
/// For a pipe or a device. `--config <(generate)` works, and a pipe with no writer hangs nothing.
const STREAM_LIMIT: Duration = Duration::from_secs(3);

/// Reads a file of settings in UTF-8, or in UTF-16 with a byte-order mark.
pub fn read(path: &Path) -> io::Result<String> {
    read_up_to(path, SETTINGS_MIB_MAX)
}

pub fn read_up_to(path: &Path, mib_max: usize) -> io::Result<String> {
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NOCTTY | OFlags::NONBLOCK;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    let (is_regular, give_up_at) = (file.metadata()?.is_file(), Instant::now() + STREAM_LIMIT);
    let (mut bounded, mut bytes) = ((&file).take((mib_max << 20) as u64 + 1), Vec::new());
    loop {
        // A named pipe reads as empty until it has a writer.
        if !is_regular {
            wait_for_bytes(&file, give_up_at)?;
        }
        match bounded.read_to_end(&mut bytes) {
            Err(error) if error.kind() == ErrorKind::WouldBlock && !is_regular => {}
            result => break result,
        }
    }?;
    if bytes.len() > mib_max << 20 {
        let cause = format!("it is larger than the limit of {mib_max} MiB");
        return Err(io::Error::new(ErrorKind::FileTooLarge, cause));
    }
    decode(bytes).ok_or_else(|| io::Error::other("it is not UTF-8 text"))
}

fn wait_for_bytes(file: &File, give_up_at: Instant) -> io::Result<()> {
    while let Some(left) = give_up_at.checked_duration_since(Instant::now()) {
        match poll(&mut [PollFd::new(file, PollFlags::IN)], left.try_into().ok().as_ref()) {
            Ok(0) | Err(Errno::INTR) => {}
            result => return Ok(result.map(drop)?),
        }
    }
    let seconds = STREAM_LIMIT.as_secs();
    Err(io::Error::other(format!("it is a pipe or device that did not end within {seconds} s")))
}

pub fn decode(mut bytes: Vec<u8>) -> Option<String> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        char::decode_utf16(bytes.as_chunks().0.iter().copied().map(unit)).map(Result::ok).collect()
    };
    match &bytes[..] {
        [0xFF, 0xFE, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xFE, 0xFF, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xEF, 0xBB, 0xBF, ..] => String::from_utf8(bytes.split_off(3)).ok(),
        _ => String::from_utf8(bytes).ok(),
    }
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
