//! Asks the running hawser whether it protects the node. It may see less than `doctor` does,
//! because its unit limits what it can read and do.

use std::net::Ipv4Addr;

use super::finding::Finding;
use crate::admin::protocol::{Request, Status, Unprotected};
use crate::admin::{client, unprotected};
use crate::config::{Config, Reclaim, ServiceConfig};
use crate::failure::{Diagnostic, Failure};
use crate::listener::socket_table;

/// Returns `None` if no hawser with these settings is running, or if it has no port to share.
pub(super) fn status(config: &Config) -> Result<Option<Status>, Finding> {
    let shares_a_port = config.services.iter().any(|service| service.sharing.is_shared());
    if config.node.is_none() && !shares_a_port {
        return Ok(None);
    }
    let sockets = client::instances(config.control.as_deref(), &config.label());
    let Some(socket) = sockets.first() else { return Ok(None) };
    match client::ask(socket, &Request::Status) {
        Ok(status) => Ok(Some(status)),
        Err(error) => Err(Finding::problem(&error, error.remedy().unwrap_or_default())),
    }
}

/// `known` are the findings so far, which are not repeated.
pub(super) fn examine(
    config: &Config,
    services: &[ServiceConfig],
    status: Option<&Status>,
    known: &[Finding],
) -> Vec<Finding> {
    let mut findings = Vec::new();
    if let Some(status) = status {
        for summary in unprotected::summarize(&status.unprotected) {
            let remedy = summary.remedy.as_deref().unwrap_or("see hawser's log");
            let what = format!("the node is unprotected: {}", summary.text);
            if summary.reason == Unprotected::NOT_JOINED {
                findings.push(Finding::warning(what, remedy));
            } else if !known.iter().any(|finding| finding.is_problem(&summary.text)) {
                findings.push(Finding::problem(what, remedy));
            }
        }
    } else if config.node.is_some() && !services.is_empty() {
        let what = "hawser is not running with these settings, so it does not protect this node";
        let finding = Finding::problem(what, "run `systemctl enable --now hawser`");
        // Before hawser is first started, `doctor` is asked whether it could work.
        findings.push(if services.iter().any(has_run_before) {
            finding
        } else {
            finding.tolerated()
        });
    }
    if services.iter().any(|service| service.reclaim == Reclaim::Auto) {
        findings.push(ability_to_reclaim(status.filter(|status| reports_on_reclaiming(status))));
    }
    findings
}

/// Release 0.1.0 does not, and neither does it say that a node is unprotected.
pub(super) fn reports_on_reclaiming(status: &Status) -> bool {
    status.services.iter().flat_map(|service| &service.ports).any(|port| port.reclaim.is_some())
}

fn has_run_before(service: &ServiceConfig) -> bool {
    let discovery = service.health.discovery.as_ref();
    discovery.and_then(|discovery| discovery.state_file.as_ref()).is_some_and(|file| file.exists())
}

fn ability_to_reclaim(status: Option<&Status>) -> Finding {
    let obstacle = match status {
        Some(status) => {
            let mut ports = status.services.iter().flat_map(|service| &service.ports);
            ports.find_map(|port| port.reclaim_reason.clone())
        }
        None => {
            let ability = socket_table::check_reset_works(Ipv4Addr::LOCALHOST.into());
            ability.err().map(|error| Failure::from(error).to_string())
        }
    };
    match obstacle {
        None => Finding::fine("the built-in balancer's connections can be reclaimed"),
        Some(obstacle) => Finding::warning(
            format!("the built-in balancer's connections cannot be reclaimed: {obstacle}"),
            "until then, restart the rke2 or k3s service after each start of hawser",
        ),
    }
}
