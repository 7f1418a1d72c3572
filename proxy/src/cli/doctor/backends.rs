//! Credentials, the clock and each backend, by running the real monitor for a moment.

use std::net::SocketAddr;
use std::time::{Duration, Instant, SystemTime};

use hawser_health::egress::DialTarget;
use hawser_health::judge::{Evidence, Standing, Traffic};
use hawser_health::text::count;
use hawser_health::{Address, Monitor, MonitorStatus, Pairing, Relay, Settings, Setup};
use tokio::task::spawn_local;
use tokio::time::sleep;

use super::Finding;
use crate::config::ServiceConfig;

const EXAMINE_FOR: Duration = Duration::from_secs(6);
const LOOK_INTERVAL: Duration = Duration::from_millis(50);
const DAY: Duration = Duration::from_secs(86_400);
const EXPIRY_WARNING_DAYS: u64 = 30;
const CLOCK_ERROR_SECONDS_MAX: u64 = 30;

/// A data plane with no traffic.
struct Idle(Vec<SocketAddr>);

impl Relay for Idle {
    fn traffic(&self, _: Address) -> Traffic {
        Traffic::default()
    }

    fn listeners(&self) -> Vec<SocketAddr> {
        self.0.clone()
    }

    fn route(&self, _: &[(Standing, DialTarget)], _: bool) {}
}

pub(super) async fn examine(service: &ServiceConfig, listeners: &[SocketAddr]) -> Vec<Finding> {
    let mut settings = Settings { observe: true, ..service.health.clone() };
    // Each service is examined alone, so each has to find the servers itself.
    settings.discovery.iter_mut().for_each(|discovery| discovery.paired = false);
    let monitor = match Setup::new(settings) {
        Ok(setup) => Monitor::new(setup, Pairing::default()),
        Err(error) => {
            let error = error.to_string();
            let (what, remedy) = error.rsplit_once("; ").unwrap_or((&error, "correct the file"));
            return vec![Finding::Problem(what.to_owned(), remedy.to_owned())];
        }
    };
    let (handle, give_up_at) = (monitor.handle(), Instant::now() + EXAMINE_FOR);
    let running = spawn_local(monitor.run(Idle(listeners.to_vec())));
    let discovers = service.health.discovery.is_some();
    let account = loop {
        sleep(LOOK_INTERVAL).await;
        let Some(account) = handle.status().await else {
            return Vec::new();
        };
        let is_answered = account
            .backends
            .iter()
            .flat_map(|backend| &backend.evidence)
            .all(|evidence| evidence.passed.is_some());
        let is_listed = !account.backends.is_empty()
            && account.unresolved.is_empty()
            && (!discovers || account.list_age.is_some());
        if (is_answered && is_listed) || Instant::now() >= give_up_at {
            break account;
        }
    };
    running.abort();
    let mut findings: Vec<_> =
        credentials(&account).into_iter().chain(account.clock_ahead.map(clock)).collect();
    findings.extend(listing(&account, discovers));
    for backend in &account.backends {
        let address = backend.standing.backend;
        findings.extend(backend.evidence.iter().map(|evidence| probe(address, evidence)));
        if backend.evidence.is_empty() {
            findings.push(Finding::Warning(
                format!("{address} is not probed"),
                "choose a --probe other than none".to_owned(),
            ));
        }
    }
    findings
}

fn credentials(account: &MonitorStatus) -> Option<Finding> {
    if let Some(awaited) = &account.awaited {
        return Some(Finding::Warning(
            awaited.clone(),
            "none if this node has yet to join; otherwise check the path".to_owned(),
        ));
    }
    let expires_in = |time: &str| format!("the client certificate expires in {time}");
    let renew = "renew it; RKE2 and k3s do so when their service restarts".to_owned();
    Some(
        match account
            .certificate_expiry?
            .duration_since(SystemTime::now())
            .map(|left| left.as_secs() / DAY.as_secs())
        {
            Ok(days @ EXPIRY_WARNING_DAYS..) => Finding::Fine(expires_in(&count(days, "day"))),
            Ok(0) => Finding::Warning(expires_in("less than a day"), renew),
            Ok(days) => Finding::Warning(expires_in(&count(days, "day")), renew),
            Err(_) => Finding::Problem(
                "the client certificate has expired, by this host's clock".to_owned(),
                renew,
            ),
        },
    )
}

fn clock(ahead: i64) -> Finding {
    if ahead.unsigned_abs() <= CLOCK_ERROR_SECONDS_MAX {
        return Finding::Fine("the clock agrees with the servers'".to_owned());
    }
    let what = format!(
        "the clock is {} s {} the servers'",
        ahead.unsigned_abs(),
        if ahead > 0 { "ahead of" } else { "behind" }
    );
    Finding::Warning(
        what,
        "synchronise it, for instance with `timedatectl set-ntp true`".to_owned(),
    )
}

fn listing(account: &MonitorStatus, discovers: bool) -> Vec<Finding> {
    let unresolved = |name| {
        Finding::Problem(
            format!("{name} does not resolve"),
            "check the name, /etc/hosts and /etc/resolv.conf".to_owned(),
        )
    };
    let mut findings: Vec<_> = account.unresolved.iter().map(unresolved).collect();
    if account.backends.is_empty() && findings.is_empty() {
        findings
            .push(Finding::Problem("no backend is known".to_owned(), "add --backend".to_owned()));
    } else if discovers && account.list_age.is_none() {
        let remedy =
            "see that one is ready, and that the identity may get the Endpoints default/kubernetes";
        findings.push(Finding::Warning(
            "no server gave a list of servers".to_owned(),
            remedy.to_owned(),
        ));
    } else if discovers {
        let listed =
            account.backends.iter().filter(|backend| backend.source == "discovered").count();
        findings.push(Finding::Fine(format!("discovery lists {listed} of the backends below")));
    }
    findings
}

fn probe(backend: Address, evidence: &Evidence) -> Finding {
    let what = format!("{backend} {} {}", evidence.test, evidence.words);
    let remedy = match evidence.passed {
        Some(true) => return Finding::Fine(what),
        None => "check that the server runs and is not frozen, and that no firewall drops its port",
        _ if evidence.is_rejected => {
            "check the CA, the identity and its rights, and this host's clock"
        }
        _ => "check the address, the server's own log, and that --probe suits it",
    };
    Finding::Problem(what, remedy.to_owned())
}
