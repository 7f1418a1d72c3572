//! How many probes the judge sends, and what the simpler probe kinds detect.

use std::time::Duration;

use hawser_health::judge::Test::{Heartbeat, Readiness};
use hawser_health::judge::{Hint, Policy, State, Tests};
use hawser_sim::Condition::{
    Answering, Crashed, Frozen, Healthy, IgnoresPings, LostEtcd, Partitioned, PoweredOff,
    SlowProbes, Starting,
};
use hawser_sim::{Clients, Setup, Sim, millis, seconds};

use crate::support::{
    A, B, C, loses_connections, reaches_state, resets_nothing_for, simulate, with_failover_after,
};

/// Counts the heartbeats and the readiness probes to each server during `action`.
fn probes_during(sim: &mut Sim, action: impl FnOnce(&mut Sim)) -> [[u64; 2]; 3] {
    let count = |sim: &Sim| [A, B, C].map(|at| [Heartbeat, Readiness].map(|t| sim.probes(at, t)));
    let before = count(sim);
    action(sim);
    let after = count(sim);
    [A, B, C].map(|at| [0, 1].map(|test| after[at][test] - before[at][test]))
}

fn send_hints(sim: &mut Sim, duration: Duration, hint: Hint) {
    for _ in 0..duration.as_millis() / 20 {
        sim.hint(A, hint);
        sim.run(millis(20));
    }
}

#[test]
fn cheap_probes_are_sent_often_and_expensive_ones_seldom() {
    simulate(Setup::default(), |sim| {
        let [in_use, standby, _] = probes_during(sim, |sim| sim.run(seconds(600)));
        assert!((585..=615).contains(&in_use[0]) && (114..=126).contains(&in_use[1]), "{in_use:?}");
        assert!((114..=126).contains(&standby[0]) && (8..=12).contains(&standby[1]), "{standby:?}");
    });
}

#[test]
fn hints_cause_a_burst_of_three_probes_and_then_one_in_five_seconds() {
    for hint in [Hint::Disturbance, Hint::DialSlow, Hint::DialFailed] {
        simulate(Setup::default(), |sim| {
            let burst = probes_during(sim, |sim| send_hints(sim, seconds(1), hint))[A][1];
            assert!((3..=4).contains(&burst), "{burst}");
            let after = probes_during(sim, |sim| send_hints(sim, seconds(60), hint))[A][1];
            assert!((12..=24).contains(&after), "{after}");
            // Hints alone never cause an eviction.
            assert_eq!((sim.resets(), sim.state(A)), (0, Some(State::Ready)));
        });
    }
}

#[test]
fn a_server_in_lasting_trouble_is_asked_every_five_to_ten_seconds() {
    for fault in [Crashed, PoweredOff, Frozen, Starting, LostEtcd, Answering(401)] {
        simulate(Setup::default(), |sim| {
            sim.set_all(fault);
            sim.run(seconds(30));
            for probes in probes_during(sim, |sim| send_hints(sim, seconds(30), Hint::DialFailed)) {
                assert!(probes[0] + probes[1] >= 2, "{fault:?}: {probes:?}");
                assert!(probes[0] <= 42 && probes[1] <= 15, "{fault:?}: {probes:?}");
            }
        });
    }
}

#[test]
fn a_slow_server_is_not_sent_a_handshake_for_every_heartbeat() {
    let clients = Clients { pause: Some(millis(200)), ..Clients::IDLE };
    simulate(Setup { servers: 1, clients, ..Setup::default() }, |sim| {
        sim.set(A, SlowProbes(seconds(3)));
        sim.run(seconds(30));
        let before = sim.handshakes(A);
        sim.run(seconds(60));
        assert!(sim.handshakes(A) - before <= 2, "{}", sim.handshakes(A) - before);
    });
}

#[test]
fn a_slow_dial_to_a_slowed_server_causes_no_handshakes() {
    simulate(Setup::default(), |sim| {
        sim.set(A, SlowProbes(millis(150)));
        sim.run(seconds(3));
        let before = sim.handshakes(A);
        send_hints(sim, seconds(5), Hint::DialSlow);
        assert_eq!(sim.handshakes(A), before);
    });
}

#[test]
fn each_pause_in_a_clients_traffic_does_not_cause_more_fast_retries() {
    let clients = Clients { pause: Some(millis(400)), ..Clients::IDLE };
    simulate(Setup { clients, ..Setup::default() }, |sim| {
        sim.set(A, IgnoresPings);
        let heartbeats = probes_during(sim, |sim| sim.run(seconds(20)))[A][0];
        assert!(heartbeats <= 8, "{heartbeats}");
    });
}

#[test]
fn a_long_failover_time_does_not_put_off_the_next_probe() {
    simulate(with_failover_after(seconds(3_600)), |sim| {
        sim.set(A, Partitioned);
        sim.run(seconds(60));
        sim.set(A, Healthy);
        sim.run(seconds(12));
        let heartbeats = probes_during(sim, |sim| sim.run(seconds(10)))[A][0];
        assert!(heartbeats >= 8, "{heartbeats}");
    });
}

#[test]
fn the_tcp_probe_sees_a_power_off_and_cannot_see_a_freeze() {
    let policy = Policy { tests: Tests::Connect, ..Setup::default().policy };
    simulate(Setup { policy, ..Setup::default() }, |sim| {
        sim.set(A, Frozen);
        resets_nothing_for(sim, seconds(60));
        sim.set(A, PoweredOff);
        loses_connections(sim, A, seconds(7));
    });
}

#[test]
fn without_probes_dials_are_the_only_evidence() {
    let policy = Policy { tests: Tests::None, ..Setup::default().policy };
    simulate(Setup { policy, ..Setup::default() }, |sim| {
        let probes = probes_during(sim, |sim| {
            sim.set(A, Crashed);
            reaches_state(sim, A, State::Down, seconds(1));
            reaches_state(sim, A, State::Recovering, seconds(6));
        });
        assert_eq!((probes, sim.connections()), ([[0; 2]; 3], vec![0, 1, 0]));
    });
}
