//! When a backup gets connections, and when it does not.

use std::net::TcpStream;
use std::thread;
use std::time::{Duration, Instant};

use hawser_e2e::{
    Ending, HawserExt, Probes, RefusingPort, Server, Session, SilentPort, on_both_drivers, proxy,
};
use hawser_rig::{Driver, Hawser, WAIT_TIMEOUT, wait_until};

on_both_drivers!(
    a_backup_serves_only_while_every_primary_has_failed,
    a_suspect_primary_keeps_new_connections,
    a_frozen_primary_is_left_for_the_backup,
    a_silent_primary_is_waited_for_before_the_backup_is_dialled,
    a_backup_is_reached_past_more_dead_primaries_than_a_client_may_try,
    the_first_client_waits_for_a_primary_that_answers_later_than_the_backup,
);

fn backend_of_new_client(hawser: &Hawser) -> std::net::SocketAddr {
    Session::open(hawser.address()).backend
}

fn a_backup_serves_only_while_every_primary_has_failed(driver: Driver) {
    for mode in ["affinity", "least-connections", "round-robin"] {
        let [mut first, mut second, backup] = [(); 3].map(|()| Server::start());
        let spare = backup.address;
        let flags = format!(
            "--probe http --failover-after 30s --balance {mode} --backup {spare} --weight {spare}=1000"
        );
        let hawser = proxy(driver, [&first, &second], &flags).start();
        hawser.wait_until_ready([&first, &second, &backup]);
        let sessions: Vec<_> = (0..8).map(|_| Session::open(hawser.address())).collect();
        assert!(sessions.iter().all(|session| session.backend != spare), "{mode}");

        first.kill();
        assert!((0..8).all(|_| backend_of_new_client(&hawser) == second.address), "{mode}");
        second.kill();
        let mut displaced = Session::open(hawser.address());
        assert_eq!(displaced.backend, spare);

        first.listen();
        wait_until("new connections to return", WAIT_TIMEOUT, || {
            backend_of_new_client(&hawser) == first.address
        });
        displaced.assert_works();
    }
}

fn a_suspect_primary_keeps_new_connections(driver: Driver) {
    let [primary, backup] = [(); 2].map(|()| Server::start());
    let flags = format!("--probe http --failover-after 1h --backup {}", backup.address);
    let hawser = proxy(driver, [&primary], &flags).start();
    hawser.wait_until_ready([&primary, &backup]);

    primary.set_probes(Probes::Hang);
    hawser.wait_for_state(primary.address, "suspect", WAIT_TIMEOUT);

    assert_eq!(backend_of_new_client(&hawser), primary.address);
}

fn a_frozen_primary_is_left_for_the_backup(driver: Driver) {
    let [mut primary, backup] = [(); 2].map(|()| Server::start());
    let flags = format!("--probe http --failover-after 3s --backup {}", backup.address);
    let hawser = proxy(driver, [&primary], &flags).start();
    hawser.wait_until_ready([&primary, &backup]);
    let mut session = Session::open(hawser.address());
    assert_eq!(session.backend, primary.address);

    primary.freeze();

    assert_eq!(session.ending_within(2 * WAIT_TIMEOUT), Some(Ending::Reset));
    assert_eq!(backend_of_new_client(&hawser), backup.address);
}

fn a_silent_primary_is_waited_for_before_the_backup_is_dialled(driver: Driver) {
    let primary = SilentPort::on_loopback();
    let backup = Server::start();
    let flags = format!("--probe none --backup {}", backup.address);
    let hawser = proxy(driver, [], &flags).backends([primary.address]).start();

    let began = Instant::now();
    assert_eq!(backend_of_new_client(&hawser), backup.address);

    assert!(began.elapsed() >= Duration::from_millis(2_500), "{:?}", began.elapsed());
    hawser.wait_for_event("the primary to be down", WAIT_TIMEOUT, |event| {
        event.is_about("state", primary.address) && event.text("state") == "down"
    });
}

fn a_backup_is_reached_past_more_dead_primaries_than_a_client_may_try(driver: Driver) {
    let primaries: Vec<_> = (0..200).map(|_| RefusingPort::on_loopback()).collect();
    let backup = Server::start();
    let flags = format!("--probe none --backup {}", backup.address);
    let hawser =
        proxy(driver, [], &flags).backends(primaries.iter().map(|port| port.address)).start();

    assert_eq!(backend_of_new_client(&hawser), backup.address);
}

fn the_first_client_waits_for_a_primary_that_answers_later_than_the_backup(driver: Driver) {
    let [primary, backup] = [(); 2].map(|()| Server::start());
    primary.set_probes(Probes::Hang);
    let flags = format!("--probe http --backup {}", backup.address);
    let began = Instant::now();
    let hawser = proxy(driver, [&primary], &flags).start();
    let client = TcpStream::connect(hawser.address()).unwrap();
    hawser.wait_until_ready([&backup]);

    // Without a backup, clients wait only 250 ms after the first good result.
    thread::sleep(Duration::from_millis(500));
    primary.set_probes(Probes::Answer);

    let backend = Session::over(client).unwrap().backend;
    let has_waited_in_full = began.elapsed() >= Duration::from_millis(2_750);
    assert!(backend == primary.address || has_waited_in_full, "{:?}", began.elapsed());
}
