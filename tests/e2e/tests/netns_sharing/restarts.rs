//! Either side starts, stops or is killed while a client connects in a loop.

use std::net::{IpAddr, SocketAddr};
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{fs, io, panic, thread};

use hawser_e2e::{Session, on_both_drivers};
use hawser_rig::{Driver, Hawser, WAIT_TIMEOUT, wait_until};
use rustix::process::{Pid, setpriority_process};

use crate::{IPV4, IPV6, Node, assert_never_logged, on_a_node};

on_both_drivers!(
    #[ignore = "needs root, ip and nft"]
    ipv4_is_served_across_kills_of_either_side,
    #[ignore = "needs root, ip and nft"]
    ipv6_is_served_across_kills_of_either_side,
    #[ignore = "needs root, ip and nft"]
    hawser_gets_everything_in_either_start_order,
    #[ignore = "needs root, ip and nft"]
    sigterm_hands_the_port_back_while_connections_drain,
);

/// After hawser exits, the kernel takes a moment to tear down its rings and close their listeners.
const GRACE: Duration = Duration::from_millis(100);
const ROUNDS: usize = 3;
const REPEATS_MAX: usize = 10;
/// If a thread oversleeps by this much, the machine stalled and the kernel's own work was delayed
/// too.
const STALL: Duration = Duration::from_millis(10);
const CONNECTIONS_PER_STEP: usize = 40;

#[derive(Debug)]
struct Attempt {
    opened_at: Instant,
    served_by: io::Result<SocketAddr>,
}

impl Attempt {
    fn misses(&self, since: Instant, server: SocketAddr) -> bool {
        self.opened_at > since && self.served_by.as_ref().ok() != Some(&server)
    }
}

#[derive(Default)]
struct Client {
    attempts: Mutex<Vec<Attempt>>,
    /// The times at which the machine stalled.
    stalls: Mutex<Vec<Instant>>,
    stopped: AtomicBool,
}

impl Client {
    fn connect_in_a_loop(port: SocketAddr, script: impl FnOnce(&Self)) {
        let client = Self::default();
        let outcome = thread::scope(|scope| {
            scope.spawn(|| client.repeat(|| client.connect(port)));
            scope.spawn(|| client.repeat(|| client.detect_stall()));
            let outcome = panic::catch_unwind(panic::AssertUnwindSafe(|| script(&client)));
            client.stopped.store(true, Relaxed);
            outcome
        });
        outcome.unwrap_or_else(|cause| panic::resume_unwind(cause));
    }

    fn repeat(&self, step: impl Fn()) {
        while !self.stopped.load(Relaxed) {
            step();
        }
    }

    fn connect(&self, port: SocketAddr) {
        let opened_at = Instant::now();
        let served_by = Session::try_open(port).map(|session| session.backend);
        self.attempts.lock().unwrap().push(Attempt { opened_at, served_by });
        thread::sleep(Duration::from_millis(2));
    }

    fn detect_stall(&self) {
        let began = Instant::now();
        thread::sleep(Duration::from_millis(1));
        if began.elapsed() > STALL {
            self.stalls.lock().unwrap().push(Instant::now());
        }
    }

    /// Waits for enough attempts after `since`, and returns all that no earlier call has returned.
    fn take_attempts(&self, since: Instant) -> Vec<Attempt> {
        wait_until("more connections", 2 * WAIT_TIMEOUT, || {
            let attempts = self.attempts.lock().unwrap();
            attempts.iter().filter(|attempt| attempt.opened_at > since).count()
                >= CONNECTIONS_PER_STEP
        });
        std::mem::take(&mut self.attempts.lock().unwrap())
    }

    /// Asserts that `server` served every connection opened after `since`. Earlier ones may have
    /// reached either server, but must also have been served.
    #[track_caller]
    fn assert_served_by(&self, since: Instant, server: SocketAddr) {
        for attempt in self.take_attempts(since) {
            let is_served = attempt.served_by.is_ok() && !attempt.misses(since, server);
            assert!(is_served, "{attempt:?}, though {server} should serve from {since:?}");
        }
    }

