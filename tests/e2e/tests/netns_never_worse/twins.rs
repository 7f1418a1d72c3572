//! Two nodes of one cluster that differ only in that one has hawser. They meet the same faults and
//! make the same requests, and each pair of results is compared.
//!
//! Requests are made in rounds, and a test changes things only between rounds. So no fault falls
//! between a request and its twin.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr};
use std::thread;
use std::time::{Duration, Instant};

use hawser_rig::{Network, WAIT_TIMEOUT, run, wait_until};

use crate::client::{Attempt, Client, LOOPBACKS};
use crate::cluster::{Cluster, supervisor_port};
use crate::node::{Kind, Node, SUPERVISOR_LB_PORT};
use crate::reports;

/// The DNS name in the `server` setting. It stands for the cluster's first server.
pub(crate) const SERVER_NAME: &str = "join.cluster.test";
const TTL_SECONDS: u32 = 5;

/// hawser promises that no connection bypasses it this long after a server is ready.
const RECLAIMED_WITHIN: Duration = Duration::from_secs(30);
/// The test sees a reclaim a few rounds late, and later still on a busy machine.
const OBSERVATION_DELAY: Duration = Duration::from_secs(5);

const ROUND_INTERVAL: Duration = Duration::from_millis(700);
/// A request gets this long without hawser. If it succeeds there, it gets [`WAIT_TIMEOUT`] with
/// hawser, so that a busy machine cannot fail the comparison.
const SHORT_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct Twins {
    pub(crate) with: Node,
    pub(crate) without: Node,
    pub(crate) cluster: Cluster,
    pub(crate) network: Network,
    /// An answer from one of these hosts is a failure: it is of another cluster, or has old data.
    pub(crate) wrong_servers: Vec<IpAddr>,
    /// No new connection may reach a wrong server with hawser, even if its twin fails too.
    pub(crate) forbids_wrong_servers: bool,
    /// Both balancers have yet to notice which servers are wrong, and either may be the first. So
    /// an answer from one is not held against hawser.
    pub(crate) is_converging: bool,
    /// Whether the service learns of the apiservers once it has bootstrapped.
    pub(crate) discovers: bool,
    clients: Vec<ClientPair>,
}

struct ClientPair {
    with: Client,
    without: Client,
    /// The resets since hawser last protected the node, which only a reclaim may have caused.
    resets: usize,
}

/// The same request on both nodes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Comparison {
    pub(crate) listener: SocketAddr,
    pub(crate) with: Attempt,
    pub(crate) without: Attempt,
}

impl Twins {
    /// Makes nodes that are installed and have never run.
    pub(crate) fn installed(kind: Kind) -> Self {
        let network = Network::new();
        let cluster = Cluster::start(&network, kind.0);
        let with = Node::new(network.host(), kind);
        let without = Node::new(network.host(), kind);
        let mut clients = Vec::new();
        for port in with.ports() {
            for ip in LOOPBACKS {
                for keeps_connection in [false, true] {
                    let client = || Client::new(SocketAddr::new(ip, port), keeps_connection);
                    clients.push(ClientPair { with: client(), without: client(), resets: 0 });
                }
            }
        }
        let mut twins = Self {
            with,
            without,
            cluster,
            network,
            wrong_servers: Vec::new(),
            forbids_wrong_servers: false,
            is_converging: false,
            discovers: true,
            clients,
        };
        twins.point_name_at(twins.cluster.ip(0));
        twins.on_both(|node| node.install(Some(SERVER_NAME)));
        twins
    }

    /// Makes nodes that have joined and are running, neither with hawser.
    pub(crate) fn running(kind: Kind) -> Self {
        let mut twins = Self::installed(kind);
        twins.start_services();
        twins.run_until_all_succeed();
        // The first connections went to the default server, and the built-in balancer closes those
        // soon after it has discovered others.
        twins.disconnect_clients();
        twins.run_until_all_succeed();
        twins
    }

    /// Makes running nodes, of which one has all of its connections through hawser.
    pub(crate) fn protected(kind: Kind) -> Self {
        let mut twins = Self::running(kind);
        twins.with.start_hawser();
        twins.reclaim_now();
        twins
    }

    pub(crate) fn on_both(&mut self, change: impl Fn(&mut Node)) {
        change(&mut self.without);
        change(&mut self.with);
    }

    pub(crate) fn point_name_at(&mut self, ip: IpAddr) {
        self.on_both(|node| node.dns.set(SERVER_NAME, &[ip], TTL_SECONDS));
    }

    pub(crate) fn start_services(&mut self) {
        self.without.start_service(&self.cluster.info);
        self.with.start_service(&self.cluster.info);
    }

    /// The clients end with the service, as the kubelet does.
    pub(crate) fn stop_services(&mut self) {
        self.on_both(Node::stop_service);
        self.disconnect_clients();
    }

