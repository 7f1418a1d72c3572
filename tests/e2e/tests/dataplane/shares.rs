//! Each backend's share of the connections, by mode and weight.

use std::collections::BTreeMap;
use std::net::{Shutdown, SocketAddr};
use std::thread;

use hawser_e2e::{Ending, Server, Session, on_both_drivers, proxy};
use hawser_rig::{Driver, Upgradable, WAIT_TIMEOUT, run};

on_both_drivers!(
    churn_over_a_hundred_backends_is_shared_by_weight,
    mode_weights_and_backups_follow_a_reload_and_outlast_an_upgrade,
);

type Counts = BTreeMap<SocketAddr, usize>;

/// Opens and closes `count` connections from each of several clients at once.
fn churn(proxy: SocketAddr, clients: usize, count: usize) -> Counts {
    let connect = |_| {
        let mut session = Session::open(proxy);
        session.stream.shutdown(Shutdown::Write).unwrap();
        assert_eq!(session.ending_within(WAIT_TIMEOUT), Some(Ending::Fin));
        session.backend
    };
    let mut counts = Counts::new();
    thread::scope(|scope| {
        let client = |_| scope.spawn(|| (0..count).map(connect).collect::<Vec<_>>());
        for client in (0..clients).map(client).collect::<Vec<_>>() {
            for backend in client.join().unwrap() {
                *counts.entry(backend).or_default() += 1;
            }
        }
    });
    counts
}

#[track_caller]
fn assert_within_a_tenth(counts: &Counts, weights: &Counts) {
    let unit = counts.values().sum::<usize>() / weights.values().sum::<usize>();
    assert!(counts.keys().eq(weights.keys()), "{counts:?}");
    for (backend, weight) in weights {
        let ideal = unit * weight;
        assert!(counts[backend].abs_diff(ideal) <= ideal / 10, "{backend}, {ideal}: {counts:?}");
    }
}

fn churn_over_a_hundred_backends_is_shared_by_weight(driver: Driver) {
    const DRAINED_HOST: [u8; 4] = [127, 0, 0, 2];
    let servers: Vec<_> = (0..90).map(|_| Server::start()).collect();
    let drained: Vec<_> = (0..10).map(|_| Server::start_at((DRAINED_HOST, 0).into())).collect();
    let weights: Counts =
        servers.iter().map(|server| server.address).zip([1, 1, 2].into_iter().cycle()).collect();
    let entries: Vec<_> =
        weights.iter().map(|(backend, weight)| format!("{backend}={weight}")).collect();
    let config = |mode| format!("listen = '127.0.0.1:0'\nbalance = '{mode}'\nweight = {entries:?}");

    for workers in [1, 8] {
        let flags = format!("--probe none --workers {workers}");
        let builder = proxy(driver, servers.iter().chain(&drained), &flags);
        let hawser = Upgradable::start(builder, &config("least-connections"));
        run(&mut hawser.control(["drain", "127.0.0.2"]));
        let long: Vec<_> = (0..50).map(|_| Session::open(hawser.address())).collect();

        let mut idle = weights.clone();
        idle.retain(|backend, _| long.iter().all(|session| session.backend != *backend));
        assert_eq!(idle.len(), 40);
        assert_within_a_tenth(
            &churn(hawser.address(), 1, 30 * idle.values().sum::<usize>()),
            &idle,
        );

        hawser.configure(&config("round-robin"));
        hawser.reload();
        assert_within_a_tenth(&churn(hawser.address(), 4, weights.values().sum()), &weights);

        hawser.configure(&config("affinity"));
        hawser.reload();
        let counts = churn(hawser.address(), 4, 10);
        assert!(counts.len() == 1 && counts.keys().all(|backend| weights.contains_key(backend)));
    }
}

fn mode_weights_and_backups_follow_a_reload_and_outlast_an_upgrade(driver: Driver) {
    let servers = [(); 3].map(|()| Server::start());
    let [a, b, c] = servers.each_ref().map(|server| server.address);
    let config = |lines: &str| format!("listen = '127.0.0.1:0'\nbalance = 'round-robin'\n{lines}");
    let hawser =
        Upgradable::start(proxy(driver, &servers, "--probe none --workers 2"), &config(""));
    let mut session = Session::open(hawser.address());
    assert_eq!(churn(hawser.address(), 1, 12), Counts::from([(a, 4), (b, 4), (c, 4)]));

    hawser.configure(&config(&format!("backup = '{c}'\nweight = ['{a}=3']")));
    hawser.reload();
    assert_eq!(churn(hawser.address(), 1, 12), Counts::from([(a, 9), (b, 3)]));
    hawser.upgrade();
    assert_eq!(churn(hawser.address(), 1, 12), Counts::from([(a, 9), (b, 3)]));

    let service = &hawser.status()["services"][0];
    assert_eq!(service["balance"], "round-robin");
    assert_eq!(service["backends"][2]["address"], c.to_string());
    assert_eq!(service["backends"][2]["backup"], true);
    let table = run(&mut hawser.control(["status"]));
    for words in ["by round-robin\n", "    weight 3\n", "    backup\n"] {
        assert_eq!(table.matches(words).count(), 1, "{table}");
    }

    hawser.configure(&config(&format!("backup = '{a},{b}'")));
    hawser.reload();
    assert_eq!(churn(hawser.address(), 1, 4), Counts::from([(c, 4)]));
    session.assert_works();
}
