//! The seccomp profile allows every system call that hawser makes in a container.

use hawser_e2e::{
    Ending, HawserExt, Link, NameServer, Pki, Role, Server, Session, after_mounts, covering,
    on_both_drivers, server_at,
};
use hawser_rig::{Driver, Hawser, Network, WAIT_TIMEOUT, hawser_binary, wait_until};

use crate::common::command::{assert_says, run_to_exit};
use crate::common::metrics::http_get;
use crate::common::work_dir::WorkDir;
use crate::shipped;

on_both_drivers!(
    #[ignore = "needs root, ip and nft"]
    hawser_needs_no_other_call
);

fn hawser_needs_no_other_call(driver: Driver) {
    let host = Network::new().host();
    let dir = WorkDir::new();
    let pki = Pki::default();
    let confined = || {
        let resolver = covering("/etc/resolv.conf", "nameserver 127.0.0.1");
        let mut confined = after_mounts(&host, &resolver, env!("CARGO_BIN_EXE_confine"));
        confined.arg(shipped("seccomp.json")).arg(hawser_binary());
        confined
    };
    let control = |subcommand: &str| {
        let mut hawser = confined();
        hawser.arg(subcommand).arg("--control").arg(dir.path("control"));
        run_to_exit(hawser).success()
    };
    host.enter(|| {
        let mut servers = [1, 2].map(|number| {
            let server = pki.secure(Server::start_at(([127, 0, 1, number], 6443).into()));
            server.set_path("/v1-k3s/apiservers", 200, r#"["127.0.1.1:6443", "127.0.1.2:6443"]"#);
            server.with_role(Role::Apiserver { watchable: Some("services") })
        });
        let dns = NameServer::start();
        dns.set("api.cluster.test", &[servers[0].address.ip()], 1);
        dir.configure(
            r#"listen = "127.0.0.1:7443"
            backend = "api.cluster.test:6443"
            discover = true
            share-port = true
            state-dir = "state"
            metrics = "127.0.0.1:0""#,
        );
        let builder = Hawser::builder(driver).launcher(confined()).args(pki.flags());
        let hawser = dir.launch(builder.arg("--config").arg(dir.path("hawser.toml")));
        hawser.wait_until_ready(&servers);
        hawser.wait_for_event("the port", WAIT_TIMEOUT, |event| event.is("listening"));
        wait_until("the state file", WAIT_TIMEOUT, || dir.path("state/default-7443.json").exists());

        let mut link = Link::open(hawser.address());
        link.server.transfer(&mut link.client, 32 << 20);
        drop(link);
        assert_says(&control("status"), &[driver.name()]);
        control("reload");
        assert_eq!(http_get(&hawser, "/livez").0, 200);

        let mut session = Session::open(hawser.address());
        server_at(&mut servers, session.backend).freeze();
        assert_eq!(session.ending_within(2 * WAIT_TIMEOUT), Some(Ending::Reset));
        assert_ne!(Session::open(hawser.address()).backend, session.backend);
        assert!(hawser.stop_cleanly().spliced_bytes > 0);
    });
}
