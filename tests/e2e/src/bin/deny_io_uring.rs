//! `deny_io_uring ERRNO|kill PROGRAM ARGUMENTS...` runs a program under a seccomp filter that
//! denies io_uring, as container runtimes do.

use std::env::{self, consts::ARCH};
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Result, bail};
use rustix::process::{Resource, Rlimit, setrlimit};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

fn main() -> Result<()> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [action, program, arguments @ ..] = &arguments[..] else {
        bail!("usage: deny_io_uring ERRNO|kill PROGRAM ARGUMENTS...");
    };
    let action = match action.as_str() {
        "kill" => SeccompAction::KillProcess,
        errno => SeccompAction::Errno(errno.parse()?),
    };
    let calls = [libc::SYS_io_uring_setup, libc::SYS_io_uring_enter, libc::SYS_io_uring_register];
    let rules = calls.map(|call| (call, Vec::new())).into();
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, action, ARCH.try_into()?)?;
    seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?;
    // Core dumps are disabled, because a process that the filter kills would leave one.
    setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;
    Err(Command::new(program).args(arguments).exec().into())
}
