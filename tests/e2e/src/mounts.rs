//! Runs programs in a private mount namespace, where files such as `/etc/hosts` can be replaced.

use std::ffi::OsStr;
use std::process::Command;

use hawser_rig::Host;

/// Runs `program` in `host` and in a mount namespace of its own, after the shell commands `mounts`.
pub fn after_mounts(host: &Host, mounts: &str, program: impl AsRef<OsStr>) -> Command {
    let mut launcher = host.command("unshare");
    launcher.args(["--mount", "--propagation=private", "sh", "-ec"]);
    launcher.arg(format!("{mounts}\nexec \"$@\"")).arg("sh").arg(program);
    launcher
}

/// Returns shell commands for [`after_mounts`] that mount a file with `contents` over `path`.
/// `contents` must not contain a single quote.
pub fn covering(path: &str, contents: &str) -> String {
    format!(
        r#"cover=$(mktemp); echo '{contents}' >"$cover"; mount --bind "$cover" {path}; rm "$cover""#
    )
}
