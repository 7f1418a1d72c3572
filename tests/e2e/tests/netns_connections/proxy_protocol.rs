//! `--send-proxy`, with a real HAProxy as the backend. It refuses a connection without a header.

use std::fs;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use hawser_e2e::{Pki, Role, Server, Session, on_both_drivers};
use hawser_rig::{
    Daemon, Driver, Hawser, Host, Network, Upgradable, Validity, WAIT_TIMEOUT, hawser_binary,
    wait_until,
};
use tempfile::TempDir;

use crate::common::log::wait_for_named;

on_both_drivers!(
    #[ignore = "needs root and haproxy"]
    both_versions_give_the_clients_address,
    #[ignore = "needs root, haproxy, tinyproxy and microsocks"]
    both_versions_give_the_clients_address_through_an_egress_proxy,
);

const LISTEN: [&str; 2] = ["127.0.0.7:8000", "[::1]:8001"];
/// The egress proxies dial from this address, by which the backend can tell that one was used.
const EGRESS_SOURCE: &str = "127.0.0.9";

/// Port 9000 answers with the connection's addresses. Port 6443 of 127.0.1.1 and 127.0.1.2 relays
/// to 127.0.0.1:7443.
fn start_haproxy(host: &Host, files: &TempDir) -> Daemon {
    let config = r#"
global
    maxconn 100
    nbthread 1
defaults
    timeout connect 1m
    timeout client 1m
    timeout server 1m
frontend addresses
    mode http
    bind :9000 accept-proxy
    tcp-request connection set-var(sess.peer) fc_src
    http-request return status 200 content-type text/plain lf-string "%[src] %[src_port] %[dst] %[dst_port] %[var(sess.peer)]"
listen apiserver
    bind 127.0.1.1:6443,127.0.1.2:6443 accept-proxy
    server only 127.0.0.1:7443
"#;
    let path = files.path().join("haproxy.cfg");
    fs::write(&path, config).unwrap();
    let mut command = host.command("haproxy");
    command.args(["-db", "-f"]).arg(path);
    let haproxy = Daemon::spawn("haproxy", command);
    haproxy.wait_until_ready(|| TcpStream::connect("127.0.1.2:6443").is_ok());
    haproxy
}

/// Checks what the backend is told of a client of each family. `peer` is who dials the backend.
#[track_caller]
fn assert_backend_sees_the_client(peer: &str) {
    for listen in LISTEN {
        let mut client = TcpStream::connect(listen).unwrap();
        client.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
        let (from, to) = (client.local_addr().unwrap(), client.peer_addr().unwrap());
        client.write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
        let mut reply = String::new();
        client.read_to_string(&mut reply).unwrap();
        let expected = format!("{} {} {} {} {peer}", from.ip(), from.port(), to.ip(), to.port());
        assert_eq!(reply.split("\r\n\r\n").nth(1), Some(&*expected), "{reply}");
    }
}

fn config(backend: SocketAddr, version: &str) -> String {
    format!("listen = {LISTEN:?}\nbackend = '{backend}'\nprobe = 'http'\nsend-proxy = '{version}'")
}

fn both_versions_give_the_clients_address(driver: Driver) {
    let host = Network::new().host();
    let files = TempDir::new().unwrap();
    host.enter(|| {
        let _haproxy = start_haproxy(&host, &files);
        let backend = "127.0.0.1:9000".parse().unwrap();
        let builder = Hawser::builder(driver).in_host(&host);
        let hawser = Upgradable::start(builder, &config(backend, "off"));

        for version in ["v1", "v2"] {
            // Without a header the probes fail, so a later `ready` shows that they have one.
            hawser.configure(&config(backend, "off"));
            hawser.reload();
            hawser.wait_for_state(backend, "down", WAIT_TIMEOUT);
            hawser.configure(&config(backend, version));
            hawser.reload();
            wait_until("the probes to pass", WAIT_TIMEOUT, || {
                ["recovering", "ready"].contains(&&*hawser.state(backend))
            });
            assert_backend_sees_the_client("127.0.0.1");
        }
        hawser.upgrade();
        assert_backend_sees_the_client("127.0.0.1");
    });
}

fn start_egress_proxy(host: &Host, files: &TempDir, scheme: &str) -> Daemon {
    let program = if scheme == "http" { "tinyproxy" } else { "microsocks" };
    let mut command = host.command(program);
    if scheme == "http" {
        let path = files.path().join("tinyproxy.conf");
        let settings = format!("Listen 127.0.0.1\nPort 3128\nBind {EGRESS_SOURCE}\nTimeout 600\n");
        fs::write(&path, settings + "MaxClients 100\n").unwrap();
        command.args(["-d", "-c"]).arg(path);
    } else {
        command.args(["-i", "127.0.0.1", "-p", "3128", "-b", EGRESS_SOURCE]);
    }
    let proxy = Daemon::spawn(program, command);
    proxy.wait_until_ready(|| TcpStream::connect("127.0.0.1:3128").is_ok());
    proxy
}

fn both_versions_give_the_clients_address_through_an_egress_proxy(driver: Driver) {
    for scheme in ["http", "socks5"] {
        let host = Network::new().host();
        let files = TempDir::new().unwrap();
        host.enter(|| {
            let _haproxy = start_haproxy(&host, &files);
            let _egress = start_egress_proxy(&host, &files, scheme);
            let backend = host.address(9000);
            for version in ["v1", "v2"] {
                let mut launcher = host.command(hawser_binary());
                launcher.env_remove("NO_PROXY").env_remove("no_proxy");
                launcher.env("HTTPS_PROXY", format!("{scheme}://127.0.0.1:3128"));
                let builder = Hawser::builder(driver).launcher(launcher).backends([backend]);
                let hawser = builder
                    .args(["--listen", LISTEN[0], "--listen", LISTEN[1], "--egress-proxy"])
                    .args(["--probe", "http", "--send-proxy", version, "--source", "127.0.0.2"])
                    .start();
                hawser.wait_for_state(backend, "ready", WAIT_TIMEOUT);
                assert_backend_sees_the_client(EGRESS_SOURCE);
                hawser.stop();
            }
        });
    }
}

#[test]
#[ignore = "needs root and haproxy"]
fn discovery_and_probes_send_the_header_before_tls() {
    let host = Network::new().host();
    let files = TempDir::new().unwrap();
    let pki = Pki::default();
    host.enter(|| {
        let _haproxy = start_haproxy(&host, &files);
        let server = Server::start_at("127.0.0.1:7443".parse().unwrap())
            .with_role(Role::Apiserver { watchable: Some("services") });
        pki.certify(&server, "kubernetes.default.svc", Validity::current());
        server.set_path("/v1-k3s/apiservers", 200, r#"["127.0.1.1:6443", "127.0.1.2:6443"]"#);
        for version in ["v1", "v2"] {
            let builder = Hawser::builder(Driver::Uring).in_host(&host).args(pki.flags());
            let builder = builder.backends(["127.0.1.1:6443"]);
            let hawser = builder.args(["--discover", "--send-proxy", version]).start();

            wait_for_named(&hawser, "discovered");
            hawser.wait_for_state("127.0.1.2:6443".parse().unwrap(), "ready", WAIT_TIMEOUT);
            Session::open(hawser.address()).assert_works();
        }
    });
}
