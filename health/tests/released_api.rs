//! Names every public item of release 0.1.0, so this file compiles only while programs that were
//! written against that release do. Nothing here runs.
//!
//! Do not update this file after a rename: keep the old name as a deprecated alias. Literals and
//! matches are exhaustive, because a new field or variant breaks such programs too.
#![allow(deprecated, dead_code, clippy::type_complexity)]

use std::collections::BTreeMap;
use std::error::Error;
use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use hawser_health::egress::{Egress, Handshake, Proxy, Refusal, Step, Way};
use hawser_health::judge::{
    Action, Evidence, Hint, Judge, Outcome, Policy, Probe, Role, Standing, State, Test, Tests,
    Traffic,
};
use hawser_health::{
    Account, Address, BackendAccount, CredentialError, CredentialFiles, Discovery, Handle, Memento,
    Monitor, Pairing, ProbeKind, Relay, Settings, Setup, Target, Word, affinity, text,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Stands for a value of exactly the type `T`.
fn any<T>() -> T {
    unreachable!("this file is only compiled")
}

/// Requires each of the types to meet the bounds.
macro_rules! implement {
    ([$($type:ty),+]: $($bounds:tt)+) => {{
        fn check<T: $($bounds)+>() {}
        $(check::<$type>();)+
    }};
}

fn trait_implementations() {
    implement!([Policy, Tests, Test, Role, Probe, Hint, State, Standing]: Copy + Debug + Eq);
    implement!([Address, Word, ProbeKind, Refusal]: Copy + Debug + Eq);
    implement!([Outcome, Action, Egress, Way]: Clone + Debug + Eq);
    implement!([Settings, Target, Discovery, CredentialFiles]: Clone + Debug + Eq);
    implement!([Step, Proxy]: Debug + Eq);
    implement!([Evidence, Pairing, Handle]: Clone);
    implement!([Judge, Evidence, Traffic]: Debug);
    implement!([Traffic]: Copy);
    implement!([Traffic, Discovery, CredentialFiles, Memento, Pairing]: Default);
    implement!([Test, Address, Target, Proxy]: Display);
    implement!([State, Address]: Ord);
    implement!([Address]: Hash + From<SocketAddr>);
    implement!([Address, Word, Memento]: Serialize + DeserializeOwned);
    implement!([Target]: FromStr<Err = &'static str>);
    implement!([ProbeKind]: clap::ValueEnum);
    implement!([CredentialError, Refusal]: Error);
}

fn thread_safety() {
    implement!([Judge, Policy, Tests, Test, Role, Probe, Outcome, Hint, Traffic]: Send + Sync);
    implement!([State, Action, Standing, Evidence, Address, Target, ProbeKind]: Send + Sync);
    implement!([Egress, Proxy, Way, Handshake, Step, Refusal, CredentialError]: Send + Sync);
    implement!([Settings, Discovery, CredentialFiles]: Send + Sync);
    implement!([Account, BackendAccount, Memento, Word]: Send + Sync);
}

fn judge_structs() {
    let _ = Policy {
        failover_after: any::<Duration>(),
        tests: any::<Tests>(),
        refuse_unready: any::<bool>(),
    };
    let _ = Probe {
        backend: any::<Address>(),
        test: any::<Test>(),
        asked_at: any::<Instant>(),
        fresh: any::<bool>(),
    };
    let _ = Traffic { open: any::<u32>(), heard_at: any::<Option<Instant>>() };
    let _ = Standing {
        backend: any::<Address>(),
        state: any::<State>(),
        rank: any::<u8>(),
        usable: any::<bool>(),
        evictions: any::<u32>(),
        round_trip: any::<Duration>(),
        reachable_since: any::<Option<Instant>>(),
    };
    let _ = Evidence {
        test: any::<Test>(),
        passed: any::<Option<bool>>(),
        is_rejected: any::<bool>(),
        latency: any::<Option<Duration>>(),
        words: any::<String>(),
    };
}

fn judge_enums() {
    let (Tests::None | Tests::Connect | Tests::Both) = any();
    let (Test::Heartbeat | Test::Readiness) = any();
    let (Role::Member | Role::Fallback) = any();
    let (Hint::DialFailed | Hint::DialSlow | Hint::Disturbance) = any();
    match any() {
        State::Ready | State::Recovering | State::Unknown | State::Leaving => {}
        State::Suspect | State::NotReady | State::Down => {}
    }
    let _: String = match any() {
        Outcome::Passed | Outcome::Refused | Outcome::Throttled => any(),
        Outcome::Failed(reason) | Outcome::Unfit(reason) | Outcome::Leaving(reason) => reason,
        Outcome::Rejected(reason) | Outcome::Unasked(reason) => reason,
    };
    match any() {
        Action::Ask(probe) => {
            let _: Probe = probe;
        }
        Action::Changed { backend, from, to, reason } => {
            let _: (Address, State, State, String) = (backend, from, to, reason);
        }
        Action::Evict { backend, witness, connections, reason } => {
            let _: (Address, Address, u32, String) = (backend, witness, connections, reason);
        }
        Action::Hold { backend, reason } => {
            let _: (Address, String) = (backend, reason);
        }
        Action::OwnTrouble { rejected, reason } => {
            let _: (bool, String) = (rejected, reason);
        }
    }
}

fn judge_functions(judge: &mut Judge) {
    let _: [State; 7] = State::ALL;
    let _: fn(State) -> &'static str = State::name;

    let _: fn(Instant, Policy, u64) -> Judge = Judge::new;
    let _: fn(&mut Judge, Instant, &[(Address, Role)]) = Judge::set_backends;
    let _: fn(&mut Judge, Instant, Policy) = Judge::set_policy;
    let _: fn(&mut Judge, Instant, Address) = Judge::on_probes_dropped;
    let _: fn(&mut Judge, Instant, Probe, Outcome, Option<Duration>) = Judge::on_answer;
    let _: fn(&mut Judge, Instant, Address, Hint) = Judge::on_hint;
    let _: fn(&Judge) -> Instant = Judge::deadline;
    let _: fn(&Judge) -> Vec<Standing> = Judge::standings;
    let _: fn(&Judge) -> bool = Judge::is_settling;
    let _: fn(&Judge, Instant, Address) -> Vec<Evidence> = Judge::evidence;
    let _: fn(&mut Judge, Address) = Judge::evict_on_order;
    let _: fn(&mut Judge, Instant, Address, State, Instant, &str, Option<Duration>) =
        Judge::presume;
    judge.set_handicapped(any::<&dyn Fn(Address) -> bool>());
    judge.set_withheld(any::<&dyn Fn(Address) -> bool>());
    let _: Vec<Action> = judge.step(any::<Instant>(), any::<&dyn Fn(Address) -> Traffic>());
}

fn addresses() {
    match any() {
        Address::Ip(address) => {
            let _: SocketAddr = address;
        }
        Address::Name(name, port) => {
            let _: (&'static str, u16) = (name, port);
        }
    }
    match any() {
        Target::Address(address) => {
            let _: SocketAddr = address;
        }
        Target::Name(name, port) => {
            let _: (String, u16) = (name, port);
        }
    }
    let _: fn(Address) -> String = Address::host;
    let _: fn(&Target) -> u16 = Target::port;
    let _: fn(&Target, SocketAddr) -> bool = Target::reaches;
}

fn affinity_borrows_nothing(node_name: &str, backend: Address) -> impl Ord + use<> {
    affinity(node_name, backend)
}

fn settings() {
    let _ = Settings {
        service: any::<String>(),
        node_name: any::<String>(),
        backends: any::<Vec<Target>>(),
        discovery: any::<Option<Discovery>>(),
        probe: any::<ProbeKind>(),
        probe_path: any::<Option<String>>(),
        credentials: any::<CredentialFiles>(),
        egress: any::<Option<Egress>>(),
        failover_after: any::<Duration>(),
        refuse_unready: any::<bool>(),
        observe: any::<bool>(),
    };
    let _ = Discovery {
        watch_credentials: any::<Option<CredentialFiles>>(),
        supervisor_port: any::<Option<u16>>(),
        upstream_file: any::<Option<PathBuf>>(),
        state_file: any::<Option<PathBuf>>(),
        paired: any::<bool>(),
    };
    let _ = CredentialFiles {
        kubeconfig: any::<Option<PathBuf>>(),
        ca: any::<Option<PathBuf>>(),
        cert: any::<Option<PathBuf>>(),
        key: any::<Option<PathBuf>>(),
        token: any::<Option<PathBuf>>(),
        generated: any::<bool>(),
    };
    match any() {
        ProbeKind::None | ProbeKind::Tcp => {}
        ProbeKind::Websocket | ProbeKind::Http | ProbeKind::Https => {}
        ProbeKind::Apiserver | ProbeKind::Supervisor | ProbeKind::Etcd => {}
    }
    let _: fn(ProbeKind) -> bool = ProbeKind::is_kubernetes;
    let _: fn(&CredentialFiles) -> bool = CredentialFiles::is_empty;
    let _: fn(Settings) -> Result<Setup, CredentialError> = Setup::new;
}

struct DataPlane;

impl Relay for DataPlane {
    fn traffic(&self, _backend: Address) -> Traffic {
        any()
    }

    fn listeners(&self) -> Vec<SocketAddr> {
        any()
    }

    fn route(&self, _routes: &[(Standing, Way)], _settling: bool) {}
}

fn calls_to_a_relay(relay: &dyn Relay) {
    let _: Traffic = relay.traffic(any::<Address>());
    let _: Vec<SocketAddr> = relay.listeners();
    relay.route(any::<&[(Standing, Way)]>(), any::<bool>());
}

async fn monitor(monitor: Monitor, handle: &Handle) {
    let _: fn(Setup, Pairing) -> Monitor = Monitor::new;
    let _: fn(&Monitor) -> Handle = Monitor::handle;
    let _: fn(&Monitor) -> bool = Monitor::is_all_withheld;
    let _: fn(&Monitor) -> Account = Monitor::account;
    let _: fn(&mut Monitor, Address, Option<Word>) = Monitor::set_word;
    let _: fn(&Monitor) -> BTreeMap<Address, Word> = Monitor::words;
    let _: fn(&Monitor) -> Memento = Monitor::memento;
    let _: fn(&mut Monitor, BTreeMap<Address, Word>, Memento) = Monitor::inherit;
    let () = monitor.run(DataPlane).await;

    let _: fn(&Handle, Address, Hint) = Handle::hint;
    let _: Option<u8> = handle.visit(any::<Box<dyn FnOnce(&mut Monitor) -> u8>>()).await;
    let () = handle.replace(any::<Setup>()).await;
}

fn accounts() {
    let _ = Account {
        backends: any::<Vec<BackendAccount>>(),
        list_age: any::<Option<Duration>>(),
        certificate_expiry: any::<Option<SystemTime>>(),
        clock_ahead: any::<Option<i64>>(),
        unresolved: any::<Vec<String>>(),
        awaited: any::<Option<String>>(),
    };
    let _ = BackendAccount {
        standing: any::<Standing>(),
        reason: any::<String>(),
        since: any::<Instant>(),
        evidence: any::<Vec<Evidence>>(),
        source: any::<&'static str>(),
        word: any::<Option<Word>>(),
    };
    let (Word::Drained | Word::Evicted) = any();
}

fn egress() {
    let _: Result<Option<Egress>, String> =
        Egress::from_variables(any::<&dyn Fn(&str) -> Option<String>>());
    let _: fn(&Egress) -> &Proxy = Egress::proxy;
    let _ = Way { dial: any::<Option<SocketAddr>>(), proxy: any::<Option<Arc<Proxy>>>() };

    let _: fn(Arc<Proxy>, Address) -> (Handshake, Vec<u8>) = Handshake::begin;
    let _: fn(&mut Handshake, &[u8]) -> Result<Step, Refusal> = Handshake::feed;
    let _: fn(Refusal) -> bool = Refusal::is_about_the_backend;
    match any() {
        Step::Receive => {}
        Step::Send(bytes) => {
            let _: Vec<u8> = bytes;
        }
        Step::Open { surplus } => {
            let _: usize = surplus;
        }
    }
    let _: u16 = match any() {
        Refusal::Closed | Refusal::Garbled | Refusal::Login | Refusal::Refused => any(),
        Refusal::Forbidden(status) | Refusal::Unreachable(status) => status,
    };
}

fn text_functions<T: DeserializeOwned>(number: impl Display) {
    let _: fn(&Path) -> io::Result<String> = text::read;
    let _: fn(&str) -> String = text::printable;
    let _: fn(&io::Error) -> String = text::plain;
    let _: String = text::count(number, any::<&str>());

    let _: fn(&str) -> bool = text::secret::has_its_form;
    let _: fn(String) -> String = text::secret::hidden;
    let _: fn(&Path) -> String = text::secret::shown;

    let _: fn() -> serde_saphyr::Options = text::yaml::options;
    let _: fn(&serde_saphyr::Error) -> Option<String> = text::yaml::excess;
    let _: fn(&str) -> Result<T, String> = text::yaml::parse::<T>;
}
