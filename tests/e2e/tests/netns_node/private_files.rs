//! Runs a program on a node, with the node's files at their usual paths.

use std::path::Path;
use std::process::Command;

use crate::common::node::Node;

/// The program is opened first, because the mounts may hide it.
const SCRIPT: &str = r#"exec 9<"$(command -v "$1")" && shift &&
    for place in var/lib run etc; do mount --no-mtab --bind "$0/$place" "/$place" || exit; done &&
    exec /proc/self/fd/9 "$@""#;

pub(crate) fn command_on(node: &Node, program: impl AsRef<Path>) -> Command {
    let mut command = node.host.command("unshare");
    command.args(["--mount", "--propagation=private", "sh", "-c", SCRIPT]);
    command.arg(node.path("/")).arg(program.as_ref());
    command
}
