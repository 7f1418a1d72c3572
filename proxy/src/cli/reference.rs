//! Shell completions and manual pages, made from the command line's own definition.

use std::fs;
use std::path::Path;

use clap::Command;
use clap_complete::Shell;

use super::terminal;
use crate::failure::Failure;

pub(super) fn completions(command: Command, shell: Shell) -> Result<(), Failure> {
    // `Command::new` needs a static name. The leak is harmless, because the process is about to end.
    let command = &*Box::leak(Box::new(command));
    // The generator panics if it cannot write, as on a closed pipe, so it writes to memory.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut visible(command), command.get_name(), &mut script);
    terminal::print(&String::from_utf8_lossy(&script))
}

pub(super) fn manual(command: Command, directory: &Path) -> Result<(), Failure> {
    let command = command.disable_help_subcommand(true);
    fs::create_dir_all(directory)
        .and_then(|()| clap_mangen::generate_to(command, directory))
        .map_err(Failure::cannot(&format!("write the manual to {}", directory.display())))
}

/// A copy without the hidden flags, which the generator would otherwise offer.
fn visible(command: &'static Command) -> Command {
    let mut copy = Command::new(command.get_name())
        .args(command.get_arguments().filter(|arg| !arg.is_hide_set()))
        .subcommands(command.get_subcommands().map(visible));
    if let Some(about) = command.get_about() {
        copy = copy.about(about.clone());
    }
    if let Some(version) = command.get_version() {
        copy = copy.version(version);
    }
    copy
}
