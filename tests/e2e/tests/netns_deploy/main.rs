//! The files in `deploy/`, as far as they can be checked without a release build.

#[path = "../common/mod.rs"]
mod common;

mod alerts;
mod completions_and_man_pages;
mod example_config;
mod seccomp;
mod systemd_unit;

use std::fs;
use std::path::{Path, PathBuf};

fn shipped(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../deploy").join(name)
}

fn read_shipped(name: &str) -> String {
    fs::read_to_string(shipped(name)).unwrap()
}
