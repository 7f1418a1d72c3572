//! An etcd member that is cut off from its peers, as a backend and as a server's datastore.

use hawser_health::judge::Test::Readiness;
use hawser_sim::Condition::{Healthy, LostEtcd, NoLeader};
use hawser_sim::{Clients, Setup, Stream, millis, seconds};

use crate::support::{A, B, C, loses_connections, resets_nothing_for, simulate};

fn members_under_a_busy_apiserver() -> Setup {
    let clients = Clients { stream: Stream::Acknowledgements(millis(50)), ..Clients::IDLE };
    Setup { clients, is_datastore: true, ..Setup::default() }
}

#[test]
fn a_busy_member_that_is_cut_off_from_its_peers_is_left_within_two_seconds() {
    simulate(members_under_a_busy_apiserver(), |sim| {
        sim.set(A, LostEtcd);
        loses_connections(sim, A, seconds(2));
    });
}

#[test]
fn a_member_without_traffic_is_probed_no_more_than_a_server() {
    simulate(Setup { is_datastore: true, ..Setup::default() }, |sim| {
        let before = sim.probes(A, Readiness);
        sim.run(seconds(600));
        assert!(sim.probes(A, Readiness) - before <= 126);
    });
}

#[test]
fn an_election_resets_nothing() {
    simulate(members_under_a_busy_apiserver(), |sim| {
        sim.set_all(LostEtcd);
        let election = sim.between(millis(100), seconds(10));
        sim.run(election);
        sim.set_all(Healthy);
        resets_nothing_for(sim, seconds(30));
    });
}

/// The grace period must pass, because until then A may be only the last to recover. Its `/readyz`
/// takes 2 s to fail, which must not count as a slow link or as overload on top of that.
#[test]
fn the_server_of_a_leader_that_is_cut_off_is_left_one_grace_period_after_the_election() {
    for clients in [Clients::BUSY, Clients::WATCHING] {
        simulate(Setup { clients, ..Setup::default() }, |sim| {
            sim.set_all(NoLeader);
            sim.run(seconds(9));
            sim.set(B, Healthy);
            sim.set(C, Healthy);
            resets_nothing_for(sim, seconds(10));
            loses_connections(sim, A, seconds(3));
        });
    }
}
