//! A low-water mark never holds bytes back for good, however its transfer ends.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::harness::{Harness, pool};
use crate::copied::CopyBudget;
use crate::counters::WorkerCounters;
use crate::driver::{Descriptor, Driver, Epoll, Event, Leg, Owner, PollMode, Uring};
use crate::pipe_pool::PipePool;
use crate::relay::{Relay, RelayIo};
use crate::settings::WorkerSizes;

#[test]
fn no_tail_is_held_back_on_uring() {
    no_tail_is_held_back::<Uring>();
}

#[test]
fn no_tail_is_held_back_on_epoll() {
    no_tail_is_held_back::<Epoll>();
}

#[test]
fn a_tail_that_is_longer_than_one_splice_needs_only_one_release() {
    let mut driver = Epoll::new(WorkerSizes::default()).unwrap();
    let [(client_leg, mut client), (backend_leg, mut server)] = [(); 2].map(|()| {
        let (leg, peer) = UnixStream::pair().unwrap();
        leg.set_nonblocking(true).unwrap();
        (driver.add(Descriptor::Owned(leg.into()), Owner::Timer), peer)
    });
    let (pipes, copies) = (&mut PipePool::new(1), &CopyBudget::default());
    let counters = &WorkerCounters::default();
    let io = &mut RelayIo { driver: &mut driver, pipes, copies, counters };
    let mut relay = Relay::start([client_leg, backend_leg], Default::default(), io);
    let mut piece = vec![0; 32 << 10];
    server.write_all(&piece).unwrap();
    io.driver.poll(PollMode::NoWait).unwrap();
    let (_, event) = io.driver.next_event(counters).unwrap();
    relay.on_event(Leg::Backend, &event, io);
    client.set_nonblocking(true).unwrap();
    client.read_exact(&mut piece).unwrap();
    for _ in 0..130 {
        server.write_all(&piece).unwrap();
        relay.on_event(Leg::Backend, &Event::Readable, io);
        relay.splice_if_ready(Leg::Backend, 1 << 20, io);
        client.read_exact(&mut piece).unwrap();
    }

    server.write_all(&piece).unwrap();
    relay.flush_below_low_water(Leg::Backend, io).expect("the leg has a mark");
    for is_more_due in [true, false] {
        relay.splice_if_ready(Leg::Backend, 20 << 10, io);
        assert_eq!(relay.is_splice_ready(Leg::Backend), is_more_due);
    }
    client.read_exact(&mut piece).unwrap();
}

fn no_tail_is_held_back<D: Driver>() {
    for scenario in [the_timer_releases_it, two_replies_remove_it, a_fin_ends_it, it_is_exported] {
        let pool = pool::<D>(WorkerSizes::default());
        let mut harness = Harness::<D>::new(&pool);
        let ([client, server], _) = harness.connect();
        let mut download = Download { client, server, in_flight: 0, buffer: vec![0; 1 << 20] };
        harness.turn_until("a low-water mark", |harness| {
            download.send(1 << 20);
            download.receive();
            harness.worker.has_low_water_mark()
        });
        scenario(&mut harness, &mut download);
    }
}

struct Download {
    client: TcpStream,
    server: TcpStream,
    in_flight: usize,
    buffer: Vec<u8>,
}

impl Download {
    fn send(&mut self, max_bytes: usize) {
        self.in_flight += self.server.write(&self.buffer[..max_bytes]).unwrap_or(0);
    }

    /// Returns whether the stream has ended.
    fn receive(&mut self) -> bool {
        let read = self.client.read(&mut self.buffer).ok();
        self.in_flight -= read.unwrap_or(0);
        read == Some(0)
    }

    fn deliver(&mut self, harness: &mut Harness<impl Driver>) {
        harness.turn_until("the tail", |_| {
            self.receive();
            self.in_flight == 0
        });
    }

    /// Shows that small messages arrive, and that they end up being copied.
    fn assert_copies_again(&mut self, harness: &mut Harness<impl Driver>) {
        let copied_before = harness.counters().copied_bytes.get();
        for _ in 0..30 {
            self.send(100);
            self.deliver(harness);
        }
        assert!(harness.counters().copied_bytes.get() >= copied_before + 100);
    }
}

fn the_timer_releases_it(harness: &mut Harness<impl Driver>, download: &mut Download) {
    download.assert_copies_again(harness);
    assert!(harness.counters().tail_releases.get() > 0);
    assert!(!harness.worker.has_low_water_mark());
}

fn two_replies_remove_it(harness: &mut Harness<impl Driver>, download: &mut Download) {
    // Bytes that are spliced between the replies would earn the mark again.
    download.deliver(harness);
    for _ in 0..2 {
        download.client.write_all(b"!").unwrap();
        harness.turn_until("the reply", |_| download.server.read(&mut [0]).is_ok());
    }
    assert!(!harness.worker.has_low_water_mark());
    download.assert_copies_again(harness);
}

fn a_fin_ends_it(harness: &mut Harness<impl Driver>, download: &mut Download) {
    download.send(100);
    download.server.shutdown(Shutdown::Write).unwrap();
    harness.turn_until("the FIN", |_| download.receive());
    assert_eq!(download.in_flight, 0);
    assert!(!harness.worker.has_low_water_mark());
}

/// The next process may be one that never touches the mark, so the socket itself is tested.
fn it_is_exported(harness: &mut Harness<impl Driver>, download: &mut Download) {
    let backend = harness.export(1).remove(0).backend.unwrap();
    let mut socket = TcpStream::from(backend.socket);
    harness.turn_until("the socket to be empty", |_| {
        while socket.read(&mut download.buffer).is_ok() {}
        !crate::sys::has_undelivered(download.server.as_fd())
    });
    while socket.read(&mut download.buffer).is_ok() {}

    download.server.write_all(b"!").unwrap();

    let timeout = Timespec { tv_sec: 30, tv_nsec: 0 };
    assert_eq!(poll(&mut [PollFd::new(&socket, PollFlags::IN)], Some(&timeout)), Ok(1));
}
