//! The files in `deploy/`, as far as they can be checked without a release build.

mod alerts;
#[expect(dead_code, reason = "shared with another test binary")]
#[path = "../netns_node/cluster.rs"]
mod cluster;
mod example;
#[expect(dead_code, reason = "shared with another test binary")]
#[path = "../netns_node/node.rs"]
mod node;
mod reference;
mod seccomp;
#[expect(dead_code, reason = "shared with another test binary")]
#[path = "../operate/site.rs"]
mod site;
mod unit;

use std::fs;
use std::path::{Path, PathBuf};

fn shipped(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../deploy").join(name)
}

fn read_shipped(name: &str) -> String {
    fs::read_to_string(shipped(name)).unwrap()
}