    fn disconnect_clients(&mut self) {
        for pair in &mut self.clients {
            pair.with.disconnect();
            pair.without.disconnect();
        }
    }

    /// No process can keep its sockets through SIGKILL, so the clients that hawser carried connect
    /// again. That must succeed at the first attempt.
    pub(crate) fn kill_hawser(&mut self) {
        self.with.hawser = None;
        // The kernel closes the listeners of a killed io_uring a moment later, and resets any client
        // that connected meanwhile. `netns_sharing` limits that moment.
        wait_until("hawser's listeners to close", WAIT_TIMEOUT, || {
            let table =
                run(self.with.host.command("ss").args(["-H", "--listening", "--tcp", "--numeric"]));
            let addresses: Vec<_> =
                table.lines().map(|row| row.split_whitespace().nth(3)).collect();
            // Only hawser has two listeners on one address.
            BTreeSet::from_iter(&addresses).len() == addresses.len()
        });
        for pair in &mut self.clients {
            if pair.with.is_connected_through_hawser() {
                pair.with.disconnect();
            }
        }
    }

    pub(crate) fn kill_server(&mut self, server: usize) {
        self.cluster.kill(server);
        self.wrong_servers.push(self.cluster.ip(server));
    }

    #[track_caller]
    pub(crate) fn run_for(&mut self, duration: Duration) {
        let start = Instant::now();
        self.run_until("time to pass", Duration::MAX, |_, _| start.elapsed() >= duration);
    }

    /// Makes rounds of requests until `is_done` accepts one.
    #[track_caller]
    pub(crate) fn run_until(
        &mut self,
        what: &str,
        timeout: Duration,
        mut is_done: impl FnMut(&Self, &[Comparison]) -> bool,
    ) {
        let start = Instant::now();
        loop {
            let waited = start.elapsed();
            let round = self.round();
            if is_done(self, &round) {
                return;
            }
            let round: Vec<_> = round.iter().map(|request| format!("{request:?}")).collect();
            let round = round.join("\n");
            assert!(waited < timeout, "gave up after {timeout:?} waiting for: {what}\n{round}");
            thread::sleep(ROUND_INTERVAL);
        }
    }

    #[track_caller]
    pub(crate) fn run_until_all_succeed(&mut self) {
        self.run_until("every request to succeed", WAIT_TIMEOUT, Self::all_succeed);
    }

    pub(crate) fn all_succeed(&self, round: &[Comparison]) -> bool {
        round.iter().all(|request| self.succeeds(&request.with) && self.succeeds(&request.without))
    }

    /// Asserts that hawser gets every connection in the time that it promises, by itself. Call this
    /// at the moment when hawser runs and a server is ready.
    #[track_caller]
    pub(crate) fn assert_protected_in_time(&mut self) {
        let start = Instant::now();
        let timeout = 2 * WAIT_TIMEOUT + RECLAIMED_WITHIN;
        self.run_until("no connection to bypass hawser", timeout, |twins, round| {
            for request in round.iter().filter(|request| twins.bypasses(request)) {
                let waited = twins.ready_for(request.listener, start);
                let is_late = waited > RECLAIMED_WITHIN + OBSERVATION_DELAY;
                assert!(!is_late, "still bypassed after {waited:?}: {request:#?}");
            }
            twins.none_bypasses(round)
        });
        let thread = thread::current();
        println!("{}: protected after {:.1?}", thread.name().unwrap_or_default(), start.elapsed());
        self.assert_stays_protected();
    }

    /// Returns how long ago hawser first found a server ready for `listener`, ignoring all before
    /// `start`. On a busy machine a scripted server can take many seconds to pass its first probe.
    fn ready_for(&self, listener: SocketAddr, start: Instant) -> Duration {
        let port = match listener.port() {
            SUPERVISOR_LB_PORT => supervisor_port(self.with.files.program),
            port => port,
        };
        let states = self.with.hawser().events_named("state");
        let ready = states.iter().find(|event| {
            let is_its_server = event.text("backend").ends_with(&format!(":{port}"));
            event.at >= start && is_its_server && event.text("state") == "ready"
        });
        ready.map_or(Duration::ZERO, |ready| ready.at.elapsed())
    }

    /// Like [`Twins::assert_protected_in_time`], but `hawser reclaim` saves the wait.
    #[track_caller]
    pub(crate) fn reclaim_now(&mut self) {
        self.run_until("no connection to bypass hawser", 2 * WAIT_TIMEOUT, |twins, round| {
            let is_joined = round.iter().all(|r| !r.with.is_new_connection || !twins.bypasses(r));
            if is_joined && round.iter().any(|request| twins.bypasses(request)) {
                // This may fail while hawser has yet to prove a port, and is then repeated.
                reports::hawser_command(&twins.with, "reclaim");
            }
            twins.none_bypasses(round)
        });
        self.assert_stays_protected();
    }

