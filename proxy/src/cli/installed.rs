//! Finds the settings for a `check` or `doctor` that was given none: those of the running hawser, or
//! else the packaged file.

use std::ffi::OsStr;
use std::fs;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::admin::client::{self, ClientError};
use crate::admin::protocol::{Request, Status};
use crate::config::{Config, Overrides};
use crate::failure::Failure;

const PACKAGED_FILE: &str = "/etc/hawser/hawser.toml";
/// This is set for the command that is started with the running hawser's settings, so that it does
/// not look for them again.
const FOUND_VARIABLE: &str = "HAWSER_INTERNAL_SETTINGS_FOUND";

/// Loads the configuration. To use a running hawser's, it replaces this process with `command`,
/// followed by that hawser's flags, and does not return.
pub(super) fn load_config(overrides: Overrides, command: &[&str]) -> Result<Config, Failure> {
    if !overrides.is_bare() || std::env::var_os(FOUND_VARIABLE).is_some() {
        return Ok(Config::load(&overrides)?);
    }
    if let Some(pid) = running_process(overrides.control())? {
        let mut command = with_settings_of(pid, command).map_err(|error| {
            Failure::cannot("read the settings of the running hawser")(error)
                .with_remedy("give them as flags, or with --config")
        })?;
        say(&format!("using the settings of the running hawser (pid {pid})"));
        return Err(Failure::cannot("start hawser with those settings")(command.exec()));
    }
    let packaged = Path::new(PACKAGED_FILE);
    if packaged.exists() {
        say(&format!("using {PACKAGED_FILE}"));
        return Ok(Config::load(&overrides.with_file(packaged))?);
    }
    Ok(Config::load(&overrides)?)
}

fn running_process(named: Option<&Path>) -> Result<Option<u32>, ClientError> {
    let socket = match client::find(named.map(Path::to_owned)) {
        Err(ClientError::NoInstance) => return Ok(None),
        found => found?,
    };
    // Any user can take the socket's name, and must not choose the files that this command reads.
    if !client::is_trusted(&socket) {
        return Ok(None);
    }
    match client::ask::<Status>(&socket, &Request::Status) {
        Ok(status) => Ok(Some(status.pid)),
        // The packaged file can still be checked, and `doctor` is needed most when hawser hangs.
        Err(error) => {
            say(&Failure::from(error).line());
            Ok(None)
        }
    }
}

/// The command gets the flags, variables and directory of the process, so it reads the file as a
/// `reload` or an `upgrade` would.
fn with_settings_of(pid: u32, command: &[&str]) -> io::Result<Command> {
    let process = PathBuf::from(format!("/proc/{pid}"));
    let command_line = fs::read(process.join("cmdline"))?;
    let mut arguments = items(&command_line).skip(1);
    if arguments.next() != Some(b"run") {
        return Err(io::Error::other("it runs in a container"));
    }
    let mut hawser = Command::new(std::env::current_exe()?);
    hawser.args(command).args(arguments.map(OsStr::from_bytes)).current_dir(process.join("cwd"));

    for (name, _) in std::env::vars_os().filter(|(name, _)| is_setting(name.as_bytes())) {
        hawser.env_remove(name);
    }
    for variable in items(&fs::read(process.join("environ"))?) {
        let mut parts = variable.splitn(2, |&byte| byte == b'=');
        if let (Some(name), Some(value)) = (parts.next(), parts.next())
            && is_setting(name)
        {
            hawser.env(OsStr::from_bytes(name), OsStr::from_bytes(value));
        }
    }
    hawser.env(FOUND_VARIABLE, "1");
    Ok(hawser)
}

/// Splits a list in which each item ends with a NUL.
fn items(list: &[u8]) -> impl Iterator<Item = &[u8]> {
    list.strip_suffix(b"\0").unwrap_or(list).split(|&byte| byte == 0)
}

fn is_setting(name: &[u8]) -> bool {
    let is_own = name.starts_with(b"HAWSER_") && !name.starts_with(b"HAWSER_INTERNAL_");
    let is_the_nodes = name.starts_with(b"K3S_") || name.starts_with(b"RKE2_");
    is_own || is_the_nodes || name.to_ascii_uppercase().ends_with(b"_PROXY")
}

/// Standard output is left to the command, because that of `check` is a configuration file.
fn say(text: &str) {
    let _ = writeln!(io::stderr(), "hawser: {text}");
}
