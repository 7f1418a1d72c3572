//! One hawser with two services: one whose backends are made to fail, and one that must not notice.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use hawser_e2e::{Probes, Server};
use hawser_rig::{Driver, Event, Hawser, PATIENCE, Upgradable, run};
use rustix::process::{Pid, Signal, kill_process};

/// Some faults are too short to be acted on, and most are not.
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
    /// SIGSTOP to hawser itself.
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

pub(super) struct Site {
    pub(super) hawser: Upgradable,
    pub(super) steady: SocketAddr,
    pub(super) shaken: SocketAddr,
    /// The first is the steady service's.
    servers: [Server; 4],
    broken_binary: PathBuf,
    inflicted: BTreeMap<Fault, u32>,
}

impl Site {
    pub(super) fn start(driver: Driver) -> Self {
        let servers = [(); 4].map(|()| Server::start());
        let hawser = Upgradable::start(Hawser::builder(driver), &config(&servers, None));
        for server in &servers {
            hawser.wait_for_state(server.address, "ready", PATIENCE);
        }
        let [steady, shaken] = ["steady", "shaken"].map(|service| {
            let is_it = |event: &Event| event.is("listening") && event.text("service") == service;
            let listening = hawser.wait_for_event(service, PATIENCE, is_it);
            listening.text("address").parse().expect("an address")
        });
        let broken_binary = hawser.script("exit 3");
        Self { hawser, steady, shaken, servers, broken_binary, inflicted: BTreeMap::new() }
    }

    /// Holds the fault for a while, undoes it, and rests.
    pub(super) fn inflict(&mut self, fault: Fault, rng: &mut Rng) {
        *self.inflicted.entry(fault).or_default() += 1;
        let (hawser, servers) = (&self.hawser, &mut self.servers);
        let victim = rng.usize(1..servers.len());
        let address = servers[victim].address.to_string();
        let mut hold = || thread::sleep(Duration::from_millis(rng.u64(..HOLD_MS_MAX)));
        match fault {
            Fault::Freeze | Fault::FreezeAll => {
                let frozen = if fault == Fault::Freeze { victim..=victim } else { 1..=3 };
                servers[frozen.clone()].iter_mut().for_each(Server::freeze);
                hold();
                servers[frozen].iter_mut().for_each(Server::thaw);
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
                let order = if fault == Fault::Drain { "drain" } else { "evict" };
                run(&mut hawser.control([order, &address, "--force"]));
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
            Fault::BrokenUpgrade => drop(hawser.fail_to_upgrade_to(&self.broken_binary)),
            Fault::Upgrade => drop(hawser.upgrade()),
        }
        hold();
    }

    pub(super) fn describe_faults(&self) -> String {
        let each = self.inflicted.iter().map(|(fault, count)| format!("{fault:?} {count}"));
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
