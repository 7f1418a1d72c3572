//! Finding the control socket, who may use it, and who receives a shared port's traffic.

use std::fs::File;

use hawser_e2e::{BuiltinBalancer, Server, Session, proxy};
use hawser_rig::{Driver, Hawser, Host, Network, WAIT_TIMEOUT, hawser_binary, wait_until};

use crate::common::command::{Finished, assert_says, run_to_exit};
use crate::common::log::wait_for_named;

fn start(host: &Host, server: &Server, flags: &str) -> Hawser {
    let hawser = proxy(Driver::Uring, [server], flags).in_host(host).spawn();
    wait_for_named(&hawser, "control");
    hawser
}

fn run_hawser(host: &Host, arguments: &str) -> Finished {
    let mut command = host.command(hawser_binary());
    command.args(arguments.split(' '));
    run_to_exit(command)
}

#[test]
#[ignore = "needs root"]
fn the_only_instance_is_found_and_several_are_listed() {
    let host = Network::new().host();
    let server = host.enter(Server::start);
    assert_says(&run_hawser(&host, "status").failure(1), &["no hawser is running"]);
    let first = start(&host, &server, "--listen 127.0.0.1:6443");
    assert_says(&run_hawser(&host, "status").success(), &[&format!("pid {},", first.id())]);

    let second = start(&host, &server, "--listen 127.0.0.1:6444");
    let sockets = ["@hawser/control/127.0.0.1:6443", "@hawser/control/127.0.0.1:6444"];
    assert_says(&run_hawser(&host, "status").failure(2), &sockets);
    let named = run_hawser(&host, &format!("status --control {}", sockets[1])).success();
    assert_says(&named, &[&format!("pid {},", second.id())]);
    first.stop();
    assert_says(&run_hawser(&host, "status").success(), &[&format!("pid {},", second.id())]);
}

#[test]
#[ignore = "needs root"]
fn a_hawser_in_a_container_answers_root_on_the_host() {
    let host = Network::new().host();
    let server = host.enter(Server::start);
    let mut container = host.command("unshare");
    container.args(["--pid", "--fork", "--kill-child", "--mount-proc"]).arg(hawser_binary());
    let hawser =
        proxy(Driver::Uring, [&server], "--listen 127.0.0.1:6443").launcher(container).spawn();
    wait_for_named(&hawser, "control");
    assert_says(&run_hawser(&host, "status").success(), &["pid 1,"]);
}

#[test]
#[ignore = "needs root"]
fn another_user_is_refused() {
    let host = Network::new().host();
    let server = host.enter(Server::start);
    let hawser = start(&host, &server, "--listen 127.0.0.1:6443");
    for arguments in ["status", "evict 127.0.0.1 --force", "reload"] {
        let mut command = host.command("setpriv");
        // The binary is run through a descriptor, because that user may have no access to its
        // directory.
        command.args(["--reuid=65534", "--regid=65534", "--clear-groups", "/proc/self/fd/0"]);
        command.args(arguments.split(' ')).stdin(File::open(hawser_binary()).unwrap());
        assert_says(&run_to_exit(command).failure(1), &["belongs to another user"]);
    }
    host.enter(|| Session::open(hawser.address())).assert_works();
}

#[test]
#[ignore = "needs root"]
fn doctor_and_status_say_who_has_a_shared_ports_traffic() {
    let host = Network::new().host();
    let port = "127.0.0.1:6443".parse().unwrap();
    let server = host.enter(Server::start);
    let program = env!("CARGO_BIN_EXE_builtin_balancer");
    let _builtin = BuiltinBalancer::start(program, &host, port, &[server.address]);
    let _bypassing = host.enter(|| Session::open(port));
    let flags = format!("--listen {port} --share-port");
    let doctor = || run_hawser(&host, &format!("doctor {flags} --backend {}", server.address));
    assert_says(&doctor().success(), &["6443 reach builtin_balance", "hawser can take them over"]);

    let hawser = start(&host, &server, &flags);
    wait_for_named(&hawser, "bypassing");
    wait_until("status to count it", WAIT_TIMEOUT, || {
        run_hawser(&host, "status")
            .success()
            .contains("bypassing hawser on 127.0.0.1:6443: 1 connection\n")
    });
    let findings = ["6443 reach hawser", "bypass hawser: 1", "remedy: run `hawser reclaim`"];
    assert_says(&doctor().failure(1), &findings);
}
