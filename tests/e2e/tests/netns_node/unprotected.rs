//! What is wrong on a node never ends hawser, and shows wherever an operator may look.

use std::fs;

use hawser_e2e::{HawserExt, proxy};
use hawser_rig::{Driver, WAIT_TIMEOUT, command, run, wait_until};

use crate::common::command::{Finished, assert_says, run_to_exit};
use crate::common::metrics::{http_get, sum_series};
use crate::common::node::{K3S_AGENT, Node, wait_for_note};

fn hawser_command(node: &Node, arguments: &str) -> Finished {
    let mut launcher = node.launcher(&node.host, &[]);
    launcher.args(arguments.split_whitespace());
    run_to_exit(launcher)
}

#[track_caller]
fn wait_for_first_line(node: &Node, words: &str) {
    wait_until(&format!("status to begin with {words:?}"), WAIT_TIMEOUT, || {
        let status = hawser_command(node, "status").stdout;
        status.lines().next().is_some_and(|line| line.contains(words))
    });
}

fn joined_agent() -> Node {
    let node = Node::new("k3s");
    node.configure("JOIN");
    node.enable("agent");
    node.write_files_of_earlier_run("127.0.0.1:6444");
    node
}

#[test]
#[ignore = "needs root, ip and nft"]
fn a_node_with_no_role_is_unprotected_and_a_full_server_is_not() {
    let node = Node::new("rke2");
    let hawser = node.start("--metrics 127.0.0.1:0");
    let get = |path| node.host.enter(|| http_get(&hawser, path));
    let gauge = || sum_series(&get("/metrics").1, "hawser_unprotected{reason=\"node\"}");

    wait_for_first_line(&node, "UNPROTECTED: no port is taken while the node's role is unknown");
    assert_eq!((get("/readyz").0, gauge()), (503, Some(1.0)));
    let report = hawser_command(&node, "doctor --node").failure(1);
    assert_says(&report, &["FAIL  no port is taken", "--role", "found 1 problem"]);

    node.enable("server");
    wait_for_first_line(&node, "0 connections");
    assert_eq!((get("/readyz").0, gauge()), (200, Some(0.0)));
    assert_says(
        &hawser_command(&node, "doctor --node").success(),
        &["ok    there is nothing to do"],
    );
}

#[test]
#[ignore = "needs root, ip and nft"]
fn doctor_passes_on_a_node_that_has_yet_to_join() {
    let node = Node::new("rke2");
    node.configure("JOIN");
    node.enable("agent");
    assert_says(
        &hawser_command(&node, "doctor --node").success(),
        &["warn  hawser is not running"],
    );

    let program = env!("CARGO_BIN_EXE_builtin_balancer");
    let listener = "127.0.0.1:6444".parse().unwrap();
    let _builtin = hawser_e2e::BuiltinBalancer::start(
        program,
        &node.host,
        listener,
        &[node.servers[0].address(9345)],
    );
    let _hawser = node.start("");
    wait_for_first_line(&node, "has yet to join");
    assert_says(
        &hawser_command(&node, "doctor --node").success(),
        &["warn  the node is unprotected"],
    );
}

#[test]
#[ignore = "needs root, ip and nft"]
fn doctor_passes_with_a_dead_fallback_and_fails_with_hawser_stopped_or_no_server() {
    let mut node = joined_agent();
    let listed = node.servers[1].address(6443);
    node.servers[1].apiserver.set_path("/v1-k3s/apiservers", 200, &format!("[\"{listed}\"]"));
    let fallback = node.servers[0].address(6443);
    node.servers[0].apiserver.kill();

    let report = hawser_command(&node, "doctor --node").success();
    assert_says(
        &report,
        &[&format!("warn  {fallback} heartbeat"), &format!("ok    {listed} readiness")],
    );

    let hawser = node.start("");
    wait_until("a state file", WAIT_TIMEOUT, || {
        let mut files = fs::read_dir(node.path("/var/lib/hawser")).unwrap().flatten();
        files.any(|file| file.path().extension().is_some_and(|extension| extension == "json"))
    });
    hawser_command(&node, "doctor --node").success();
    hawser.stop();
    assert_says(
        &hawser_command(&node, "doctor --node").failure(1),
        &["FAIL  hawser is not running"],
    );

    node.servers[1].apiserver.kill();
    fs::remove_dir_all(node.path("/var/lib/hawser")).unwrap();
    hawser_command(&node, "doctor --node").failure(1);
}

#[test]
#[ignore = "needs root, ip and nft"]
fn a_port_that_cannot_be_had_keeps_the_old_services_and_is_retried() {
    let node = joined_agent();
    let hawser = node.start("");
    node.wait_for_routes(K3S_AGENT);
    let flags = "--share-port --listen 127.0.0.1:7000 --control @other";
    let other =
        proxy(Driver::Uring, [&node.servers[0].apiserver], flags).in_host(&node.host).start();

    node.configure("JOIN\nlb-server-port: 7000");
    node.write_kubeconfig("127.0.0.1:7000");
    wait_for_first_line(&node, "UNPROTECTED: another hawser already shares 127.0.0.1:7000");
    node.session("127.0.0.1:6444").assert_works();

    other.stop();
    hawser.wait_for_event("the new port", WAIT_TIMEOUT, |event| {
        event.is("listening") && event.text("address") == "127.0.0.1:7000"
    });
    wait_for_first_line(&node, "connection");
}

#[test]
#[ignore = "needs root, ip and nft"]
fn files_that_hang_cost_one_thread_each_and_stop_neither_probes_nor_traffic() {
    let mut node = joined_agent();
    let hawser = node.start("");
    hawser.wait_until_ready(node.servers.iter().map(|server| &server.apiserver));
    let opening_a_pipe = || {
        let threads = fs::read_dir(format!("/proc/{}/task", hawser.id())).unwrap().flatten();
        let waits =
            threads.filter_map(|thread| fs::read_to_string(thread.path().join("wchan")).ok());
        waits
            .filter(|function| ["wait_for_partner", "fifo_open"].contains(&function.as_str()))
            .count()
    };

    for path in ["/etc/rancher/k3s/config.yaml", "/var/lib/rancher/k3s/agent/server-ca.crt"] {
        run(command("mkfifo").arg(node.path("pipe")));
        fs::rename(node.path("pipe"), node.path(path)).unwrap();
    }
    wait_for_note(&hawser, "cannot be read in time");
    wait_for_first_line(&node, "UNPROTECTED: the node's files cannot be read in time");
    let stuck = opening_a_pipe();
    for _ in 0..3 {
        assert_says(&hawser_command(&node, "reload").failure(1), &["cannot be read in time"]);
    }
    let address = node.servers[0].apiserver.address;
    node.servers[0].apiserver.kill();
    hawser.wait_for_state(address, "down", WAIT_TIMEOUT);

    node.session("127.0.0.1:6444").assert_works();
    // The survey and the two sets of credentials, for probes and for discovery, may each be stuck.
    assert!(
        (1..=3).contains(&stuck) && opening_a_pipe() <= 3,
        "{stuck}, then {}",
        opening_a_pipe()
    );
}
