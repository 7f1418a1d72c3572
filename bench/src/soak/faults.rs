//! Runs one hawser with two services, and injects faults. The backends of the faulty service are
//! made to fail, and the healthy service must be unaffected.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use hawser_e2e::{Probes, Server};
use hawser_rig::{Driver, Event, Hawser, Upgradable, WAIT_TIMEOUT, run};
use rustix::process::{Pid, Signal, kill_process};

/// Each fault lasts for a random time below this. Most last long enough for hawser to react.
const HOLD_MS_MAX: u64 = 4000;
const LOG_TAIL_LINES: usize = 60;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fault {
    Freeze,
    FreezeAll,
    Crash,
    FailProbes,
    Drain,
    Evict,
    /// A backend is taken out of the file and put back.
    Reload,
    /// hawser itself is stopped with SIGSTOP.
    Pause,
    BrokenUpgrade,
    Upgrade,
}

impl Fault {
    pub(super) fn random(rng: &mut Rng, may_upgrade: bool) -> Self {
        use Fault::*;
        if may_upgrade && rng.u8(..3) == 0 {
            return Upgrade;
        }
        let all =
            [Freeze, FreezeAll, Crash, FailProbes, Drain, Evict, Reload, Pause, BrokenUpgrade];
        all[rng.usize(..all.len())]
    }
}

pub(super) struct Testbed {
    pub(super) hawser: Upgradable,
    pub(super) healthy: SocketAddr,
    pub(super) faulty: SocketAddr,
    /// The first is the healthy service's backend, and the others are the faulty service's.
    servers: [Server; 4],
    broken_binary: PathBuf,
    injected: BTreeMap<Fault, u32>,
}

impl Testbed {
    pub(super) fn start(driver: Driver) -> Self {
        let servers = [(); 4].map(|()| Server::start());
        let hawser = Upgradable::start(Hawser::builder(driver), &config(&servers, None));
        for server in &servers {
            hawser.wait_for_state(server.address, "ready", WAIT_TIMEOUT);
        }
        let [healthy, faulty] = ["steady", "shaken"].map(|service| {
            let matches = |event: &Event| event.is("listening") && event.text("service") == service;
            let listening = hawser.wait_for_event(service, WAIT_TIMEOUT, matches);
            listening.text("address").parse().expect("an address")
        });
        let broken_binary = hawser.script("exit 3");
        Self { hawser, healthy, faulty, servers, broken_binary, injected: BTreeMap::new() }
    }

    /// Applies the fault for a random time, undoes it, and waits for another random time.
    pub(super) fn inject(&mut self, fault: Fault, rng: &mut Rng) {
        *self.injected.entry(fault).or_default() += 1;
        let hawser = &self.hawser;
        let servers = &mut self.servers;
        let victim = rng.usize(1..servers.len());
        let address = servers[victim].address.to_string();
        let mut hold = || thread::sleep(Duration::from_millis(rng.u64(..HOLD_MS_MAX)));
        match fault {
            Fault::Freeze | Fault::FreezeAll => {
                let frozen = if fault == Fault::Freeze { victim..=victim } else { 1..=3 };
                for server in &mut servers[frozen.clone()] {
                    server.freeze();
                }
                hold();
                for server in &mut servers[frozen] {
                    server.thaw();
                }
            }
            Fault::Crash => {
                servers[victim].kill();
                hold();
                servers[victim].listen();
            }
            Fault::FailProbes => {
                servers[victim].set_probes(Probes::Fail(503));
                hold();
                servers[victim].set_probes(Probes::Answer);
            }
            Fault::Drain | Fault::Evict => {
                let command = if fault == Fault::Drain { "drain" } else { "evict" };
                run(&mut hawser.control([command, &address, "--force"]));
                hold();
                run(&mut hawser.control(["enable", &address]));
            }
            Fault::Reload => {
                hawser.configure(&config(servers, Some(victim)));
                hawser.reload();
                hold();
                hawser.configure(&config(servers, None));
                hawser.reload();
            }
            Fault::Pause => {
                let pid = Pid::from_raw(hawser.pid() as i32).expect("a process id");
                kill_process(pid, Signal::STOP).expect("stop our hawser");
                hold();
                kill_process(pid, Signal::CONT).expect("continue our hawser");
            }
            Fault::BrokenUpgrade => {
                hawser.fail_to_upgrade_to(&self.broken_binary);
            }
            Fault::Upgrade => {
                hawser.upgrade();
            }
        }
        hold();
    }

    pub(super) fn describe_faults(&self) -> String {
        let each = self.injected.iter().map(|(fault, count)| format!("{fault:?} {count}"));
        each.collect::<Vec<_>>().join(", ")
    }

    pub(super) fn print_log_tail(&self) {
        let events = self.hawser.events();
        for event in &events[events.len().saturating_sub(LOG_TAIL_LINES)..] {
            eprintln!("{event:?}");
        }
    }
}

fn config(servers: &[Server], left_out: Option<usize>) -> String {
    let service = |name: &str, members: &[usize]| {
        let kept = members.iter().filter(|&&member| Some(member) != left_out);
        let backends: Vec<_> = kept.map(|&member| servers[member].address.to_string()).collect();
        format!(
            "[services.{name}]\nlisten = '127.0.0.1:0'\nbackend = {backends:?}\nprobe = 'http'\n"
        )
    };
    format!("workers = 2\n{}{}", service("steady", &[0]), service("shaken", &[1, 2, 3]))
}
