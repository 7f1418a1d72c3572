//! `drain --for` and `evict --for`.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::{array, fs, thread};

use hawser_e2e::{Ending, HawserExt, Server, Session, assert_new_client_is_reset, on_both_drivers};
use hawser_rig::{Driver, Hawser, Upgradable, WAIT_TIMEOUT, command, run, wait_until};
use serde_json::{Value, json};

use crate::common::command::assert_says;
use crate::common::work_dir::{WorkDir, service};

on_both_drivers!(a_timed_order_expires, a_backend_with_a_timed_order_is_the_last_resort);

/// The sessions stay open together, so that least-connections tries every usable backend.
fn gets_new_connections(hawser: &Hawser, server: &Server) -> bool {
    let sessions: [_; 8] = array::from_fn(|_| Session::open(hawser.address()));
    sessions.iter().any(|session| session.backend == server.address)
}

fn start_with_state(dir: &WorkDir, servers: [&Server; 2]) -> Hawser {
    let config = format!("state-dir = {:?}\n{}", dir.path("state"), service("api", servers));
    let hawser = dir.start(Driver::Uring, &config);
    hawser.wait_until_ready(servers);
    hawser
}

fn orders_file(dir: &WorkDir) -> PathBuf {
    dir.path("state/api-0.orders.json")
}

fn orders(dir: &WorkDir) -> Value {
    dir.status()["services"][0]["orders"].take()
}

fn a_timed_order_expires(driver: Driver) {
    let dir = WorkDir::new();
    let [a, b] = [Server::start(), Server::start()];
    let hawser = dir.start(driver, &service("api", [&a, &b]));
    hawser.wait_until_ready([&a, &b]);
    dir.control(&format!("drain {}", b.address)).success();
    let mut session = Session::open(hawser.address());
    dir.control(&format!("enable {}", b.address)).success();

    let reply = dir.control(&format!("drain {} --for 1h", a.address)).success();
    assert_says(&reply, &["is drained for 1h, and keeps its 1 connection"]);
    assert!(!gets_new_connections(&hawser, &a));
    session.assert_works();
    assert_eq!(dir.backend(a.address)["operator"], "drained");
    assert_says(&dir.control("status").success(), &["drained by an operator, for another "]);

    dir.control(&format!("evict {} --for 1s", a.address)).success();
    assert_eq!(session.ending_within(WAIT_TIMEOUT), Some(Ending::Reset));
    hawser.wait_for_event("the end", WAIT_TIMEOUT, |e| e.is_about("order_expired", a.address));
    assert_eq!(orders(&dir), json!([]));
    wait_until("the backend to be used again", WAIT_TIMEOUT, || gets_new_connections(&hawser, &a));
}

fn a_backend_with_a_timed_order_is_the_last_resort(driver: Driver) {
    let dir = WorkDir::new();
    let [a, mut b] = [Server::start(), Server::start()];
    let hawser = dir.start(driver, &service("api", [&a, &b]));
    hawser.wait_until_ready([&a, &b]);
    dir.control(&format!("evict {} --for 1h", a.address)).success();

    // Only the drained backend can be the witness for this eviction.
    let mut session = Session::open(hawser.address());
    b.freeze();
    assert_eq!(session.ending_within(2 * WAIT_TIMEOUT), Some(Ending::Reset));
    assert_eq!(Session::open(hawser.address()).backend, a.address);
    b.thaw();
    hawser.wait_until_ready([&b]);
    assert!(!gets_new_connections(&hawser, &a));

    // This client comes before a probe has noticed.
    b.kill();
    assert_eq!(Session::open(hawser.address()).backend, a.address);

    hawser.wait_for_state(b.address, "down", WAIT_TIMEOUT);
    assert_says(&dir.control(&format!("drain {}", a.address)).failure(1), &["--force"]);
    dir.control(&format!("drain {} --force", a.address)).success();
    assert_new_client_is_reset(hawser.address());
}

#[test]
fn only_a_timed_order_outlives_a_restart() {
    let dir = WorkDir::new();
    let [a, b] = [Server::start(), Server::start()];
    let hawser = start_with_state(&dir, [&a, &b]);
    dir.control(&format!("evict {} --for 1h", a.address)).success();
    dir.control(&format!("drain {} --force", b.address)).success();
    let before = orders(&dir);
    let before = before.as_array().unwrap().iter().find_map(|o| o["remaining_seconds"].as_f64());
    drop(hawser);

    let hawser = start_with_state(&dir, [&a, &b]);
    let after = orders(&dir);
    assert_eq!(after.as_array().unwrap().len(), 1, "{after}");
    assert_eq!(after[0]["operator"], "evicted");
    assert!((3000.0..before.unwrap()).contains(&after[0]["remaining_seconds"].as_f64().unwrap()));
    assert!(!gets_new_connections(&hawser, &a));

    dir.control(&format!("enable {}", a.address)).success();
    assert!(!orders_file(&dir).exists());
}

