//! `confine PROFILE PROGRAM ARGUMENTS...` runs a program with only the system calls that a
//! container's seccomp profile allows. Any other call kills the program, so a denied call cannot go
//! unnoticed.

use std::env::{self, consts::ARCH};
use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Resource, Rlimit, setrlimit};
use serde_json::{Value, json};

fn main() -> Result<()> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [profile, program, arguments @ ..] = &arguments[..] else {
        bail!("usage: confine PROFILE PROGRAM ARGUMENTS...");
    };
    let profile: Value = serde_json::from_slice(&fs::read(profile)?)?;
    let mut allowed = Vec::new();
    for group in profile["syscalls"].as_array().context("no syscalls")? {
        ensure!(group["action"] == "SCMP_ACT_ALLOW" && group["args"].is_null(), "not a plain list");
        if ARCH == "x86_64" || group["comment"] != "Only on x86-64" {
            let names = group["names"].as_array().context("no names")?;
            allowed.extend(names.iter().map(|name| json!({"syscall": name})));
        }
    }
    let filter =
        json!({"mismatch_action": "kill_process", "match_action": "allow", "filter": allowed});
    let filters = json!({"all": filter}).to_string();
    let filters = seccompiler::compile_from_json(filters.as_bytes(), ARCH.try_into()?)?;
    // Core dumps are disabled, because a process that the filter kills would leave one.
    setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;
    seccompiler::apply_filter(&filters["all"])?;
    Err(Command::new(program).args(arguments).exec().into())
}
