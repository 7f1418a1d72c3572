//! Helpers for starting hawser with discovery, making users, and observing a steady state.

use std::net::SocketAddr;
use std::path::Path;
use std::thread;
use std::time::Duration;

use hawser_rig::kube::{ControlPlane, User};
use hawser_rig::{Driver, Hawser, HawserBuilder, Host, WAIT_TIMEOUT, hawser_binary, run, wait_for};

use crate::server_lists::List;

/// A state takes effect a moment before the test reads it in the log.
const LOG_DELAY: Duration = Duration::from_millis(250);

/// Returns a builder for `hawser run --discover` on `host`. The host name decides which server a
/// node prefers.
pub(crate) fn hawser_with_discovery(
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

/// Repeats `observe` until `servers` were ready for the whole of one call, and returns that call's
/// result. On a busy machine they sometimes turn suspect for a moment, which sends new connections
/// elsewhere.
#[track_caller]
pub(crate) fn while_ready<T>(hawser: &Hawser, servers: &List, mut observe: impl FnMut() -> T) -> T {
    let changes = || {
        let events = hawser.events_named("state");
        events.iter().filter(|e| servers.iter().any(|&server| e.is_about("state", server))).count()
    };
    wait_for("the servers to stay ready", 2 * WAIT_TIMEOUT, || {
        let before = changes();
        if servers.iter().any(|&server| hawser.state(server) != "ready") {
            return None;
        }
        let seen = observe();
        thread::sleep(LOG_DELAY);
        (changes() == before).then_some(seen)
    })
}

/// Makes a user who may use only `verbs` on `resource`, which is spelled as for kubectl.
pub(crate) fn user_allowed(plane: &ControlPlane, name: &str, verbs: &str, resource: &str) -> User {
    for arguments in [
        format!("create clusterrole {name} --verb={verbs} --resource={resource}"),
        format!("create clusterrolebinding {name} --clusterrole={name} --user={name}"),
    ] {
        let mut kubectl = plane.admin.kubectl(&plane.node, plane.servers[0].address());
        run(kubectl.args(arguments.split(' ')));
    }
    plane.user(name, None)
}
