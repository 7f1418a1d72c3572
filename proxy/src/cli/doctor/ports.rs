//! Whether a service can have its ports, and who receives their traffic now.

use std::net::SocketAddr;

use rustix::io::Errno;

use super::Finding;
use crate::config::{ServiceConfig, Sharing};
use crate::daemon::listeners;
use crate::daemon::sharing::{census, real_server};
use hawser_dataplane as dataplane;

pub(super) fn examine(service: &ServiceConfig) -> Vec<Finding> {
    let addresses = service.listen.iter().flat_map(|&listen| listeners::present(listen));
    addresses.flat_map(|address| port(address, service.sharing)).collect()
}

fn port(address: SocketAddr, sharing: Sharing) -> Vec<Finding> {
    let on_port = census::listeners(address.port());
    let is_running = census::listening_programs(address).iter().any(|program| is_hawser(program));
    if let Some(server) = real_server(address, &on_port, !is_running, sharing == Sharing::Inferred)
        .filter(|_| sharing.is_shared())
    {
        let what =
            format!("{address} would be left alone: a real server seems to listen on {server}");
        return vec![Finding::Problem(what, "check the node's role and the port".to_owned())];
    }

    let mut findings = vec![match (
        dataplane::bind(address, sharing.is_shared()),
        census::receiving_program(address),
    ) {
        (_, Some(program)) if is_hawser(&program) => {
            Finding::Fine(format!("connections to {address} reach {program}"))
        }
        (_, receiver) if is_running => Finding::Problem(
            format!(
                "hawser listens on {address}, but its connections reach {}",
                receiver.unwrap_or_else(|| "something else".to_owned())
            ),
            "look for a firewall redirect, and in hawser's log for sharing_broken".to_owned(),
        ),
        (Ok(_), Some(program)) => Finding::Fine(format!(
            "connections to {address} reach {program}, and hawser can take them over"
        )),
        (Ok(_), None) if on_port.contains(&address) => {
            Finding::Fine(format!("{address} can be shared with what listens there"))
        }
        (Ok(_), None) => Finding::Fine(format!("{address} is free")),
        (Err(errno), receiver) => {
            let explained =
                listeners::explain(address, &errno.into(), sharing.is_shared()).to_string();
            let (what, remedy) =
                explained.split_once("; ").unwrap_or((&explained, "check the address"));
            let by = receiver
                .filter(|_| errno == Errno::ADDRINUSE)
                .map(|program| format!(", by {program}"));
            Finding::Problem(format!("{what}{}", by.unwrap_or_default()), remedy.to_owned())
        }
    }];
    let bypassing = if is_running {
        census::programs_with_connections(address)
            .iter()
            .filter(|program| !is_hawser(program))
            .count()
    } else {
        0
    };
    if bypassing > 0 {
        let what = format!("connections to {address} that bypass hawser: {bypassing}");
        findings.push(Finding::Warning(
            what,
            "restart the rke2 or k3s service to move them".to_owned(),
        ));
    }
    findings
}

fn is_hawser(program: &str) -> bool {
    program.starts_with("hawser")
}
