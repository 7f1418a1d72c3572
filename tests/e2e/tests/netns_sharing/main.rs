//! `--share-port`, beside a stand-in for the built-in balancer. The two relay to different
//! servers, so the server that answers shows which of them took a connection.

mod bind_and_release;
mod restarts;
mod steering;
mod upgrade;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use hawser_e2e::{BuiltinBalancer, Server, Session, proxy};
use hawser_rig::{Driver, Event, Hawser, HawserBuilder, Host, Network, WAIT_TIMEOUT, wait_until};

const IPV4: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
const IPV6: IpAddr = IpAddr::V6(Ipv6Addr::LOCALHOST);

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
