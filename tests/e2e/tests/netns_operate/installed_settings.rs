//! `check` and `doctor` with no settings.

use hawser_e2e::Server;
use hawser_rig::{Driver, Hawser, Network, hawser_binary};
use serde_json::Value;

use crate::common::command::{assert_says, run_to_exit};
use crate::common::log::wait_for_named;
use crate::common::node_files::NodeFiles;
use crate::common::work_dir::WorkDir;

#[test]
#[ignore = "needs root, ip and nft"]
fn they_use_the_flags_variables_and_file_of_the_running_hawser() {
    let host = Network::new().host();
    let server = host.enter(Server::start);
    let dir = WorkDir::new();
    dir.configure(&format!("backend = \"{}\"", server.address));
    let start = |listen: &str| {
        let mut launcher = host.command(hawser_binary());
        launcher.current_dir(dir.path("")).env("HAWSER_PROBE", "http");
        let builder = Hawser::builder(Driver::Uring).launcher(launcher);
        let hawser = builder.args(["--config", "hawser.toml", "--listen", listen]).start();
        wait_for_named(&hawser, "control");
        hawser
    };
    let bare = |arguments: &str| {
        let mut command = host.command(hawser_binary());
        command.args(arguments.split(' '));
        run_to_exit(command)
    };
    let hawser = start("127.0.0.1:7001");

    let check = bare("check");
    assert_says(&check.stderr, &[&format!("running hawser (pid {})", hawser.id())]);
    assert_says(
        &check.success(),
        &["127.0.0.1:7001", "probe = \"http\"", &server.address.to_string()],
    );
    let report: Value = serde_json::from_str(&bare("doctor --json").success()).unwrap();
    assert_says(&report.to_string(), &[&format!("{} readiness passed", server.address)]);

    let _second = start("127.0.0.1:7002");
    assert_says(&bare("check").failure(2), &["several instances"]);
    let chosen = bare("check --control @hawser/control/127.0.0.1:7002").success();
    assert_says(&chosen, &["listen = [\"127.0.0.1:7002\"]"]);

    dir.configure("bakend = 1");
    let edited = bare("check --control @hawser/control/127.0.0.1:7002").failure(2);
    assert_says(&edited, &["did you mean backend?"]);
}

#[test]
#[ignore = "needs root, ip and nft"]
fn without_a_running_hawser_they_use_the_packaged_file() {
    let host = Network::new().host();
    let files = NodeFiles::new("k3s");
    let check = || {
        let mut command = files.launcher(&host, &[]);
        command.arg("check");
        run_to_exit(command)
    };
    assert_says(&check().failure(2), &["--listen"]);
    files.write(
        "/etc/hawser/hawser.toml",
        "listen = \"127.0.0.1:7001\"\nbackend = \"127.0.0.1:7002\"",
    );
    assert_says(&check().success(), &["127.0.0.1:7002"]);
}
