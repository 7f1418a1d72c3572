//! The connection limit leaves room for the probes that there are.

use hawser_e2e::{HawserExt, Server, Session};
use hawser_rig::{Driver, Hawser, WAIT_TIMEOUT, command, hawser_binary, wait_until};

use crate::common::log::{listen_address, wait_for_named};
use crate::common::work_dir::{WorkDir, service};

#[test]
fn the_limit_follows_the_backends_and_can_be_reached() {
    let dir = WorkDir::new();
    let servers: Vec<_> = (0..61).map(|_| Server::start()).collect();
    let first = service("first", &servers[..1]);
    let second = service("second", &servers[1..]);
    dir.configure(&first);
    let mut launcher = command("prlimit");
    launcher.arg("--nofile=400:400").arg(hawser_binary());
    let builder = Hawser::builder(Driver::Uring).args(["--workers", "1", "--config"]);
    let hawser = dir.launch(builder.arg(dir.path("hawser.toml")).launcher(launcher));
    let limit = || dir.status()["max_connections"].as_u64().unwrap();
    let at_first = limit();

    dir.configure(&format!("{first}{second}"));
    dir.control("reload").success();
    hawser.wait_until_ready(&servers);
    wait_until("the limit to fall", WAIT_TIMEOUT, || limit() <= at_first - 60);

    let address = listen_address(&hawser, "first");
    let mut sessions: Vec<_> = (0..limit()).map(|_| Session::open(address)).collect();
    assert!(Session::try_open(address).is_err());
    assert!(hawser.events_named("few_descriptors").is_empty());

    dir.configure(&format!("{first}{second}{}", service("third", &servers)));
    dir.control("reload").success();
    wait_for_named(&hawser, "few_descriptors");
    for session in &mut sessions {
        session.assert_works();
    }
}
