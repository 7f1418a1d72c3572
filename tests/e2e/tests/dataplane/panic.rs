//! A panic in one thread ends the whole process.

use std::env::consts::ARCH;
use std::io::{self, ErrorKind, Write};
use std::net::TcpStream;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::thread;

use hawser_e2e::{RefusingPort, Server};
use hawser_rig::{WAIT_TIMEOUT, command, hawser_binary, wait_for, wait_until};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

/// Makes `timerfd_settime` fail. Only workers call it, once they have a client, and they panic if
/// it fails.
fn break_timers_of_this_thread_and_its_children() {
    let rules = [(libc::SYS_timerfd_settime, Vec::new())].into();
    let denied = SeccompAction::Errno(libc::EIO as u32);
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, denied, ARCH.try_into().unwrap());
    seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
}

fn assert_a_workers_panic_closes_the_port(log: UnixStream) {
    let server = Server::start();
    let port = RefusingPort::on_loopback();
    let mut hawser = command(hawser_binary());
    hawser.args(["run", "--probe", "none", "--workers", "2"]).stderr(OwnedFd::from(log));
    hawser.args([format!("--listen={}", port.address), format!("--backend={}", server.address)]);

    let status = thread::spawn(move || {
        break_timers_of_this_thread_and_its_children();
        let mut hawser = hawser.spawn().unwrap();
        let _client = wait_for("the port", WAIT_TIMEOUT, || TcpStream::connect(port.address).ok());
        wait_for("the exit", WAIT_TIMEOUT, || hawser.try_wait().unwrap());
        hawser.wait().unwrap()
    });

    assert_eq!(status.join().unwrap().code(), Some(1));
    wait_until("the port to close", WAIT_TIMEOUT, || {
        TcpStream::connect(port.address).is_err_and(|e| e.kind() == ErrorKind::ConnectionRefused)
    });
}

#[test]
fn it_is_logged_and_the_exit_status_is_1() {
    let (reader, log) = UnixStream::pair().unwrap();
    assert_a_workers_panic_closes_the_port(log);
    let log = io::read_to_string(reader).unwrap();
    assert!(log.contains("hawser has a bug, and exits: thread worker-"), "{log}");
    assert!(log.contains("hawser_dataplane::worker::"), "no backtrace in {log}");
}

#[test]
fn a_blocked_log_does_not_keep_the_process_alive() {
    let (_unread, mut log) = UnixStream::pair().unwrap();
    log.set_nonblocking(true).unwrap();
    while log.write(&[b'\n'; 1024]).is_ok() {}
    log.set_nonblocking(false).unwrap();
    assert_a_workers_panic_closes_the_port(log);
}
