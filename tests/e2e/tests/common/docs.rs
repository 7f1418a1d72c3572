//! Reads the pages under `docs/`.

use std::fs;
use std::path::Path;

pub(crate) fn docs_page(page: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs").join(page)).unwrap()
}