    #[track_caller]
    fn assert_stays_protected(&mut self) {
        self.run_until("hawser to say that it protects the node", WAIT_TIMEOUT, |twins, round| {
            let bypassing = round.iter().find(|request| twins.bypasses(request));
            assert!(
                bypassing.is_none(),
                "a client is back on the built-in balancer: {bypassing:?}"
            );
            reports::says_protected(&twins.with)
        });
        let resets: usize = self.clients.iter().map(|pair| pair.resets).sum();
        let reclaims = self.with.hawser().events_named("reclaimed");
        let reclaimed: u64 = reclaims.iter().map(|event| event.number("connections")).sum();
        assert!(reclaimed >= resets as u64, "{resets} resets, but hawser reclaimed {reclaimed}");
        for pair in &mut self.clients {
            pair.resets = 0;
        }
    }

    /// Asserts that hawser has reset nothing since it last protected the node.
    #[track_caller]
    pub(crate) fn assert_nothing_reclaimed(&self) {
        assert!(self.clients.iter().all(|pair| pair.resets == 0), "a connection was reset");
    }

    fn none_bypasses(&self, round: &[Comparison]) -> bool {
        self.all_succeed(round) && !round.iter().any(|request| self.bypasses(request))
    }

    fn bypasses(&self, request: &Comparison) -> bool {
        self.with.should_protect(request.listener.port()) && request.with.is_through_builtin
    }

    fn succeeds(&self, attempt: &Attempt) -> bool {
        attempt.error.is_none() && !self.is_at_wrong_server(attempt)
    }

    fn is_at_wrong_server(&self, attempt: &Attempt) -> bool {
        attempt.server.is_some_and(|server| self.wrong_servers.contains(&server.ip()))
    }

    #[track_caller]
    fn round(&mut self) -> Vec<Comparison> {
        let (with, without) = (&self.with, &self.without);
        // The clients run at the same time, because each may wait for its timeout.
        let round: Vec<_> = thread::scope(|scope| {
            let clients = self.clients.iter_mut();
            let threads: Vec<_> =
                clients.map(|pair| scope.spawn(|| pair.request(with, without))).collect();
            threads.into_iter().map(|thread| thread.join().unwrap()).collect()
        });
        for (client, request) in round.iter().enumerate() {
            self.assert_no_worse(client, request);
        }
        self.continue_bootstrap(&round);
        round
    }

    /// This is the rule of every test here.
    #[track_caller]
    fn assert_no_worse(&mut self, client: usize, request: &Comparison) {
        let Comparison { listener, with, without } = request;
        if self.forbids_wrong_servers && with.is_new_connection {
            assert!(!self.is_at_wrong_server(with), "a wrong server was reached: {request:#?}");
        }
        if self.succeeds(with) || !self.succeeds(without) {
            return;
        }
        // Without hawser such a connection was lost too, but perhaps in another round.
        if with.error.is_some() && self.is_at_wrong_server(with) {
            return;
        }
        if self.is_converging && with.error.is_none() {
            return;
        }
        // Each built-in balancer changes servers at moments of its own.
        if with.is_through_builtin {
            let builtin = &self.with.balancers[&listener.port()];
            let is_failover = with.source.is_some_and(|source| builtin.has_disconnected(source));
            if is_failover || self.is_at_wrong_server(with) {
                return;
            }
        }
        let is_reclaim = self.bypasses(request) && with.error == Some(ErrorKind::ConnectionReset);
        assert!(is_reclaim, "a request failed only with hawser: {request:#?}");
        self.clients[client].resets += 1;
        assert_eq!(self.clients[client].resets, 1, "a client was reset again: {request:#?}");
    }

    /// A service goes on with its start once a request through the supervisor's balancer succeeds.
    fn continue_bootstrap(&mut self, round: &[Comparison]) {
        let listener = SocketAddr::new(LOOPBACKS[0], SUPERVISOR_LB_PORT);
        let Some(request) = round.iter().find(|request| request.listener == listener) else {
            return;
        };
        let answered = [self.succeeds(&request.without), self.succeeds(&request.with)];
        for (node, is_answered) in [&mut self.without, &mut self.with].into_iter().zip(answered) {
            if node.is_bootstrapping && is_answered {
                node.finish_bootstrap(&self.cluster.info);
                if self.discovers {
                    node.discover(&self.cluster.info.apiservers);
                }
            }
        }
    }
}

impl ClientPair {
    fn request(&mut self, with_hawser: &Node, without_hawser: &Node) -> Comparison {
        let without = self.without.request(without_hawser, SHORT_TIMEOUT);
        let timeout = if without.error.is_none() { WAIT_TIMEOUT } else { SHORT_TIMEOUT };
        let with = self.with.request(with_hawser, timeout);
        Comparison { listener: self.with.listener, with, without }
    }
}
