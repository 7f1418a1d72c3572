//! The stand-in for the built-in balancer behaves as the real one does. Every comparison in this
//! binary rests on that.

use std::fs;
use std::net::SocketAddr;

use hawser_e2e::{BuiltinBalancer, BuiltinBalancerBuilder, Ending, Server, Session};
use hawser_rig::{Host, Network, WAIT_TIMEOUT, run, wait_until};
use tempfile::TempDir;

const PORT: u16 = 6444;

fn builder(host: &Host) -> BuiltinBalancerBuilder {
    BuiltinBalancer::builder(host.command(env!("CARGO_BIN_EXE_builtin_balancer")), PORT)
}

fn server(number: u8, port: u16) -> Server {
    Server::start_at(([127, 0, 1, number], port).into())
}

fn session() -> Session {
    Session::open(([127, 0, 0, 1], PORT).into())
}

#[test]
#[ignore = "needs root, ip and nft"]
fn it_relays_from_both_loopbacks_and_listens_with_mptcp() {
    let host = Network::new().host();
    host.enter(|| {
        let server = server(1, 6443);
        let _balancer = builder(&host).default_server(server.address).start();
        for listener in ["127.0.0.1:6444", "[::1]:6444"] {
            assert_eq!(Session::open(listener.parse().unwrap()).backend, server.address);
        }
        let has_mptcp = fs::read("/proc/sys/net/mptcp/enabled").is_ok_and(|text| text == b"1\n");
        let listeners = run(host.command("ss").args(["-ltniH", "sport = :6444"]));
        let expected = if has_mptcp { 2 } else { 0 };
        assert_eq!(listeners.matches("tcp-ulp-mptcp").count(), expected, "{listeners}");
    });
}

#[test]
#[ignore = "needs root, ip and nft"]
fn it_stays_with_one_server_and_tries_the_default_before_those_that_failed() {
    let host = Network::new().host();
    host.enter(|| {
        let [mut first, mut second, default] = [1, 2, 3].map(|number| server(number, 6443));
        let listed = [first.address, second.address];
        let _balancer = builder(&host).default_server(default.address).servers(&listed).start();
        assert_eq!(session().backend, first.address);
        first.kill();
        assert_eq!(session().backend, second.address);
        first.listen();
        assert_eq!(session().backend, second.address);
        second.kill();
        assert_eq!(session().backend, default.address);
        drop(default);
        assert_eq!(session().backend, first.address);
    });
}

#[test]
#[ignore = "needs root, ip and nft"]
fn it_leaves_a_server_whose_supervisor_stops_or_that_is_no_longer_listed() {
    let host = Network::new().host();
    host.enter(|| {
        let apiservers = [1, 2].map(|number| server(number, 6443));
        let mut supervisors = [1, 2].map(|number| server(number, 9345));
        let listed = apiservers.each_ref().map(|server| server.address);
        let balancer = builder(&host).servers(&listed).check_tunnels(9345).start();
        let mut on_first = session();
        let used = usize::from(on_first.backend == listed[1]);
        // A server becomes active with its second check, and only then can a check fail it.
        let checks = |supervisor: &Server| supervisor.recorded().connections.len();
        let before = checks(&supervisors[used]);
        wait_until("more checks", WAIT_TIMEOUT, || checks(&supervisors[used]) > before + 2);

        supervisors[used].kill();
        assert_eq!(on_first.ending_within(WAIT_TIMEOUT), Some(Ending::Fin));
        assert!(balancer.has_disconnected(on_first.stream.local_addr().unwrap()));
        let mut on_second = session();
        assert_eq!(on_second.backend, listed[1 - used]);

        balancer.set_servers(&[listed[used]]);
        assert_eq!(on_second.ending_within(WAIT_TIMEOUT), Some(Ending::Fin));
        assert_eq!(session().backend, listed[used], "a failed server is still dialled");
    });
}

#[test]
#[ignore = "needs root, ip and nft"]
fn its_state_file_counts_only_under_the_same_default_and_never_on_an_etcd_only_server() {
    let host = Network::new().host();
    host.enter(|| {
        let directory = TempDir::new().unwrap();
        let path = directory.path().join("etc/state.json");
        let saved = || fs::read_to_string(&path).unwrap();
        let start = |default: SocketAddr| {
            builder(&host).default_server(default).state_file(&path).start()
        };
        let [default, listed, other] = [1, 2, 3].map(|number| server(number, 6443));

        start(default.address).set_servers(&[listed.address]);
        let expected = "{\n  \"ServerURL\": \"https://127.0.1.1:6443\",\n  \"ServerAddresses\": [\n    \"127.0.1.2:6443\"\n  ]\n}";
        assert_eq!(saved(), expected);
        let restarted = start(default.address);
        assert_eq!(session().backend, listed.address);
        drop(restarted);

        let edited = start(other.address);
        assert_eq!(session().backend, other.address);
        assert!(saved().contains("\"ServerAddresses\": []"), "{}", saved());
        drop(edited);

        let own = Server::start_at(([127, 0, 0, 1], 9345).into());
        start(own.address).set_servers(&[listed.address]);
        let etcd_only = builder(&host).state_file(&path).bootstrap_from_own_supervisor(9345).start();
        assert_eq!(session().backend, own.address);
        etcd_only.leave_own_supervisor(&[other.address]);
        assert_eq!(session().backend, other.address);
        assert!(saved().contains("\"ServerURL\": \"https://127.0.1.3:6443\""), "{}", saved());
    });
}
