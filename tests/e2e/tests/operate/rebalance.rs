//! `--rebalance-over`.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::thread;
use std::time::{Duration, Instant};

use hawser_e2e::{Ending, HawserExt, Probes, Server, Session, on_both_drivers, proxy};
use hawser_rig::{Driver, Hawser, Upgradable, WAIT_TIMEOUT, run, wait_until};

use crate::common::command::assert_says;
use crate::common::metrics::{http_get, sum_series};
use crate::common::work_dir::{WorkDir, service};

on_both_drivers!(
    connections_return_to_a_restarted_server_even_one_that_never_pauses,
    least_connections_moves_only_the_excess,
    a_slow_request_is_not_cut,
);

const FLAGS: &str = "--listen 127.0.0.1:0 --metrics 127.0.0.1:0 --workers 2 --rebalance-over 1s";
/// On a busy machine, each late probe starts the wait for a steady backend again.
const MOVE_TIMEOUT: Duration = Duration::from_secs(90);

fn moves(hawser: &Hawser) -> usize {
    let series = r#"hawser_moves_total{service="default",reason="rebalance"}"#;
    sum_series(&http_get(hawser, "/metrics").1, series).unwrap() as usize
}

fn first_choice(dir: &WorkDir) -> SocketAddr {
    dir.status()["services"][0]["backends"][0]["address"].as_str().unwrap().parse().unwrap()
}

/// Starts hawser with affinity, and returns the servers with the preferred one first.
fn with_affinity(dir: &WorkDir, driver: Driver) -> (Hawser, [Server; 2]) {
    let mut servers = [Server::start(), Server::start()];
    let flags = format!("{FLAGS} --probe http --balance affinity --failover-after 20s");
    let hawser = dir.launch(proxy(driver, &servers, &flags));
    hawser.wait_until_ready(&servers);
    if first_choice(dir) != servers[0].address {
        servers.reverse();
    }
    (hawser, servers)
}

/// Opens sessions while `absent` is down, and starts it again.
fn open_during_restart(hawser: &Hawser, absent: &mut Server, count: usize) -> Vec<Session> {
    absent.kill();
    let sessions = (0..count).map(|_| Session::open(hawser.address())).collect();
    hawser.wait_for_state(absent.address, "down", WAIT_TIMEOUT);
    absent.listen();
    sessions
}

/// Replaces each session that has been reset, as its client would. Returns how many there were.
fn reconnect(hawser: &Hawser, sessions: &mut [Session]) -> usize {
    let mut count = 0;
    for session in sessions {
        if let Some(error) = session.stream.take_error().unwrap() {
            assert_eq!(error.kind(), ErrorKind::ConnectionReset);
            *session = Session::open(hawser.address());
            count += 1;
        }
    }
    count
}

fn connections_return_to_a_restarted_server_even_one_that_never_pauses(driver: Driver) {
    let dir = WorkDir::new();
    let (hawser, [mut preferred, other]) = with_affinity(&dir, driver);
    let mut sessions = open_during_restart(&hawser, &mut preferred, 601);
    let restarted_at = Instant::now();
    let busy = sessions.remove(0).request_in_background();

    let mut resets = 0;
    wait_until("every connection to move", MOVE_TIMEOUT, || {
        resets += reconnect(&hawser, &mut sessions);
        assert!(resets == 0 || restarted_at.elapsed() >= Duration::from_secs(5), "too soon");
        busy.has_failed() && sessions.iter().all(|session| session.backend == preferred.address)
    });
    assert_eq!(resets, 600);
    wait_until("the moves to be counted", WAIT_TIMEOUT, || moves(&hawser) == 601);
    let series = r#"hawser_resets_total{service="default",cause="moved"}"#;
    assert_eq!(sum_series(&http_get(&hawser, "/metrics").1, series), Some(601.0));
    let line = format!("of {}, so that the clients return to {}", other.address, preferred.address);
    assert_says(&dir.control("events").success(), &[&line]);
    drop(sessions);
    hawser.stop_cleanly();
}

fn least_connections_moves_only_the_excess(driver: Driver) {
    let dir = WorkDir::new();
    let mut servers = [Server::start(), Server::start(), Server::start()];
    let hawser = dir.launch(proxy(driver, &servers, &format!("{FLAGS} --failover-after 20s")));
    hawser.wait_until_ready(&servers);
    let mut sessions = open_during_restart(&hawser, &mut servers[2], 60);

    let mut resets = 0;
    wait_until("an even spread", MOVE_TIMEOUT, || {
        resets += reconnect(&hawser, &mut sessions);
        let count =
            |server: &Server| sessions.iter().filter(|s| s.backend == server.address).count();
        servers.iter().all(|server| count(server) == 20)
    });
    assert_eq!(resets, 20);
}