    /// Signals hawser, and asserts that the built-in balancer serves the port within [`GRACE`] of
    /// wall time. A miss while the machine stalled proves nothing, so this then returns `false` and
    /// the caller repeats the round. The limit itself is never extended.
    #[track_caller]
    fn sees_the_port_handed_back(&self, node: &Node, hawser: &Hawser, signal: impl Fn()) -> bool {
        raise_priority(hawser);
        let signalled_at = Instant::now();
        signal();
        let since = signalled_at + GRACE;
        let mut attempts = self.take_attempts(since).into_iter();
        let Some(miss) = attempts.rfind(|attempt| attempt.misses(since, node.theirs.address))
        else {
            return true;
        };
        let late = miss.opened_at - signalled_at;
        let stalled = self.stalls.lock().unwrap().iter().any(|&at| at > signalled_at);
        assert!(stalled, "{late:?} after the signal: {miss:?}");
        eprintln!("repeating, as the machine stalled: {late:?} after the signal: {miss:?}");
        false
    }
}

/// Exiting takes CPU time, and the other tests must not starve hawser of it.
fn raise_priority(hawser: &Hawser) {
    for thread in fs::read_dir(format!("/proc/{}/task", hawser.id())).unwrap() {
        let id = thread.unwrap().file_name().to_str().unwrap().parse().unwrap();
        // The thread may have ended, or a container may not allow it.
        let _ = setpriority_process(Pid::from_raw(id), -20);
    }
}

#[track_caller]
fn pass_rounds(rounds: usize, mut round: impl FnMut() -> bool) {
    let mut passed = 0;
    for _ in 0..rounds + REPEATS_MAX {
        if round() {
            passed += 1;
        }
        if passed == rounds {
            break;
        }
    }
    assert_eq!(passed, rounds, "the port was seldom handed back within {GRACE:?}");
}

fn ipv4_is_served_across_kills_of_either_side(driver: Driver) {
    kill_either_side(driver, IPV4);
}

fn ipv6_is_served_across_kills_of_either_side(driver: Driver) {
    kill_either_side(driver, IPV6);
}

fn kill_either_side(driver: Driver, loopback: IpAddr) {
    on_a_node(loopback, |node| {
        let mut builtin = node.builtin();
        Client::connect_in_a_loop(node.port, |client| {
            pass_rounds(ROUNDS, || {
                let hawser = node.sharing(driver).start();
                let since = hawser.events_named("listening")[0].at;
                client.assert_served_by(since, node.ours.address);
                // The first restart moves the built-in balancer from the first slot to the last.
                for _ in 0..2 {
                    builtin.kill();
                    client.assert_served_by(since, node.ours.address);
                    builtin = node.builtin();
                    client.assert_served_by(since, node.ours.address);
                }
                assert_eq!(builtin.accepted(), 0);
                assert_never_logged(&hawser, &["sharing_repaired", "sharing_broken"]);
                client.sees_the_port_handed_back(&node, &hawser, || hawser.kill())
            });
        });
    });
}

fn hawser_gets_everything_in_either_start_order(driver: Driver) {
    on_a_node(IPV4, |node| {
        let hawser = node.sharing(driver).start();
        node.assert_hawser_serves();
        let _builtin = node.builtin();
        node.assert_hawser_serves();

        assert!(hawser.stop().success());
        node.wait_for_builtin_to_serve();

        let _hawser = node.sharing(driver).start();
        node.assert_hawser_serves();
    });
}

fn sigterm_hands_the_port_back_while_connections_drain(driver: Driver) {
    on_a_node(IPV4, |node| {
        let _builtin = node.builtin();
        Client::connect_in_a_loop(node.port, |client| {
            pass_rounds(1, || {
                let hawser = node.sharing(driver).start();
                // This keeps hawser running for 5 s, so its exit is not what frees the port.
                let draining = Session::open(node.port);
                assert_eq!(draining.backend, node.ours.address);

                let in_time =
                    client.sees_the_port_handed_back(&node, &hawser, || hawser.terminate());

                drop(draining);
                assert!(hawser.wait_for_exit(WAIT_TIMEOUT).success());
                assert!(hawser.events_named("stopping")[0].number("connections") > 0);
                assert_eq!(hawser.events_named("released").len(), 1);
                in_time
            });
        });
    });
}
