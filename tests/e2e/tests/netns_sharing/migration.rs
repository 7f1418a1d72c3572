//! The steps of `docs/rollout.md` from a running HAProxy to hawser, first as an observer.

use std::fs;

use hawser_e2e::{HawserExt, Session};
use hawser_rig::{Daemon, Driver, Hawser, Upgradable, WAIT_TIMEOUT, wait_until};
use rustix::process::Signal;
use tempfile::TempDir;

use crate::common::command::assert_says;
use crate::{IPV4, on_a_node, wait_for_named};

#[test]
#[ignore = "needs root, ip, nft and haproxy"]
fn hawser_goes_live_beside_haproxy_and_no_client_is_refused() {
    on_a_node(IPV4, |node| {
        let files = TempDir::new().unwrap();
        let [haproxy_file, hawser_file] = ["haproxy", "hawser"].map(|it| files.path().join(it));
        let (port, ours, theirs) = (node.port, node.ours.address, node.theirs.address);
        let config = format!(
            "global\n maxconn 200\n nbthread 1\nlisten api\n bind {port}\n server only {theirs}\n"
        );
        fs::write(&haproxy_file, config).unwrap();
        let mut haproxy = node.host.command("haproxy");
        haproxy.args(["-db", "-f"]).arg(haproxy_file);
        let haproxy = Daemon::spawn("haproxy", haproxy);
        haproxy.wait_until_ready(|| Session::try_open(port).is_ok());
        let mut old_session = Session::open(port);

        let config =
            format!("listen = '{port}'\nbackend = '{ours}'\nprobe = 'http'\nshare-port = true\n");
        fs::write(&hawser_file, format!("observe = true\n{config}")).unwrap();
        let builder = Hawser::builder(Driver::Uring).in_host(&node.host);
        let hawser = Upgradable::spawn(builder.arg("--config").arg(&hawser_file));
        hawser.wait_until_ready([&node.ours]);
        node.assert_builtin_serves();

        fs::write(&hawser_file, config).unwrap();
        node.run("upgrade").success();
        wait_until("hawser to take new clients", WAIT_TIMEOUT, || {
            Session::open(port).backend == ours
        });
        wait_for_named(&hawser, "stopped");
        node.assert_hawser_serves();
        assert_says(
            &node.run(&format!("status --control @hawser/control/{port}")).success(),
            &["shared"],
        );

        // This is HAProxy's soft stop, in which it closes its listeners and keeps its connections.
        haproxy.signal(Signal::USR1);
        node.assert_hawser_serves();
        old_session.assert_works();
        drop(old_session);
        haproxy.wait_for_exit(WAIT_TIMEOUT);
        node.assert_hawser_serves();
        node.wait_until_protected();
    });
}
