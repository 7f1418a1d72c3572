//! Programs that see other files than the rest of the machine.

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

/// Commands for [`after_mounts`] that show `contents`, which has no single quote, at `path`.
pub fn covering(path: &str, contents: &str) -> String {
    format!(
        r#"cover=$(mktemp); echo '{contents}' >"$cover"; mount --bind "$cover" {path}; rm "$cover""#
    )
}