#[test]
fn no_wall_clock_lengthens_an_order() {
    const DAY: i64 = 86_400;
    let dir = WorkDir::new();
    let [a, b] = [Server::start(), Server::start()];
    let hawser = start_with_state(&dir, [&a, &b]);
    dir.control(&format!("drain {} --for 3650h", a.address)).success();
    drop(hawser);
    let saved: Value = serde_json::from_slice(&fs::read(orders_file(&dir)).unwrap()).unwrap();

    // Moving the time of the order stands for moving the clock the other way.
    for (has_rebooted, clock_jump_days, remaining_days) in
        [(false, -900, Some(152)), (false, 900, Some(152)), (true, -900, None), (true, 900, None)]
    {
        let mut file = saved.clone();
        let order = &mut file["orders"][0];
        let given_at = order["given_at"]["secs"].as_i64().unwrap();
        order["given_at"]["secs"] = json!(given_at - clock_jump_days * DAY);
        if has_rebooted {
            order["boot_id"] = json!("an earlier boot");
        }
        fs::write(orders_file(&dir), format!("\u{feff}{file:#}").replace('\n', "\r\n")).unwrap();

        let hawser = start_with_state(&dir, [&a, &b]);
        let remaining = orders(&dir)[0]["remaining_seconds"].as_f64();
        assert_eq!(remaining.map(|seconds| seconds as i64 / DAY), remaining_days);
        let has_warned = !hawser.events_named("state_file").is_empty();
        assert_eq!(has_warned, has_rebooted && clock_jump_days < 0);
    }
}

#[test]
fn a_bad_file_stops_neither_a_start_nor_an_order() {
    let dir = WorkDir::new();
    let [a, b] = [Server::start(), Server::start()];
    let file = orders_file(&dir);
    fs::create_dir(dir.path("state")).unwrap();
    let damages: [&dyn Fn(); 4] = [
        &|| fs::write(&file, "{\"version\": 1, \"orders\": [{\"back").unwrap(),
        &|| fs::write(&file, [0xff; 4096]).unwrap(),
        &|| drop(run(command("mkfifo").arg(&file))),
        &|| fs::create_dir(&file).unwrap(),
    ];
    for damage in damages {
        let _ = fs::remove_file(&file);
        damage();
        let hawser = start_with_state(&dir, [&a, &b]);
        assert_says(hawser.events_named("state_file")[0].text("reason"), &["cannot be used"]);
        let reply = dir.control(&format!("drain {} --for 1h", a.address)).success();
        assert_eq!(reply.contains("a restart would undo this"), file.is_dir(), "{reply}");
        assert!(!gets_new_connections(&hawser, &a));
    }
}

#[test]
fn an_order_shows_while_its_backend_is_unlisted() {
    let dir = WorkDir::new();
    let [a, b, c] = [Server::start(), Server::start(), Server::start()];
    let hawser = start_with_state(&dir, [&a, &b]);
    dir.control(&format!("drain {} --for 1h", a.address)).success();
    drop(hawser);

    let hawser = start_with_state(&dir, [&b, &c]);
    assert_eq!(orders(&dir)[0]["backend"], a.address.to_string());
    assert_eq!(orders(&dir)[0]["listed"], false);
    let unlisted = format!("{} is not listed\n", a.address);
    assert_says(&dir.control("status").success(), &[&unlisted, "for another"]);

    dir.control(&format!("evict {}", a.address)).success();
    assert!(orders(&dir)[0]["expires"].is_null());
    assert_says(&dir.control("status").success(), &[&unlisted, "until `hawser enable`"]);

    dir.control(&format!("drain {} --for 1h", a.address)).success();
    dir.configure(&format!("state-dir = {:?}\n{}", dir.path("other"), service("api", [&a, &b])));
    dir.control("reload").success();
    hawser.wait_until_ready([&a]);
    assert_eq!(orders(&dir)[0]["listed"], true);
    assert!(!gets_new_connections(&hawser, &a));
    wait_until("the file to follow the state directory", WAIT_TIMEOUT, || {
        dir.path("other/api-0.orders.json").exists() && !orders_file(&dir).exists()
    });
}

#[test]
fn a_timed_order_survives_an_upgrade_and_still_expires() {
    let [a, b, c] = [Server::start(), Server::start(), Server::start()];
    let hawser = Upgradable::start(Hawser::builder(Driver::Uring), &service("api", [&a, &b, &c]));
    hawser.wait_until_ready([&a, &b, &c]);
    run(&mut hawser.control(["drain", &a.address.to_string(), "--for", "1h"]));
    run(&mut hawser.control(["drain", &b.address.to_string(), "--for", "3s"]));
    hawser.upgrade();

    let orders = || hawser.status()["services"][0]["orders"].take();
    wait_until("the short order to end", WAIT_TIMEOUT, || orders().as_array().unwrap().len() == 1);
    assert!(orders()[0]["remaining_seconds"].as_f64().unwrap() < 3598.0);
    assert!(!gets_new_connections(&hawser, &a));
}

#[test]
fn a_bad_time_is_refused() {
    let dir = WorkDir::new();
    for time in ["0s", "10", "-5m", "soon", "366d"] {
        let error = dir.run(&format!("drain 127.0.0.1 --for {time}")).failure(2);
        assert_says(&error, &["--for", "give a time with its unit"]);
    }
}

/// Release 0.1.0 ignores the fields that it does not know, and refuses a command that it does not.
#[test]
fn a_timed_order_is_not_sent_as_the_released_command() {
    let dir = WorkDir::new();
    let listener = UnixListener::bind(dir.path("control")).unwrap();
    let released = thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        let mut line = String::new();
        BufReader::new(&stream).read_line(&mut line).unwrap();
        let request: Value = serde_json::from_str(&line).unwrap();
        let reply = match request["command"].as_str() {
            Some("order") => json!({"Ok": ["drained for good"]}),
            _ => json!({"Err": "the running hawser does not know this command; upgrade it"}),
        };
        writeln!(stream, "{reply}").unwrap();
    });
    assert_says(&dir.control("drain 127.0.0.1 --for 1h").failure(1), &["upgrade it"]);
    released.join().unwrap();
}
