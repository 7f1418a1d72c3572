//! What both drivers promise to a worker.

use std::io::Write;
use std::os::unix::net::UnixStream;

use crate::counters::WorkerCounters;
use crate::driver::{Descriptor, Driver, Epoll, Interest, Owner, PollMode, Socket, Uring};
use crate::settings::WorkerSizes;

#[test]
fn a_closed_socket_that_lives_on_elsewhere_sends_no_events_on_uring() {
    a_closed_socket_that_lives_on_elsewhere_sends_no_events::<Uring>();
}

#[test]
fn a_closed_socket_that_lives_on_elsewhere_sends_no_events_on_epoll() {
    a_closed_socket_that_lives_on_elsewhere_sends_no_events::<Epoll>();
}

/// This happens in an upgrade, because a child process has a copy of every socket until its `exec`.
fn a_closed_socket_that_lives_on_elsewhere_sends_no_events<D: Driver>() {
    let mut driver = D::new(WorkerSizes::default()).unwrap();
    let (socket, mut peer) = UnixStream::pair().unwrap();
    let (idle_socket, _idle_peer) = UnixStream::pair().unwrap();
    let closed = arm_duplicate(&mut driver, &socket);
    driver.close(closed);
    arm_duplicate(&mut driver, &idle_socket);

    peer.write_all(b"!").unwrap();

    driver.poll(PollMode::NoWait).unwrap();
    assert!(driver.next_event(&WorkerCounters::default()).is_none());
}

#[test]
fn polling_finds_an_event_only_when_there_is_one_on_uring() {
    polling_finds_an_event_only_when_there_is_one::<Uring>();
}

#[test]
fn polling_finds_an_event_only_when_there_is_one_on_epoll() {
    polling_finds_an_event_only_when_there_is_one::<Epoll>();
}

fn polling_finds_an_event_only_when_there_is_one<D: Driver>() {
    let mut driver = D::new(WorkerSizes::default()).unwrap();
    let (socket, mut peer) = UnixStream::pair().unwrap();
    arm_duplicate(&mut driver, &socket);
    assert!(!driver.try_poll().unwrap());

    peer.write_all(b"!").unwrap();

    assert!(driver.try_poll().unwrap());
    assert!(driver.next_event(&WorkerCounters::default()).is_some());
    assert!(!driver.try_poll().unwrap());
}

fn arm_duplicate(driver: &mut impl Driver, stream: &UnixStream) -> Socket {
    let duplicate = stream.try_clone().unwrap();
    let socket = driver.add(Descriptor::Owned(duplicate.into()), Owner::Timer);
    driver.arm(&socket, Interest::Readable);
    socket
}
