//! Reads and records fixtures, and compares today's output with them.

use std::path::{Path, PathBuf};
use std::time::Instant;
use std::{env, fs};

use hawser_rig::{WAIT_TIMEOUT, wait_for};
use serde_json::Value;

/// Arrays under these keys are positional. In any other array, order and additions do not matter.
const POSITIONAL: [&str; 2] = ["halves", "descriptors"];
/// Strings under these keys must keep their form, with any digits.
const TIMESTAMPS: [&str; 4] = ["certificate_expires", "since", "time", "timestamp"];

/// The file `fixtures/RELEASE/NAME.json` of every release.
pub(crate) struct Fixture {
    pub(crate) name: &'static str,
    /// Values under these keys differ between runs or are prose, so only their types must stay.
    pub(crate) varying: &'static [&'static str],
}

impl Fixture {
    /// Returns what each release recorded, leaving out a release that is being recorded.
    pub(crate) fn released(&self) -> Vec<Value> {
        let mut recordings = Vec::new();
        for entry in fs::read_dir(fixtures_directory()).unwrap() {
            let release = entry.unwrap().path();
            // An interface has no fixture in the releases that came before it.
            let file = self.file_in(&release);
            if file.exists() && Some(release) != recording_directory() {
                recordings.push(serde_json::from_slice(&fs::read(file).unwrap()).unwrap());
            }
        }
        let is_recording = recording_directory().is_some();
        assert!(is_recording || !recordings.is_empty(), "no release has {}.json", self.name);
        recordings
    }

    /// Asserts that `today` has everything that any release had, and records it if asked to.
    #[track_caller]
    pub(crate) fn check(&self, today: &Value) {
        for released in self.released() {
            self.assert_includes(&released, today);
        }
        if let Some(directory) = recording_directory() {
            fs::create_dir_all(&directory).unwrap();
            fs::write(self.file_in(&directory), format!("{today:#}\n")).unwrap();
        }
    }

    /// Like [`Fixture::check`], for output that depends on timing. On a busy machine a healthy
    /// backend can be suspect for a moment, so this captures again until the output matches.
    #[track_caller]
    pub(crate) fn check_eventually(&self, mut capture: impl FnMut() -> Value) {
        let recordings = self.released();
        let deadline = Instant::now() + WAIT_TIMEOUT;
        let today = wait_for(self.name, 2 * WAIT_TIMEOUT, || {
            let today = capture();
            let is_kept = |released| self.differences("", released, &today).is_empty();
            if recordings.iter().all(is_kept) || Instant::now() > deadline {
                return Some(today);
            }
            None
        });
        self.check(&today);
    }

    #[track_caller]
    pub(crate) fn assert_includes(&self, released: &Value, today: &Value) {
        let differences = self.differences("", released, today).join("\n");
        assert!(
            differences.is_empty(),
            "the fixture {} no longer holds:\n{differences}",
            self.name
        );
    }

    /// Returns a line for each part of `released` that `today` lacks or has changed.
    fn differences(&self, path: &str, released: &Value, today: &Value) -> Vec<String> {
        let key = path.rsplit('/').next().unwrap_or_default();
        let mut differences = Vec::new();
        match (released, today) {
            (Value::Object(released), Value::Object(today)) => {
                for (field, released) in released {
                    let path = format!("{path}/{field}");
                    match today.get(field) {
                        Some(today) => differences.extend(self.differences(&path, released, today)),
                        None => differences.push(format!("{path} is missing")),
                    }
                }
            }
            (Value::Array(released), Value::Array(today))
                if !POSITIONAL.contains(&key) && !today.is_empty() =>
            {
                for released in released {
                    let candidates =
                        today.iter().map(|today| self.differences(path, released, today));
                    let closest = candidates.min_by_key(Vec::len).unwrap_or_default();
                    if released.is_string() && !closest.is_empty() {
                        differences.push(format!("{path} lacks {released}"));
                    } else {
                        differences.extend(closest);
                    }
                }
                differences.dedup();
            }
            _ if self.is_same(key, released, today) => {}
            _ => differences.push(format!("{path} was {released}, and is {today}")),
        }
        differences
    }

    fn is_same(&self, key: &str, released: &Value, today: &Value) -> bool {
        let varies = self.varying.contains(&key);
        match (released, today) {
            (Value::String(released), Value::String(today)) if TIMESTAMPS.contains(&key) => {
                let form = |text: &str| text.replace(|c: char| c.is_ascii_digit(), "0");
                form(released) == form(today)
            }
            (Value::String(_), Value::String(_)) | (Value::Null, _) if varies => true,
            (Value::Number(released), Value::Number(today)) if varies => {
                released.is_f64() == today.is_f64()
            }
            _ => released == today,
        }
    }

    fn file_in(&self, release: &Path) -> PathBuf {
        release.join(format!("{}.json", self.name))
    }
}

fn fixtures_directory() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/compat/fixtures")
}

fn recording_directory() -> Option<PathBuf> {
    env::var_os("HAWSER_RECORD").map(|release| fixtures_directory().join(release))
}
