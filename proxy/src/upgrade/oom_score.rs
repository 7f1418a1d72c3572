//! Makes the new process the kernel's first choice if memory runs out during a hand-over.
//!
//! Until the old process exits, both hold the connections' unsent bytes. If the new one is killed,
//! the old one rolls back and nothing is lost.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

const PATH: &str = "/proc/self/oom_score_adj";
const HIGHEST: &[u8] = b"1000";

pub(super) struct RaisedOomScore {
    /// The file stays open, so that restoring the score needs no descriptor.
    file: File,
    original: String,
}

impl RaisedOomScore {
    /// Returns `None` where the score cannot be changed, as without `/proc`.
    pub(super) fn raise() -> Option<Self> {
        let file = File::options().read(true).write(true).open(PATH).ok()?;
        let original = io::read_to_string(&file).ok()?;
        file.write_all_at(HIGHEST, 0).ok()?;
        Some(Self { file, original })
    }

    /// A process needs no privilege to go back to the score that it inherited.
    pub(super) fn restore(self) -> io::Result<()> {
        self.file.write_all_at(self.original.as_bytes(), 0)
    }
}
