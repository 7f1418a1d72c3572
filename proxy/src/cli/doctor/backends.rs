//! Checks the credentials, the clock and each backend, by running the real monitor for a moment.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::{Duration, Instant, SystemTime};

use hawser_health::judge::{Evidence, Standing, State, Traffic};
use hawser_health::{
    LoadedSettings, Monitor, MonitorStatus, Pairing, Proof, Relay, Settings, Setup,
};
use hawser_net::Address;
use hawser_net::dial::{self, SourceError};
use hawser_net::egress::DialTarget;
use hawser_net::text::count;
use tokio::task::spawn_local;
use tokio::time::sleep;

use super::finding::Finding;
use crate::config::ServiceConfig;

const PROBE_TIMEOUT: Duration = Duration::from_secs(6);
const CHECK_INTERVAL: Duration = Duration::from_millis(50);
const SECONDS_PER_DAY: u64 = 86_400;
const EXPIRY_WARNING_DAYS: u64 = 30;
const CLOCK_ERROR_SECONDS_MAX: u64 = 30;

/// Stands in for the data plane, and has no traffic.
struct NoTraffic {
    listeners: Vec<SocketAddr>,
    proof: Rc<RefCell<Proof>>,
}

impl Relay for NoTraffic {
    fn traffic(&self, _: Address) -> Traffic {
        Traffic::default()
    }

    fn listeners(&self) -> Vec<SocketAddr> {
        self.listeners.clone()
    }

    fn route(&self, _: &[(Standing, DialTarget)], _: bool) {}

    fn set_proof(&self, proof: &Proof) {
        self.proof.replace(proof.clone());
    }
}

pub(super) async fn examine(service: &ServiceConfig, listeners: &[SocketAddr]) -> Vec<Finding> {
    let mut settings = Settings { observe: true, ..service.health.clone() };
    let discovers = settings.discovery.is_some();
    // Each service is examined alone, so a supervisor's cannot get its list from the API's.
    if let Some(discovery) = &mut settings.discovery {
        discovery.paired = false;
    }
    let monitor = match LoadedSettings::read(settings) {
        Ok(loaded) => {
            let loaded = loaded.with_dial_options(service.connections.dial.clone());
            let setup = Setup::from_loaded(loaded.on_etcd_only_server(service.is_etcd_only));
            Monitor::new(setup, Pairing::default())
        }
        Err(error) => {
            let remedy = error.remedy().unwrap_or_else(|| "correct the file".to_owned());
            return vec![Finding::problem(error.problem(), remedy)];
        }
    };
    let proof = Rc::new(RefCell::new(Proof::Unchecked));
    let relay = NoTraffic { listeners: listeners.to_vec(), proof: Rc::clone(&proof) };
    let Some(status) = probe_once(monitor, relay, discovers).await else { return Vec::new() };
    let proof = proof.borrow();
    let has_yet_to_join = matches!(*proof, Proof::CredentialsMissing(_));
    let has_ready_server = status.backends.iter().any(|backend| {
        backend.standing.state == State::Ready
            && !["configured", "fallback"].contains(&backend.source)
    });

    let mut findings = Vec::new();
    for &source in &service.connections.dial.sources {
        if !dial::is_local(source) {
            let what = format!("--source {source} {}", SourceError::NotLocal);
            findings.push(Finding::problem(what, "add it to an interface, or remove it"));
        }
    }
    findings.extend(credentials(&status, &proof));
    findings.extend(status.clock_ahead.map(clock));
    for name in &status.unresolved {
        let finding = Finding::problem(
            format!("{name} does not resolve"),
            "check the name, /etc/hosts and /etc/resolv.conf",
        );
        // With a list of servers, a configured name is only a fallback.
        findings.push(if has_ready_server { finding.tolerated() } else { finding });
    }
    findings.extend(backend_list(&status, discovers));
    for backend in &status.backends {
        let address = backend.standing.backend;
        if backend.evidence.is_empty() {
            let what = format!("{address} is not probed");
            findings.push(Finding::warning(what, "choose a --probe other than none"));
        }
        let is_spare = has_ready_server && backend.source == "fallback";
        for evidence in &backend.evidence {
            let finding = probe_result(address, evidence);
            let is_expected = has_yet_to_join && evidence.is_rejected;
            findings.push(if is_spare || is_expected { finding.tolerated() } else { finding });
        }
    }
    findings
}

