//! A new release that goes wrong in the middle of an upgrade, or that listens in on one.
//!
//! `faulty_successor die|hang|babble|trickle MESSAGE` follows the hand-over until it is sent `MESSAGE`.
//! `faulty_successor mute PROGRAM ARGS...` runs a real successor and drops its `received`.
//! `faulty_successor trace PROGRAM ARGS...` runs a real successor and logs each `frame`.

use std::io::{Write, stderr, stdin};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{self, Command};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Result, bail};
use hawser_e2e::handover::Frame;
use rustix::net::{Shutdown, shutdown};
use serde_json::json;
use socket2::{SockAddr, SockRef};

/// Is given the sender (`old` or `new`) and a frame, and returns whether to forward the frame.
type Filter = fn(&str, &Frame) -> bool;

fn main() -> Result<()> {
    let old = UnixStream::from(stdin().as_fd().try_clone_to_owned()?);
    match &env::args().skip(1).collect::<Vec<_>>()[..] {
        [mode, program, args @ ..] if mode == "mute" => intercept(&old, program, args, mute),
        [mode, program, args @ ..] if mode == "trace" => intercept(&old, program, args, trace),
        [fault, stage] => fail_at(&old, fault, stage),
        _ => bail!("name a fault and a message"),
    }
}

fn fail_at(old: &UnixStream, fault: &str, stage: &str) -> Result<()> {
    let say = |message| Frame::new(message).send(old);
    say(json!({"message": "hello", "handover": 1, "version": "faulty", "pid": process::id()}))?;
    let mut held = Vec::new();
    loop {
        let Frame { message, fds, .. } = Frame::receive(old)?;
        held.extend(fds);
        if message["message"] == stage {
            break;
        } else if message["message"] == "offered" {
            say(json!({"message": "prepared"}))?;
        }
    }
    eprintln!("{}", json!({"event": "fault", "pid": process::id(), "descriptors": held.len()}));
    match fault {
        "die" => process::exit(3),
        "babble" => say(json!({"message": "nonsense"}))?,
        "trickle" => trickle(old)?,
        _ => {}
    }
    loop {
        thread::park();
    }
}

/// Sends a message so slowly that it takes minutes, although no single wait is long.
fn trickle(mut old: &UnixStream) -> Result<()> {
    for byte in Frame::new(json!({"message": "received", "padding": " ".repeat(2000)})).encode() {
        old.write_all(&[byte])?;
        thread::sleep(Duration::from_millis(100));
    }
    Ok(())
}

/// Runs a successor and forwards the frames between it and the old process.
fn intercept(old: &UnixStream, program: &str, args: &[String], filter: Filter) -> Result<()> {
    let (new, theirs) = UnixStream::pair()?;
    let mut successor = Command::new(program).args(args).stdin(OwnedFd::from(theirs)).spawn()?;
    thread::scope(|scope| {
        scope.spawn(|| forward("new", &new, old, filter));
        forward("old", old, &new, filter);
        shutdown(&new, Shutdown::Both)
    })?;
    successor.wait()?;
    Ok(())
}

fn forward(sender: &str, from: &UnixStream, to: &UnixStream, filter: Filter) {
    while let Ok(frame) = Frame::receive(from) {
        if filter(sender, &frame) && frame.send(to).is_err() {
            return;
        }
    }
}

fn mute(_sender: &str, frame: &Frame) -> bool {
    frame.message["message"] != "received"
}

fn trace(sender: &str, frame: &Frame) -> bool {
    let descriptors: Vec<_> = frame.fds.iter().map(describe_socket).collect();
    let event = json!({
        "event": "frame",
        "from": sender,
        "json": frame.message,
        "descriptors": descriptors,
        "bytes": frame.bytes.len(),
    });
    // One write keeps the line whole in a log that other processes write too.
    let _ = stderr().write_all(format!("{event}\n").as_bytes());
    true
}

/// Returns `listener ADDRESS` or `connection LOCAL PEER`.
fn describe_socket(fd: &OwnedFd) -> String {
    let socket = SockRef::from(fd);
    let local = socket.local_addr().map(describe_address).unwrap_or_default();
    match socket.peer_addr() {
        Ok(peer) => format!("connection {local} {}", describe_address(peer)),
        Err(_) => format!("listener {local}"),
    }
}

fn describe_address(address: SockAddr) -> String {
    if let Some(address) = address.as_socket() {
        address.to_string()
    } else if let Some(path) = address.as_pathname() {
        path.display().to_string()
    } else {
        format!("@{}", String::from_utf8_lossy(address.as_abstract_namespace().unwrap_or_default()))
    }
}
