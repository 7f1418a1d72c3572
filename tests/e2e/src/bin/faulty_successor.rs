//! A new release that goes wrong in the middle of an upgrade.
//!
//! `faulty_successor die|hang|babble MESSAGE` follows the hand-over until it is sent `MESSAGE`.
//! `faulty_successor mute PROGRAM ARGS...` runs a real successor and loses its `received`.

use std::io::{IoSlice, IoSliceMut, Read, Write, stdin};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{self, Command};
use std::{env, thread};

use anyhow::{Result, bail};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, Shutdown, recvmsg, sendmsg, shutdown,
};
use serde_json::{Value, json};

const RIGHTS_BYTES: usize = rustix::cmsg_space!(ScmRights(253));

struct Frame {
    message: Value,
    fds: Vec<OwnedFd>,
    bytes: Vec<u8>,
}

fn main() -> Result<()> {
    let old = UnixStream::from(stdin().as_fd().try_clone_to_owned()?);
    match &env::args().skip(1).collect::<Vec<_>>()[..] {
        [fault, program, args @ ..] if fault == "mute" => mute(&old, program, args),
        [fault, stage] => fail_at(&old, fault, stage),
        _ => bail!("name a fault and a message"),
    }
}

fn fail_at(old: &UnixStream, fault: &str, stage: &str) -> Result<()> {
    let say = |message| send(old, &Frame { message, fds: Vec::new(), bytes: Vec::new() });
    say(json!({"message": "hello", "handover": 1, "version": "faulty", "pid": process::id()}))?;
    let mut held = Vec::new();
    loop {
        let Frame { message, fds, .. } = receive(old)?;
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
        _ => {}
    }
    loop {
        thread::park();
    }
}

fn mute(old: &UnixStream, program: &str, args: &[String]) -> Result<()> {
    let (new, theirs) = UnixStream::pair()?;
    let mut successor = Command::new(program).args(args).stdin(OwnedFd::from(theirs)).spawn()?;
    thread::scope(|scope| {
        scope.spawn(|| pass_on(&new, old));
        pass_on(old, &new);
        shutdown(&new, Shutdown::Both)
    })?;
    successor.wait()?;
    Ok(())
}

fn pass_on(from: &UnixStream, to: &UnixStream) {
    while let Ok(frame) = receive(from) {
        if frame.message["message"] != "received" && send(to, &frame).is_err() {
            return;
        }
    }
}

fn send(mut wire: &UnixStream, frame: &Frame) -> Result<()> {
    let json = frame.message.to_string().into_bytes();
    let head = [json.len(), frame.bytes.len()].map(|length| (length as u32).to_be_bytes()).concat();
    let fds: Vec<_> = frame.fds.iter().map(AsFd::as_fd).collect();
    let mut space = [MaybeUninit::uninit(); RIGHTS_BYTES];
    let mut rights = SendAncillaryBuffer::new(&mut space);
    rights.push(SendAncillaryMessage::ScmRights(&fds));
    let sent = sendmsg(wire, &[IoSlice::new(&head)], &mut rights, SendFlags::NOSIGNAL)?;
    Ok(wire.write_all(&[&head[sent..], &json, &frame.bytes].concat())?)
}

fn receive(mut wire: &UnixStream) -> Result<Frame> {
    let mut head = [[0; 4]; 2];
    let mut space = [MaybeUninit::uninit(); RIGHTS_BYTES];
    let mut rights = RecvAncillaryBuffer::new(&mut space);
    let buffers = &mut [IoSliceMut::new(head.as_flattened_mut())];
    let read = recvmsg(wire, buffers, &mut rights, RecvFlags::CMSG_CLOEXEC)?.bytes;
    wire.read_exact(&mut head.as_flattened_mut()[read..])?;
    let mut fds = Vec::new();
    for message in rights.drain() {
        if let RecvAncillaryMessage::ScmRights(received) = message {
            fds.extend(received);
        }
    }
    let [mut json, mut bytes] = head.map(|length| vec![0; u32::from_be_bytes(length) as usize]);
    wire.read_exact(&mut json)?;
    wire.read_exact(&mut bytes)?;
    Ok(Frame { message: serde_json::from_slice(&json)?, fds, bytes })
}
