//! Failures that all backends share, and pauses of hawser itself (rule 3 of `docs/health.md`).

use hawser_sim::Condition::{Frozen, Healthy, LostEtcd, PoweredOff};
use hawser_sim::{Clients, Setup, millis, seconds};

use crate::support::{A, B, loses_connections, resets_nothing_for, simulate};

#[test]
fn the_rest_get_ten_seconds_to_follow_the_first_one_back() {
    simulate(Setup::default(), |sim| {
        sim.set_all(LostEtcd);
        sim.run(seconds(20));
        sim.set(B, Healthy);
        resets_nothing_for(sim, millis(9_900));
        loses_connections(sim, A, seconds(7));
    });
}

#[test]
fn a_backend_is_also_back_when_its_clients_hear_from_it() {
    let clients = Clients { per_node: 2, ..Clients::BUSY };
    simulate(Setup { servers: 2, clients, spread: true, ..Setup::default() }, |sim| {
        sim.set_all(Frozen);
        sim.run(seconds(3));
        sim.set(B, Healthy);
        sim.run(seconds(8));
        sim.set(A, Healthy);
        resets_nothing_for(sim, seconds(5));
    });
}

#[test]
fn a_witness_that_keeps_flapping_does_not_protect_a_dead_server_forever() {
    simulate(Setup { servers: 2, ..Setup::default() }, |sim| {
        sim.set(A, PoweredOff);
        for _ in 0..8 {
            sim.set(B, Frozen);
            sim.run(seconds(4));
            sim.set(B, Healthy);
            sim.run(seconds(5));
        }
        assert_eq!(sim.connections(), [0, 1]);
    });
}

#[test]
fn a_hawser_that_keeps_being_paused_still_leaves_a_dead_server() {
    for (pause, between) in [(seconds(2), seconds(3)), (millis(400), millis(100))] {
        simulate(Setup::default(), |sim| {
            sim.set(A, PoweredOff);
            let end = sim.now() + seconds(40);
            while sim.now() < end {
                sim.pause(pause);
                sim.run(between);
            }
            assert_eq!(sim.connections()[A], 0);
        });
    }
}
