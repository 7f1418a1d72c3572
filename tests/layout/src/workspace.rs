//! Asks cargo about the workspace.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::cycles::{Cycle, find_cycles};

#[derive(Deserialize)]
struct Metadata {
    packages: Vec<Package>,
}

#[derive(Deserialize)]
pub struct Package {
    pub name: String,
    targets: Vec<Target>,
}

#[derive(Deserialize)]
struct Target {
    kind: Vec<String>,
    src_path: PathBuf,
}

impl Package {
    /// Returns the cycles in the package's library and binaries.
    pub fn cycles(&self) -> Result<Vec<Cycle>> {
        let mut cycles = Vec::new();
        for target in &self.targets {
            if target.kind == ["lib"] || target.kind == ["bin"] {
                cycles.extend(find_cycles(&target.src_path)?);
            }
        }
        Ok(cycles)
    }
}

/// Returns the members of the workspace that contains `directory`.
pub fn packages(directory: &Path) -> Result<Vec<Package>> {
    let json = cargo(directory, &["metadata", "--no-deps", "--format-version=1"])?;
    Ok(serde_json::from_str::<Metadata>(&json)?.packages)
}

/// Returns the names of `package` and of every crate that is linked into it, directly or not.
pub fn normal_dependencies(directory: &Path, package: &str) -> Result<Vec<String>> {
    let arguments =
        ["tree", "--locked", "--all-features", "--edges=normal", "--prefix=none", "-p", package];
    let tree = cargo(directory, &arguments)?;
    Ok(tree.lines().filter_map(|line| line.split(' ').next()).map(str::to_owned).collect())
}

fn cargo(directory: &Path, arguments: &[&str]) -> Result<String> {
    let output = Command::new("cargo").args(arguments).current_dir(directory).output();
    let output = output.with_context(|| format!("cannot run cargo in {}", directory.display()))?;
    ensure!(output.status.success(), "cargo failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}
