//! Discovery and `--node` against real apiservers and etcd, whose membership changes.
//!
//! A control plane is dear, so each test runs several nodes side by side on one.

mod deleted_server;
mod identities;
mod load;
mod rke2_agent;
mod rke2_control_plane;
mod rke2_node;
mod rolling_replacement;
mod server_lists;
mod vip;

use std::net::SocketAddr;
use std::path::Path;
use std::thread;
use std::time::Duration;

use hawser_rig::kube::{ControlPlane, User};
use hawser_rig::{Driver, Hawser, HawserBuilder, Host, PATIENCE, hawser_binary, run, wait_for};

use crate::server_lists::List;

/// A state is in force a moment before the test reads of it.
const LOG_DELAY: Duration = Duration::from_millis(250);

/// `hawser run --discover` on `host`. The host name decides which server a node prefers.
fn discovering(
    host: &Host,
    host_name: &str,
    kubeconfig: &Path,
    configured: SocketAddr,
) -> HawserBuilder {
    let mut launcher = host.command("unshare");
    launcher.args(["--uts", "sh", "-c", r#"hostname "$0" && exec "$@""#, host_name]);
    launcher.arg(hawser_binary());
    let hawser = Hawser::builder(Driver::Uring).launcher(launcher).backends([configured]);
    hawser.args(["--discover", "--kubeconfig"]).arg(kubeconfig)
}

/// Repeats `look` until it has run with these servers ready from start to end. On a busy machine
/// they turn suspect for a moment now and then, which sends new connections elsewhere.
#[track_caller]
fn while_ready<T>(hawser: &Hawser, servers: &List, mut look: impl FnMut() -> T) -> T {
    let changes = || {
        let events = hawser.events_named("state");
        events.iter().filter(|e| servers.iter().any(|&server| e.is_about("state", server))).count()
    };
    wait_for("a calm moment", 2 * PATIENCE, || {
        let before = changes();
        servers.iter().all(|&server| hawser.state(server) == "ready").then_some(())?;
        let seen = look();
        thread::sleep(LOG_DELAY);
        (changes() == before).then_some(seen)
    })
}

/// A user who may do this and nothing else. `resource` is spelled as for kubectl.
fn user_allowed(plane: &ControlPlane, name: &str, verbs: &str, resource: &str) -> User {
    for arguments in [
        format!("create clusterrole {name} --verb={verbs} --resource={resource}"),
        format!("create clusterrolebinding {name} --clusterrole={name} --user={name}"),
    ] {
        let mut kubectl = plane.admin.kubectl(&plane.node, plane.servers[0].address());
        run(kubectl.args(arguments.split(' ')));
    }
    plane.user(name, None)
}
