//! An upgrade's memory and its pause are bounded, whatever the connections and the successor do.

use std::collections::HashMap;
use std::fs;
use std::thread;

use hawser_e2e::{Link, Server, on_both_drivers, proxy};
use hawser_rig::{Driver, Upgradable, WAIT_TIMEOUT, hawser_binary, wait_for};
use nix::sys::ptrace;
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;
use rustix::fs::{Mode, OFlags};

use crate::{EdgeCaseLinks, start};

on_both_drivers!(
    stalled_downloads_are_handed_over_without_passing_through_the_heap,
    the_pause_ends_although_the_successor_trickles_and_cannot_be_reaped,
    the_pause_ends_although_a_worker_is_stopped,
);

const FAULTY: &str = env!("CARGO_BIN_EXE_faulty_successor");
/// Several times what one message of the hand-over carries.
const STALLED_KIB: u64 = 12 << 10;
const LINKS_PER_ROUND: usize = 32;
/// Eight workers have this many pipes.
const LINKS_MAX: usize = 128;

fn kibibytes(pid: u64, field: &str) -> u64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let (_, rest) = status.split_once(field).unwrap();
    rest.split_whitespace().next().unwrap().parse().unwrap()
}

/// Returns how much the pipes of a process hold.
fn piped_kibibytes(pid: u64) -> u64 {
    let mut bytes_by_pipe = HashMap::new();
    for descriptor in fs::read_dir(format!("/proc/{pid}/fd")).unwrap() {
        let path = descriptor.unwrap().path();
        // An empty pipe may be closed at any moment.
        if let Ok(name) = fs::read_link(&path)
            && name.to_string_lossy().starts_with("pipe:")
            && let Ok(pipe) = rustix::fs::open(&path, OFlags::NONBLOCK, Mode::empty())
        {
            bytes_by_pipe.insert(name, rustix::io::ioctl_fionread(pipe).unwrap());
        }
    }
    bytes_by_pipe.values().sum::<u64>() / 1024
}

/// How much a stalled download leaves in its pipe depends on timing, so this adds downloads until
/// the pipes hold enough.
fn stall_downloads(hawser: &Upgradable) -> Vec<Link> {
    let mut stalled = Vec::new();
    while piped_kibibytes(hawser.pid()) < STALLED_KIB && stalled.len() < LINKS_MAX {
        let mut links: Vec<_> =
            (0..LINKS_PER_ROUND).map(|_| Link::open_narrow(hawser.address())).collect();
        thread::scope(|scope| {
            for Link { client, server, .. } in &mut links {
                scope.spawn(|| {
                    // This opens the windows, so that the stall finds a well-filled pipe.
                    socket2::SockRef::from(&server.stream).set_send_buffer_size(1 << 20).unwrap();
                    server.transfer(client, 1 << 20);
                    server.send_until_stalled();
                });
            }
        });
        stalled.append(&mut links);
    }
    stalled
}

fn stalled_downloads_are_handed_over_without_passing_through_the_heap(driver: Driver) {
    let server = Server::start();
    let builder = proxy(driver, [&server], "--listen 127.0.0.1:0 --probe none");
    let hawser = Upgradable::start(builder, "workers = 8");
    let idle_heap = kibibytes(hawser.pid(), "RssAnon:");
    let mut links = stall_downloads(&hawser);
    let old = hawser.pid();
    let oom_score = |pid| fs::read_to_string(format!("/proc/{pid}/oom_score_adj")).unwrap();
    let old_oom_score = oom_score(old);
    let peak_before = kibibytes(old, "VmHWM:");

    // This successor takes every connection and dies, so the old process's peak can be read.
    hawser.fail_to_upgrade_to(&hawser.script(&format!("exec '{FAULTY}' die sent")));
    let growth = kibibytes(old, "VmHWM:") - peak_before;
    hawser.upgrade_to(&hawser.script(&format!(r#"exec '{FAULTY}' trace "$HAWSER" "$@""#)));

    let frames = hawser.events_named("frame");
    let carried: u64 = frames.iter().map(|frame| frame.number("bytes") / 1024).sum();
    assert!(carried > STALLED_KIB / 2, "only {carried} KiB were stalled");
    assert!(growth < carried / 2, "the old process grew by {growth} KiB for {carried} KiB");
    let heap = kibibytes(hawser.pid(), "RssAnon:").saturating_sub(idle_heap);
    assert!(heap < carried * 3 / 4, "the new process grew by {heap} KiB for {carried} KiB");
    assert_eq!(oom_score(hawser.pid()), old_oom_score);
    for link in &mut links {
        link.catch_up();
        link.assert_works();
    }
}

fn the_pause_ends_although_the_successor_trickles_and_cannot_be_reaped(driver: Driver) {
    let server = Server::start();
    let hawser = start(driver, &server, "");
    let edge_cases = EdgeCaseLinks::open(&hawser);
    let script = hawser.script(&format!("exec '{FAULTY}' trickle sent"));

    thread::scope(|scope| {
        let upgrade = scope.spawn(|| hawser.fail_to_upgrade_to(&script));
        let fault = hawser.wait_for_event("the fault", WAIT_TIMEOUT, |event| event.is("fault"));
        // A parent cannot reap a traced child until the tracer has.
        let successor = Pid::from_raw(fault.number("pid") as i32);
        ptrace::seize(successor, ptrace::Options::empty()).expect("trace our own descendant");
        hawser.wait_for_event("the rollback", WAIT_TIMEOUT, |event| event.is("upgrade_failed"));
        edge_cases.assert_intact();
        assert!(upgrade.join().unwrap().contains("did not answer in time"));

        waitpid(successor, Some(WaitPidFlag::__WALL)).unwrap();
        wait_for("the zombie to go", WAIT_TIMEOUT, || {
            fs::metadata(format!("/proc/{successor}")).err()
        });
    });
}

fn the_pause_ends_although_a_worker_is_stopped(driver: Driver) {
    let server = Server::start();
    let hawser = start(driver, &server, "");
    let edge_cases = EdgeCaseLinks::open(&hawser);
    let threads = fs::read_dir(format!("/proc/{}/task", hawser.id())).unwrap();
    let mut threads = threads.map(|thread| thread.unwrap().path());
    let worker = threads.find(|path| fs::read(path.join("comm")).unwrap() == b"worker-1\n");
    let worker = worker.unwrap().file_name().unwrap().to_str().unwrap().parse().unwrap();
    let worker = Pid::from_raw(worker);

    ptrace::seize(worker, ptrace::Options::empty()).expect("trace our own child");
    ptrace::interrupt(worker).unwrap();
    waitpid(worker, Some(WaitPidFlag::__WALL)).unwrap();
    let message = hawser.fail_to_upgrade_to(hawser_binary());
    assert!(message.contains("a worker did not pause in time"), "{message}");
    for _ in 0..4 {
        Link::open(hawser.address()).assert_works();
    }
    ptrace::detach(worker, None).unwrap();

    hawser.upgrade();
    edge_cases.assert_intact();
}
