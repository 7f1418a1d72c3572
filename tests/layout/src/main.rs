//! `hawser-layout [WORKSPACE]` prints the import cycles of every crate in a workspace.

use std::path::PathBuf;
use std::process::ExitCode;

fn main() -> anyhow::Result<ExitCode> {
    let workspace = PathBuf::from(std::env::args_os().nth(1).unwrap_or(".".into()));
    let mut status = ExitCode::SUCCESS;
    for package in hawser_layout::packages(&workspace)? {
        let cycles = package.cycles()?;
        println!("{}: {} cycles", package.name, cycles.len());
        for cycle in cycles {
            print!("{cycle}");
            status = ExitCode::FAILURE;
        }
    }
    Ok(status)
}