#[test]
fn round_robin_leaves_a_backup_and_does_not_even_out_the_primaries() {
    let dir = WorkDir::new();
    let [a, b, backup] = [Server::start(), Server::start(), Server::start()];
    let flags = format!("{FLAGS} --balance round-robin --backup {}", backup.address);
    let hawser = dir.launch(proxy(Driver::Uring, [&a, &b], &flags));
    hawser.wait_until_ready([&a, &b, &backup]);
    let open = |count| Vec::from_iter((0..count).map(|_| Session::open(hawser.address())));
    let mut on_primary = open(4);
    dir.control(&format!("drain {}", b.address)).success();
    on_primary.extend(open(20));
    dir.control(&format!("drain {}", a.address)).success();
    let mut on_backup = open(4);
    for primary in [&a, &b] {
        dir.control(&format!("enable {}", primary.address)).success();
    }

    wait_until("the backup to be left", MOVE_TIMEOUT, || {
        reconnect(&hawser, &mut on_backup);
        on_backup.iter().all(|session| session.backend != backup.address)
    });
    wait_until("the moves to be counted", WAIT_TIMEOUT, || moves(&hawser) == 4);
    assert_eq!(reconnect(&hawser, &mut on_primary), 0);
}

/// Answers each byte after a second, so that a request is outstanding nearly all the time.
fn start_slow_server() -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            thread::spawn(move || {
                while stream.read_exact(&mut [0]).is_ok() {
                    thread::sleep(Duration::from_secs(1));
                    let _ = writeln!(stream, "{address}");
                }
            });
        }
    });
    address
}

fn a_slow_request_is_not_cut(driver: Driver) {
    let dir = WorkDir::new();
    let builder = proxy(driver, [], FLAGS).args(["--probe", "none", "--balance", "affinity"]);
    let hawser = dir.launch(builder.backends([start_slow_server(), start_slow_server()]));
    let preferred = first_choice(&dir);
    dir.control(&format!("drain {preferred}")).success();
    let mut idle = Session::open(hawser.address());
    let mut working = Session::open(hawser.address());
    dir.control(&format!("enable {preferred}")).success();

    // Each request follows the last answer at once, which the kernel's clock cannot tell apart.
    let mut request = || {
        working.stream.write_all(&[0]).unwrap();
        assert_ne!(BufReader::new(&working.stream).read_line(&mut String::new()).unwrap(), 0);
    };
    wait_until("the idle connection to move", MOVE_TIMEOUT, || {
        request();
        idle.ending_within(Duration::from_micros(1)).is_some()
    });
    for _ in 0..3 {
        request();
    }
    assert_eq!(working.ending_within(WAIT_TIMEOUT), Some(Ending::Reset));
}

#[test]
fn nothing_moves_to_a_slow_server_or_from_a_drained_one() {
    let dir = WorkDir::new();
    let (hawser, [preferred, other]) = with_affinity(&dir, Driver::Uring);
    dir.control(&format!("drain {}", preferred.address)).success();
    let mut session = Session::open(hawser.address());
    preferred.set_probes(Probes::Delay(Duration::from_millis(400)));
    dir.control(&format!("enable {}", preferred.address)).success();
    assert_eq!(session.ending_within(Duration::from_secs(8)), None);

    dir.control(&format!("drain {}", other.address)).success();
    preferred.set_probes(Probes::Answer);
    assert_eq!(session.ending_within(Duration::from_secs(10)), None);

    dir.control(&format!("enable {}", other.address)).success();
    assert_eq!(session.ending_within(MOVE_TIMEOUT), Some(Ending::Reset));
}

#[test]
fn it_is_off_until_a_reload_and_moves_a_connection_that_an_upgrade_carried() {
    let servers = [Server::start(), Server::start()];
    let config = |window: &str| {
        let table = service("api", &servers);
        format!("rebalance-over = '1s'\n{table}balance = 'affinity'\nrebalance-over = '{window}'")
    };
    let hawser = Upgradable::start(Hawser::builder(Driver::Uring), &config("off"));
    hawser.wait_until_ready(&servers);
    let preferred = Session::open(hawser.address()).backend.to_string();
    run(&mut hawser.control(["drain", &preferred]));
    let mut session = Session::open(hawser.address());
    run(&mut hawser.control(["enable", &preferred]));
    assert_eq!(session.ending_within(Duration::from_secs(8)), None);

    hawser.configure(&config("2s"));
    hawser.reload();
    hawser.upgrade();
    assert_eq!(session.ending_within(MOVE_TIMEOUT), Some(Ending::Reset));
    hawser.wait_for_event("the move", WAIT_TIMEOUT, |e| e.is_about("moved", session.backend));

    // The new process takes the setting from a reload too.
    hawser.configure(&config("off"));
    hawser.reload();
    run(&mut hawser.control(["drain", &preferred]));
    let mut session = Session::open(hawser.address());
    run(&mut hawser.control(["enable", &preferred]));
    hawser.configure(&config("1s"));
    hawser.reload();
    assert_eq!(session.ending_within(MOVE_TIMEOUT), Some(Ending::Reset));
}

#[test]
fn the_time_is_checked_and_comes_from_a_variable_too() {
    let dir = WorkDir::new();
    let check = "check --listen 127.0.0.1:0 --backend 127.0.0.1:1";
    assert_says(&dir.run(check).success(), &["rebalance-over = \"off\""]);
    assert_says(&run(dir.command(check).env("HAWSER_REBALANCE_OVER", "10m")), &["over = \"10m\""]);
    for time in ["0s", "10", "-1m", "25h", "on"] {
        let error = dir.run(&format!("{check} --rebalance-over {time}")).failure(2);
        assert_says(&error, &["--rebalance-over", "give off, or a time"]);
    }
}
