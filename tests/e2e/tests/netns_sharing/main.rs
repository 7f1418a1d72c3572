//! `--share-port`, beside a stand-in for the built-in balancer. The two relay to different
//! servers, so the server that answers shows which of them took a connection.

#[path = "../common/mod.rs"]
mod common;

mod bind_and_release;
mod migration;
mod proof;
mod reclaim;
mod restarts;
mod steering;
mod upgrade;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::process::Command;
use std::thread;

use hawser_e2e::{BuiltinBalancer, Server, Session, proxy};
use hawser_rig::{
    Driver, Event, Hawser, HawserBuilder, Host, Network, WAIT_TIMEOUT, hawser_binary, wait_for,
    wait_until,
};
use serde_json::Value;

use crate::common::command::{Finished, run_to_exit};

const IPV4: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
const IPV6: IpAddr = IpAddr::V6(Ipv6Addr::LOCALHOST);

const WITHOUT_NET_ADMIN: &[&str] = &["setpriv", "--bounding-set=-net_admin"];

struct Node {
    host: Host,
    port: SocketAddr,
    /// hawser's backend.
    ours: Server,
    /// The built-in balancer's backend.
    theirs: Server,
}

/// Runs `test` inside a host of its own.
fn on_a_node(loopback: IpAddr, test: impl FnOnce(Node) + Send) {
    let host = Network::new().host();
    host.enter(|| {
        let [ours, theirs] = [7001, 7002].map(|port| Server::start_at((loopback, port).into()));
        test(Node { host: host.clone(), port: (loopback, 6443).into(), ours, theirs });
    });
}

fn for_both_families(test: impl Fn(Node) + Sync) {
    thread::scope(|scope| {
        scope.spawn(|| on_a_node(IPV6, &test));
        on_a_node(IPV4, &test);
    });
}

impl Node {
    fn builtin(&self) -> BuiltinBalancer {
        self.builtin_on(self.port)
    }

    fn builtin_on(&self, address: SocketAddr) -> BuiltinBalancer {
        let program = env!("CARGO_BIN_EXE_builtin_balancer");
        BuiltinBalancer::start(program, &self.host, address, &[self.theirs.address])
    }

    fn hawser(&self, driver: Driver, flags: &str) -> HawserBuilder {
        let flags = format!("--listen {} {flags}", self.port);
        proxy(driver, [&self.ours], &flags).in_host(&self.host)
    }

    fn sharing(&self, driver: Driver) -> HawserBuilder {
        self.hawser(driver, "--share-port --probe http")
    }

    /// Returns a command that runs hawser's binary through `wrapper`.
    fn launcher(&self, wrapper: &[&str]) -> Command {
        let mut launcher = self.host.command("env");
        launcher.args(wrapper).arg(hawser_binary());
        launcher
    }

    /// Runs a command such as `status`, which finds the only hawser on this host.
    fn run(&self, arguments: &str) -> Finished {
        let mut command = self.launcher(&[]);
        command.args(arguments.split_whitespace());
        run_to_exit(command)
    }

    fn doctor(&self, flags: &str) -> Finished {
        let (port, backend) = (self.port, self.ours.address);
        self.run(&format!(
            "doctor --listen {port} --backend {backend} --share-port --probe http {flags}"
        ))
    }

    fn status(&self) -> Value {
        serde_json::from_str(&self.run("status --json").success()).unwrap()
    }

    /// Waits until `status` gives this reason and a cause with these words, and returns the entry.
    #[track_caller]
    fn wait_until_unprotected(&self, reason: &str, words: &str) -> Value {
        wait_for(&format!("{reason} with {words:?}"), WAIT_TIMEOUT, || {
            let entry = self.status()["unprotected"][0].clone();
            let has_words = entry["cause"].as_str().is_some_and(|cause| cause.contains(words));
            (entry["reason"] == reason && has_words).then_some(entry)
        })
    }

    #[track_caller]
    fn wait_until_protected(&self) {
        wait_until("the port to be protected", WAIT_TIMEOUT, || {
            let status = self.status();
            let port = &status["services"][0]["ports"][0];
            status["unprotected"] == serde_json::json!([])
                && port["bypassing"] == 0
                && port["listening"] == true
        });
    }

    /// Opens enough connections that the kernel's default hashing could not be mistaken for
    /// steering.
    fn all_reach(&self, server: &Server) -> bool {
        (0..40).all(|_| Session::try_open(self.port).is_ok_and(|s| s.backend == server.address))
    }

    #[track_caller]
    fn assert_hawser_serves(&self) {
        assert!(self.all_reach(&self.ours), "a connection did not go through hawser");
    }

    #[track_caller]
    fn assert_builtin_serves(&self) {
        assert!(self.all_reach(&self.theirs), "a connection missed the built-in balancer");
    }

    #[track_caller]
    fn wait_for_builtin_to_serve(&self) {
        wait_until("the built-in balancer to serve", WAIT_TIMEOUT, || self.all_reach(&self.theirs));
    }
}

#[track_caller]
fn wait_for_named(hawser: &Hawser, name: &str) -> Event {
    hawser.wait_for_event(name, 2 * WAIT_TIMEOUT, |event| event.is(name))
}

#[track_caller]
fn assert_never_logged(hawser: &Hawser, names: &[&str]) {
    let mut events = hawser.events();
    events.retain(|event| names.iter().any(|name| event.is(name)));
    assert!(events.is_empty(), "{events:?}");
}