/// Runs the monitor until it has all its answers, or until the timeout.
async fn probe_once(monitor: Monitor, relay: NoTraffic, discovers: bool) -> Option<MonitorStatus> {
    let handle = monitor.handle();
    let deadline = Instant::now() + PROBE_TIMEOUT;
    let task = spawn_local(monitor.run(relay));
    loop {
        sleep(CHECK_INTERVAL).await;
        let status = handle.status().await?;
        if is_complete(&status, discovers) || Instant::now() >= deadline {
            task.abort();
            return Some(status);
        }
    }
}

fn is_complete(status: &MonitorStatus, discovers: bool) -> bool {
    let mut evidence = status.backends.iter().flat_map(|backend| &backend.evidence);
    let awaits_list = discovers && status.list_age.is_none();
    !status.backends.is_empty()
        && status.unresolved.is_empty()
        && !awaits_list
        && evidence.all(|evidence| evidence.passed.is_some())
}

fn credentials(status: &MonitorStatus, proof: &Proof) -> Option<Finding> {
    const RENEW: &str = "renew it; RKE2 and k3s do so when their service restarts";
    if let Proof::CredentialsUnusable(cause) = proof {
        return Some(Finding::problem(cause, "correct the file, or let hawser read it"));
    }
    if let Some(missing_file) = &status.awaited {
        let remedy = "none if this node has yet to join; otherwise check the path";
        return Some(Finding::warning(missing_file, remedy));
    }
    let Ok(left) = status.certificate_expiry?.duration_since(SystemTime::now()) else {
        let what = "the client certificate has expired, by this host's clock";
        return Some(Finding::problem(what, RENEW));
    };
    let days = left.as_secs() / SECONDS_PER_DAY;
    let left = if days == 0 { "less than a day".to_owned() } else { count(days, "day") };
    let what = format!("the client certificate expires in {left}");
    if days < EXPIRY_WARNING_DAYS {
        return Some(Finding::warning(what, RENEW));
    }
    Some(Finding::fine(what))
}

fn clock(seconds_ahead: i64) -> Finding {
    let seconds = seconds_ahead.unsigned_abs();
    if seconds <= CLOCK_ERROR_SECONDS_MAX {
        return Finding::fine("the clock agrees with the servers'");
    }
    let direction = if seconds_ahead > 0 { "ahead of" } else { "behind" };
    Finding::warning(
        format!("the clock is {seconds} s {direction} the servers'"),
        "synchronise it, for instance with `timedatectl set-ntp true`",
    )
}

fn backend_list(status: &MonitorStatus, discovers: bool) -> Vec<Finding> {
    let mut findings = Vec::new();
    if status.backends.is_empty() && status.unresolved.is_empty() {
        findings.push(Finding::problem("no backend is known", "add --backend"));
    } else if discovers && status.list_age.is_none() {
        findings.push(Finding::warning(
            "no server gave a list of servers",
            "see that one is ready, and that the identity may get the Endpoints default/kubernetes",
        ));
    } else if discovers {
        let listed =
            status.backends.iter().filter(|backend| backend.source == "discovered").count();
        findings.push(Finding::fine(format!("discovery lists {listed} of the backends below")));
    }
    findings
}

fn probe_result(backend: Address, evidence: &Evidence) -> Finding {
    let what = format!("{backend} {} {}", evidence.test, evidence.words);
    let remedy = match evidence.passed {
        Some(true) => return Finding::fine(what),
        None => "check that the server runs and is not frozen, and that no firewall drops its port",
        Some(false) if evidence.is_rejected => {
            "check the CA, the identity and its rights, and this host's clock"
        }
        Some(false) => "check the address, the server's own log, and that --probe suits it",
    };
    Finding::problem(what, remedy)
}
