//! When descriptors, ports or pipes run out, open connections keep working and no thread spins.
//! Clients that cannot be served are reset.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::thread;
use std::time::Duration;

use hawser_e2e::{
    Ending, HawserExt, Link, Server, Session, assert_new_client_is_reset, on_both_drivers, proxy,
    server_at,
};
use hawser_rig::{Driver, Hawser, Network, WAIT_TIMEOUT, command, hawser_binary, wait_until};
use rustix::pipe::{fcntl_setpipe_size, pipe};
use rustix::process::{Pid, Resource, Rlimit, Uid, prlimit};

on_both_drivers!(
    the_limit_on_connections_leaves_probes_their_descriptors,
    descriptors_run_out_below_the_limit,
    #[ignore = "needs root"]
    ephemeral_ports_run_out,
    #[ignore = "needs root"]
    the_pipe_quota_runs_out,
);

/// Longer than it takes to evict a backend.
const HOLD: Duration = Duration::from_secs(3);

fn fill(address: SocketAddr) -> Vec<Session> {
    let sessions: Vec<_> = (0..1000).map_while(|_| Session::try_open(address).ok()).collect();
    assert!((1..1000).contains(&sessions.len()), "{} sessions fitted", sessions.len());
    sessions
}

fn assert_holds_steady(hawser: &Hawser, servers: &[Server], sessions: &mut [Session]) {
    let cpu = hawser.cpu_time();
    hawser.assert_no_resets_for(HOLD);
    assert!(hawser.cpu_time() - cpu < HOLD / 4, "it spins");
    for _ in 0..20 {
        assert_new_client_is_reset(hawser.address());
    }
    for session in sessions {
        session.assert_works();
    }
    hawser.wait_until_ready(servers);
}

fn wait_for_room(hawser: &Hawser) {
    wait_until("room for a client", WAIT_TIMEOUT, || Session::try_open(hawser.address()).is_ok());
}

fn the_limit_on_connections_leaves_probes_their_descriptors(driver: Driver) {
    let mut servers = [Server::start(), Server::start()];
    let mut launcher = command("prlimit");
    launcher.arg("--nofile=64:256").arg(hawser_binary());
    let hawser = proxy(driver, &servers, "--probe http --workers 2").launcher(launcher).start();
    hawser.wait_until_ready(&servers);

    let mut sessions = fill(hawser.address());

    assert!(sessions.len() > 64, "the soft limit was not raised");
    assert_holds_steady(&hawser, &servers, &mut sessions);
    // hawser can detect the restart only by opening a new probe connection, which needs a
    // descriptor.
    let restarted = server_at(&mut servers, sessions[0].backend);
    restarted.kill();
    assert_ne!(sessions[0].ending_within(WAIT_TIMEOUT), None);
    wait_until("the crash to be seen", WAIT_TIMEOUT, || hawser.state(restarted.address) != "ready");
    sessions.retain(|session| session.backend != restarted.address);
    wait_for_room(&hawser);
    sessions.extend((0..1000).map_while(|_| Session::try_open(hawser.address()).ok()));
    restarted.listen();
    hawser.wait_for_state(restarted.address, "ready", 2 * WAIT_TIMEOUT);
}

fn descriptors_run_out_below_the_limit(driver: Driver) {
    let servers = [Server::start(), Server::start()];
    let hawser = proxy(driver, &servers, "--probe http --workers 2").start();
    hawser.wait_until_ready(&servers);
    let mut sessions: Vec<_> = (0..20).map(|_| Session::open(hawser.address())).collect();
    let pid = Pid::from_raw(hawser.id() as i32);
    let limit = hawser.descriptors() as u64 - 10;
    let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;

    let before = prlimit(pid, Resource::Nofile, Rlimit { current: Some(limit), maximum }).unwrap();

    // A closed probe may have left a gap among the descriptors.
    sessions.extend((0..20).map_while(|_| Session::try_open(hawser.address()).ok()));
    assert_holds_steady(&hawser, &servers, &mut sessions);
    hawser
        .wait_for_event("the cause", WAIT_TIMEOUT, |event| event.line.contains("many open files"));
    prlimit(pid, Resource::Nofile, before).unwrap();
    wait_for_room(&hawser);
}

fn ephemeral_ports_run_out(driver: Driver) {
    let network = Network::new();
    let node = network.host();
    let clients = network.host();
    let servers = node.enter(|| {
        let servers = [Server::start(), Server::start()];
        // This setting applies only to the node's network namespace.
        fs::write("/proc/sys/net/ipv4/ip_local_port_range", "20000 20015").unwrap();
        servers
    });
    let flags = format!("--probe http --listen {}", node.address(6443));
    let hawser = proxy(driver, &servers, &flags).in_host(&node).start();
    hawser.wait_until_ready(&servers);

    clients.enter(|| {
        let mut sessions = fill(hawser.address());

        assert_holds_steady(&hawser, &servers, &mut sessions);
        hawser
            .wait_for_event("the cause", WAIT_TIMEOUT, |event| event.line.contains("no free port"));
        for session in sessions {
            // A FIN would leave the port in TIME_WAIT.
            socket2::SockRef::from(&session.stream).set_linger(Some(Duration::ZERO)).unwrap();
        }
        wait_for_room(&hawser);
    });
}

fn the_pipe_quota_runs_out(driver: Driver) {
    // The pipe quota is per user, so the test takes a user ID that nothing else has.
    let user = 2_000_000_000 + 2 * std::process::id() + driver as u32;
    let _pipes = thread::spawn(move || exhaust_pipe_quota(Uid::from_raw(user))).join().unwrap();
    let server = Server::start();
    let mut launcher = command("setpriv");
    launcher.args([format!("--reuid={user}"), format!("--regid={user}")]);
    // The binary is run through a descriptor, because that user may have no access to its
    // directory.
    launcher.args(["--clear-groups", "--pdeathsig=KILL", "/proc/self/fd/0"]);
    launcher.stdin(File::open(hawser_binary()).unwrap());
    let hawser = proxy(driver, [&server], "--probe none").launcher(launcher).start();

    let mut link = Link::open(hawser.address());
    link.client.send_until_stalled();
    link.catch_up();
    link.server.transfer(&mut link.client, 32 << 20);
    link.client.half_close();

    assert_eq!(link.server.read_to_end(), Ending::Fin);
    drop(link);
    assert_eq!(hawser.stop_cleanly().spliced_bytes, 0);
}

/// Permanently switches the calling thread to `user`, and uses up that user's pipe quota.
fn exhaust_pipe_quota(user: Uid) -> Vec<OwnedFd> {
    rustix::thread::set_thread_res_uid(user, user, user).unwrap();
    let mut pipes = Vec::new();
    for bytes in [1 << 20, 256 << 10] {
        for _ in 0..500 {
            let (output, _) = pipe().unwrap();
            if fcntl_setpipe_size(&output, bytes).is_err() {
                break;
            }
            pipes.push(output);
        }
    }
    assert!(pipes.len() < 500, "fs.pipe-user-pages-soft is far above its default");
    pipes
}
