//! Backends that shut down or leave the list (rule 6 of `docs/health.md`).

use hawser_health::judge::Role::Member;
use hawser_health::judge::{Hint, State};
use hawser_sim::Condition::{
    Frozen, Healthy, LostEtcd, NotListening, PoweredOff, ShuttingDown, Starting,
};
use hawser_sim::{Clients, Setup, millis, seconds};

use crate::support::{
    A, B, C, first_choice, loses_connections, reaches_state, resets_nothing_for, simulate,
};

#[test]
fn a_refused_dial_drains_for_thirty_seconds() {
    simulate(Setup::default(), |sim| {
        sim.set(A, NotListening);
        sim.hint(A, Hint::DialFailed);
        resets_nothing_for(sim, millis(29_900));
        assert_eq!(first_choice(sim), Some(B));
        loses_connections(sim, A, seconds(1));
    });
}

#[test]
fn a_server_that_has_closed_its_listener_keeps_the_clients_that_it_serves() {
    let pausing = Clients { pause: Some(seconds(1)), ..Clients::IDLE };
    for clients in [Clients::BUSY, Clients::WATCHING, pausing] {
        simulate(Setup { clients, ..Setup::default() }, |sim| {
            sim.set(A, NotListening);
            sim.hint(A, Hint::DialFailed);
            for _ in 0..29 {
                resets_nothing_for(sim, seconds(1));
                assert_eq!(sim.state(A), Some(State::Down));
                sim.hint(A, Hint::Disturbance);
            }
            loses_connections(sim, A, seconds(2));
        });
    }
}

#[test]
fn a_short_stall_does_not_end_a_drain() {
    simulate(Setup { clients: Clients::BUSY, ..Setup::default() }, |sim| {
        sim.set(A, NotListening);
        sim.add(A, Frozen);
        sim.run(millis(900));
        sim.set(A, NotListening);
        resets_nothing_for(sim, seconds(25));
    });
}

#[test]
fn a_listener_that_opens_again_ends_the_drain() {
    simulate(Setup::default(), |sim| {
        sim.set(A, NotListening);
        sim.hint(A, Hint::DialFailed);
        sim.run(seconds(15));
        sim.set(A, Healthy);
        reaches_state(sim, A, State::Ready, seconds(8));
        resets_nothing_for(sim, seconds(30));
    });
}

/// Readiness has no connection left, and the heartbeat passes.
#[test]
fn a_server_that_loses_etcd_without_a_listener_is_left_at_the_end_of_its_drain() {
    simulate(Setup { clients: Clients::BUSY, ..Setup::default() }, |sim| {
        sim.set(A, NotListening);
        sim.add(A, LostEtcd);
        loses_connections(sim, A, seconds(31));
    });
}

#[test]
fn a_drain_ends_only_towards_a_ready_backend() {
    simulate(Setup::default(), |sim| {
        sim.set_all(Starting);
        sim.set(A, ShuttingDown);
        resets_nothing_for(sim, seconds(120));
        sim.set(C, Healthy);
        loses_connections(sim, A, seconds(17));
    });
}

#[test]
fn a_leaving_backend_that_goes_silent_or_fails_is_left_sooner() {
    for fault in [PoweredOff, LostEtcd] {
        simulate(Setup::default(), |sim| {
            sim.set(A, ShuttingDown);
            reaches_state(sim, A, State::Leaving, seconds(6));
            sim.set(A, fault);
            loses_connections(sim, A, seconds(3));
        });
    }
}

#[test]
fn an_unlisted_backend_drains_and_is_forgotten() {
    simulate(Setup::default(), |sim| {
        sim.list(&[(B, Member), (C, Member)]);
        resets_nothing_for(sim, millis(29_900));
        assert_eq!((sim.state(A), first_choice(sim)), (Some(State::Leaving), Some(B)));
        loses_connections(sim, A, seconds(1));
        sim.run_until(seconds(2), |sim| sim.state(A).is_none());
    });
}

#[test]
fn a_list_that_shrinks_briefly_resets_nothing() {
    simulate(Setup::default(), |sim| {
        for _ in 0..3 {
            sim.list(&[(B, Member)]);
            sim.run(seconds(25));
            sim.list(&[(A, Member), (B, Member), (C, Member)]);
            resets_nothing_for(sim, seconds(5));
        }
    });
}
