//! A real watch returns from a backup, and to a restarted server, with `--rebalance-over`.

use std::net::{SocketAddr, TcpStream};
use std::thread;
use std::time::Duration;

use hawser_rig::kube::{ControlPlane, Fault};
use hawser_rig::{Daemon, Driver, Hawser, Https, WAIT_TIMEOUT, run, wait_until};

/// On a busy machine, each late probe starts the wait for a steady backend again.
const MOVE_TIMEOUT: Duration = Duration::from_secs(150);
/// This is long enough for a connection to count as quiet.
const PAUSE_BETWEEN_REQUESTS: Duration = Duration::from_millis(400);

fn start_hawser(plane: &ControlPlane, primaries: &[SocketAddr], backups: &[SocketAddr]) -> Hawser {
    let hawser = Hawser::builder(Driver::Uring)
        .in_host(&plane.node)
        .args(["--rebalance-over", "2s", "--failover-after", "20s", "--kubeconfig"])
        .arg(&plane.admin.kubeconfig)
        .backends(primaries)
        .args(backups.iter().map(|backup| format!("--backup={backup}")))
        .start();
    plane.wait_until_all_ready(&hawser);
    hawser
}

/// One hawser's clients: kubectl with a watch, and another that makes one request after the other.
struct Clients<'a> {
    hawser: &'a Hawser,
    watch: Daemon,
    requests: Https,
    /// The socket of `requests`, to see a reset without sending anything.
    socket: TcpStream,
    was_reset: bool,
}

impl<'a> Clients<'a> {
    fn connect(plane: &ControlPlane, hawser: &'a Hawser) -> Self {
        let address = hawser.address();
        let mut kubectl = plane.admin.kubectl(&plane.node, address);
        kubectl.args(["get", "configmap", "watched", "--watch", "--label-columns=step", "--v=6"]);
        let watch = Daemon::spawn("kubectl watch", kubectl);
        watch.wait_until_ready(|| watch.log().contains("watch=true"));
        let socket = plane.node.enter(|| TcpStream::connect(address)).unwrap();
        let requests = Https::over(socket.try_clone().unwrap(), &plane.admin.tls, WAIT_TIMEOUT);
        Self { hawser, watch, requests: requests.unwrap(), socket, was_reset: false }
    }

    fn server(&self, plane: &ControlPlane) -> usize {
        plane.server_with(self.requests.server_certificate())
    }

    /// Makes a request, unless the connection was reset while it had none in flight.
    fn request(&mut self) {
        self.was_reset |= self.socket.take_error().unwrap().is_some();
        if !self.was_reset {
            let reply = self.requests.get("/api/v1/configmaps").expect("a request was cut");
            assert!(reply.is_success(), "{reply:?}");
        }
    }

    fn moved(&self) -> u64 {
        self.hawser.events_named("moved").iter().map(|event| event.number("connections")).sum()
    }
}

#[test]
#[ignore = "needs root, Kubernetes and etcd"]
fn a_watch_returns_from_a_backup_and_to_a_restarted_server_with_one_reset() {
    let mut plane = ControlPlane::start();
    let with_affinity = start_hawser(&plane, &plane.addresses(), &[]);
    let preferred = plane.server_behind(with_affinity.address());
    let mut others = plane.addresses();
    let address = others.remove(preferred);
    let with_backups = start_hawser(&plane, &[address], &others);
    let hawsers = [&with_affinity, &with_backups];
    let kubectl = |plane: &ControlPlane, arguments: &str| {
        run(plane.admin.kubectl(&plane.node, others[0]).args(arguments.split(' ')));
    };
    kubectl(&plane, "create configmap watched");

    plane.servers[preferred].inject_fault(Fault::Crash);
    let mut clients = hawsers.map(|hawser| Clients::connect(&plane, hawser));
    assert!(clients.iter().all(|clients| clients.server(&plane) != preferred));
    plane.repair(preferred);

    // kubectl does not start its watch again, as a controller would, so its exit shows the reset.
    wait_until("every connection to move", MOVE_TIMEOUT, || {
        thread::scope(|scope| {
            for clients in &mut clients {
                scope.spawn(|| clients.request());
            }
        });
        thread::sleep(PAUSE_BETWEEN_REQUESTS);
        clients.iter().all(|clients| clients.was_reset && clients.watch.exit_status().is_some())
    });

    let mut clients = hawsers.map(|hawser| Clients::connect(&plane, hawser));
    wait_until("the moves to be logged", MOVE_TIMEOUT, || clients.iter().all(|c| c.moved() >= 2));
    kubectl(&plane, "label configmap watched step=returned");
    for clients in &mut clients {
        wait_until("the watch's event", WAIT_TIMEOUT, || clients.watch.log().contains("returned"));
        clients.request();
        assert_eq!((clients.server(&plane), clients.was_reset), (preferred, false));
        assert_eq!((clients.moved(), clients.watch.exit_status()), (2, None));
        assert_eq!(clients.hawser.events_named("evicted").len(), 0);
    }
}
