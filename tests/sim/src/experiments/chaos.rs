//! Random settings and random faults. The invariants are checked throughout. Afterwards a server
//! that stays bad must lose its connections, and once all faults end everything must recover.

use hawser_health::judge::{Hint, Policy, Role, State, Tests};

use crate::model::condition::Condition;
use crate::setup::{Clients, Link, Setup, Stream};
use crate::sim::Sim;
use crate::time::{millis, seconds};

const FAULTS: usize = 60;
const LINKS: [Link; 5] = [
    Link::LAN,
    Link::LAN,
    Link { loss: 0.05, ..Link::LAN },
    Link { round_trip: millis(80), loss: 0.01 },
    Link::SATELLITE,
];
const CONDITIONS: [Condition; 16] = [
    Condition::Firewalled,
    Condition::NoLeader,
    Condition::IgnoresPings,
    Condition::Crashed,
    Condition::PoweredOff,
    Condition::Partitioned,
    Condition::Frozen,
    Condition::LostEtcd,
    Condition::Saturated,
    Condition::Starting,
    Condition::ShuttingDown,
    Condition::NotListening,
    Condition::Answering(401),
    Condition::Answering(429),
    Condition::SlowProbes(millis(400)),
    Condition::SlowProbes(seconds(3)),
];

/// Returns the simulation in its final state.
pub fn run(seed: u64) -> Sim {
    let mut random = fastrand::Rng::with_seed(!seed);
    let setup = random_setup(&mut random);
    let mut sim = Sim::new(setup, seed);
    sim.trace(format_args!("{setup:?}"));
    for _ in 0..FAULTS {
        disturb(&mut sim, &mut random);
        let longest = pick(&mut random, &[millis(300), seconds(2), seconds(10), seconds(40)]);
        let wait = sim.between(millis(0), longest);
        sim.run(wait);
    }
    if setup.servers > 1 && setup.policy.tests != Tests::None {
        assert_a_bad_server_is_left(&mut sim, &mut random);
    }
    assert_everything_recovers(&mut sim);
    sim
}

fn random_setup(random: &mut fastrand::Rng) -> Setup {
    let (pause, stream) = pick(
        random,
        &[
            (None, Stream::None),
            (None, Stream::Watch(millis(100))),
            (Some(millis(300)), Stream::None),
            (Some(seconds(10)), Stream::None),
        ],
    );
    Setup {
        servers: pick(random, &[1, 2, 3, 3, 3, 5]),
        link: pick(random, &LINKS),
        clients: Clients { per_node: random.usize(1..=4), pause, stream, ..Clients::IDLE },
        policy: Policy {
            failover_after: pick(random, &[millis(200), seconds(1), seconds(1), seconds(5)]),
            tests: match random.u8(..8) {
                0 => Tests::None,
                1 => Tests::Connect,
                _ => Tests::Both,
            },
            refuse_unready: random.u8(..5) == 0,
        },
        spread: random.bool(),
        ..Setup::default()
    }
}

fn disturb(sim: &mut Sim, random: &mut fastrand::Rng) {
    let servers = sim.setup.servers;
    let server = random.usize(..servers);
    match random.u8(..25) {
        0..3 => sim.set(server, pick(random, &CONDITIONS)),
        3..7 => sim.add(server, pick(random, &CONDITIONS)),
        7..12 => sim.set(server, Condition::Healthy),
        12 => sim.set_all(pick(random, &CONDITIONS)),
        13..16 => heal(sim),
        16 => sim.set_uplink(!sim.uplink_is_up),
        17 => sim.pause(pick(random, &[millis(150), millis(700), seconds(10), seconds(60)])),
        18 => sim.set_link(pick(random, &LINKS)),
        19 => sim.blackhole_probes(server),
        20 => sim.clock_is_wrong = !sim.clock_is_wrong,
        21 => sim.lacks_descriptors = !sim.lacks_descriptors,
        22 => sim.hint(server, pick(random, &[Hint::DialSlow, Hint::Disturbance])),
        23 => sim.pause_during_probe(server, pick(random, &[millis(60), millis(150)])),
        _ => {
            let roles = [Some(Role::Member), Some(Role::Member), Some(Role::Fallback), None];
            let mut listed = Vec::new();
            for server in 0..servers {
                if let Some(role) = pick(random, &roles) {
                    listed.push((server, role));
                }
            }
            sim.list(&listed);
        }
    }
}

fn heal(sim: &mut Sim) {
    heal_all_but(sim, None);
}

fn heal_all_but(sim: &mut Sim, except: Option<usize>) {
    let servers = 0..sim.setup.servers;
    for server in servers.clone().filter(|&server| Some(server) != except) {
        sim.set(server, Condition::Healthy);
    }
    sim.set_uplink(true);
    sim.clock_is_wrong = false;
    sim.lacks_descriptors = false;
    sim.list(&servers.map(|server| (server, Role::Member)).collect::<Vec<_>>());
}

/// No history of faults may keep the judge from evicting a server that stays bad.
fn assert_a_bad_server_is_left(sim: &mut Sim, random: &mut fastrand::Rng) {
    let bad = sim.connections().iter().position(|&count| count > 0).unwrap_or(0);
    let fault = match sim.setup.policy.tests {
        Tests::Both => {
            pick(random, &[Condition::PoweredOff, Condition::Frozen, Condition::LostEtcd])
        }
        _ => Condition::PoweredOff,
    };
    sim.set(bad, fault);
    heal_all_but(sim, Some(bad));
    sim.run(seconds(60));
    assert_eq!(sim.connections()[bad], 0, "server {bad} is {fault:?} and was not left");
}

fn assert_everything_recovers(sim: &mut Sim) {
    heal(sim);
    sim.set_link(Link::LAN);
    // TCP's back-off reaches two minutes.
    sim.run(seconds(130));
    let resets = sim.resets();
    sim.run(seconds(70));
    assert_eq!(sim.resets(), resets, "connections are still being reset");
    for server in 0..sim.setup.servers {
        assert_eq!(sim.state(server), Some(State::Ready), "server {server}");
    }
    sim.run_until(seconds(1), Sim::is_served);
}

fn pick<T: Copy>(random: &mut fastrand::Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}
