//! The binaries without a package: from `cargo install`, and static in a container.

use std::fs;

use hawser_e2e::{HawserExt, NameServer, Server, proxy};
use hawser_rig::{Daemon, Driver, command};
use serde_json::{Value, json};

use crate::node::wait_until_serving;
use crate::{assert_disposable, assert_relays_and_fails_over, sh, write};

#[test]
#[ignore = "needs deploy/test"]
fn cargo_installs_one_that_relays_and_fails_over() {
    assert_disposable();
    let mut servers = [Server::start(), Server::start()];
    let builder = proxy(Driver::Uring, &servers, "--probe http");
    let hawser = builder.launcher(command("/payload/cargo/bin/hawser")).start();
    hawser.wait_until_ready(&servers);
    assert_relays_and_fails_over(hawser.address(), &mut servers);
}

/// The container is stopped through runc, because killing runc would leave it running.
struct Container(Daemon);

impl Drop for Container {
    fn drop(&mut self) {
        let _ = command("runc").args(["delete", "--force", "hawser"]).status();
    }
}

#[test]
#[ignore = "needs deploy/test"]
fn the_static_one_resolves_names_in_an_empty_container_under_the_seccomp_profile() {
    assert_disposable();
    let mut servers = [1, 2].map(|number| Server::start_at(([127, 0, 1, number], 80).into()));
    let dns = NameServer::start();
    dns.set("in-dns.test", &[servers[0].address.ip()], 60);
    write("/bundle/rootfs/etc/resolv.conf", "nameserver 127.0.0.1\n");
    write("/bundle/rootfs/etc/hosts", "127.0.1.2 in-hosts.test\n");
    sh("install /payload/1/hawser /bundle/rootfs; runc spec --bundle /bundle");

    let read = |path| serde_json::from_slice::<Value>(&fs::read(path).unwrap()).unwrap();
    let mut config = read("/bundle/config.json");
    let run = "/hawser run --listen 127.0.0.1:7443 --probe http --backend in-dns.test:80 in-hosts.test:80";
    config["process"]["args"] = json!(Vec::from_iter(run.split(' ')));
    config["process"]["terminal"] = json!(false);
    config["process"]["capabilities"] = json!({});
    config["linux"]["seccomp"] = read("/payload/seccomp.json");
    config["linux"]["namespaces"].as_array_mut().unwrap().retain(|it| it["type"] != "network");
    write("/bundle/config.json", &config.to_string());
    let mut runc = command("runc");
    runc.args(["run", "--bundle", "/bundle", "hawser"]);
    let container = Container(Daemon::spawn("runc", runc));
    container.0.wait_until_ready(|| container.0.log().contains("control socket"));

    assert_eq!(wait_until_serving("/payload/1/hawser")["driver"], "uring");
    assert_relays_and_fails_over("127.0.0.1:7443".parse().unwrap(), &mut servers);
}
