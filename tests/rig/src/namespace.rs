//! A network namespace with no name. It lasts while a descriptor or a process refers to it,
//! so runs never collide and a killed test leaves nothing behind.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::fd::{AsFd, AsRawFd};
use std::process::{self, Command, Stdio};

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::{Process, command, run};

pub(crate) struct Namespace(File);

impl Namespace {
    pub(crate) fn new() -> Self {
        let mut unshare = command("unshare");
        unshare.args(["--net", "sh", "-c", "echo unshared && exec cat"]);
        unshare.stdin(Stdio::piped()).stdout(Stdio::piped());
        let holder = Process::spawn(unshare);
        let output = BufReader::new(holder.child().stdout.take().expect("a piped stdout"));
        assert!(output.lines().next().is_some(), "cannot make a network namespace; run as root");
        let file = File::open(format!("/proc/{}/ns/net", holder.id()));
        let namespace = Self(file.expect("open the namespace"));
        namespace.ip("link set lo up");
        namespace
    }

    pub(crate) fn path(&self) -> String {
        format!("/proc/{}/fd/{}", process::id(), self.0.as_raw_fd())
    }

    pub(crate) fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut nsenter = command("nsenter");
        nsenter.arg(format!("--net={}", self.path())).arg("--").arg(program);
        nsenter
    }

    pub(crate) fn ip(&self, arguments: &str) {
        run(self.command("ip").args(arguments.split(' ')));
    }

    pub(crate) fn nft(&self, script: &str) {
        run(self.command("nft").arg(script));
    }

    /// Moves the calling thread into this namespace permanently.
    pub(crate) fn enter(&self) {
        move_into_link_name_space(self.0.as_fd(), Some(LinkNameSpaceType::Network))
            .expect("enter the namespace");
    }
}
