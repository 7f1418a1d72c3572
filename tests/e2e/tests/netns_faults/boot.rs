//! hawser starts before everything that it depends on.

use std::fs;
use std::net::{Ipv4Addr, UdpSocket};
use std::path::Path;
use std::process::Command;

use hawser_e2e::{HawserExt, Pki, Session, assert_new_client_is_reset, proxy};
use hawser_rig::{Driver, Host, Network, WAIT_TIMEOUT, hawser_binary, wait_until};
use hickory_proto::op::Message;
use hickory_proto::rr::{RData, Record, RecordType};
use tempfile::TempDir;

use crate::apiserver;

/// Returns a command that runs hawser in `node`, with that host's loopback as its only name server.
fn with_local_dns(node: &Host, directory: &Path) -> Command {
    let resolv_conf = directory.join("resolv.conf");
    fs::write(&resolv_conf, "nameserver 127.0.0.1\n").unwrap();
    let mut launcher = node.command("unshare");
    launcher.args(["--mount", "--propagation=private", "sh", "-c"]);
    launcher.arg(r#"mount --bind "$0" /etc/resolv.conf && exec "$@""#);
    launcher.arg(resolv_conf).arg(hawser_binary());
    launcher
}

/// Answers the queries that wait on a non-blocking socket. Every name resolves to `ip`.
fn answer_queries(socket: &UdpSocket, ip: Ipv4Addr) {
    let mut packet = [0; 1500];
    while let Ok((length, client)) = socket.recv_from(&mut packet) {
        let query = Message::from_vec(&packet[..length]).unwrap();
        let question = query.queries[0].clone();
        let mut response = query.into_response();
        if question.query_type() == RecordType::A {
            response.add_answer(Record::from_rdata(
                question.name().clone(),
                60,
                RData::A(ip.into()),
            ));
        }
        socket.send_to(&response.to_vec().unwrap(), client).unwrap();
    }
}

#[test]
#[ignore = "needs root, ip and nft"]
fn with_no_api_dns_or_certificates_it_listens_and_later_recovers_by_itself() {
    let network = Network::new();
    let pki = Pki::default();
    let directory = TempDir::new().unwrap();
    let node = network.host();
    let host = network.host();
    let kubeconfig = directory.path().join("kubeconfig");
    fs::write(&kubeconfig, Pki::kubeconfig_with_files(host.address(6443), "")).unwrap();
    let hawser = proxy(Driver::Uring, [], "--backend api.cluster.test:6443 --kubeconfig")
        .arg(&kubeconfig)
        .launcher(with_local_dns(&node, directory.path()))
        .start();
    node.enter(|| assert_new_client_is_reset(hawser.address()));

    let name_server = node.enter(|| UdpSocket::bind("127.0.0.1:53")).unwrap();
    name_server.set_nonblocking(true).unwrap();
    wait_until("the name to be resolved", 2 * WAIT_TIMEOUT, || {
        answer_queries(&name_server, host.ip());
        hawser.state(host.address(6443)) != "unknown"
    });
    node.enter(|| assert_new_client_is_reset(hawser.address()));

    let server = apiserver(&pki, &host);
    let mut session = node.enter(|| Session::open(hawser.address()));

    pki.write_files(directory.path());
    hawser.wait_until_ready([&server]);
    session.assert_works();
}
