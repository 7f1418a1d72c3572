//! `deny_netlink PROGRAM ARGUMENTS...` runs a program that may not open netlink sockets, as under
//! a unit whose `RestrictAddressFamilies` lacks `AF_NETLINK`.

use std::env::{self, consts::ARCH};
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Result, bail};
use serde_json::json;

fn main() -> Result<()> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [program, arguments @ ..] = &arguments[..] else {
        bail!("usage: deny_netlink PROGRAM ARGUMENTS...");
    };
    let is_netlink = json!({"index": 0, "type": "dword", "op": "eq", "val": libc::AF_NETLINK});
    let filters = json!({"all": {
        "mismatch_action": "allow",
        "match_action": {"errno": libc::EAFNOSUPPORT},
        "filter": [{"syscall": "socket", "args": [is_netlink]}],
    }});
    let filters = seccompiler::compile_from_json(filters.to_string().as_bytes(), ARCH.try_into()?)?;
    seccompiler::apply_filter(&filters["all"])?;
    Err(Command::new(program).args(arguments).exec().into())
}
