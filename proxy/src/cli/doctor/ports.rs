//! Checks whether a service can have its ports, and which program gets their connections now.

use std::net::SocketAddr;

use hawser_net::text::plain;
use rustix::io::Errno;

use super::finding::Finding;
use crate::config::{ServiceConfig, Sharing};
use crate::failure::Diagnostic;
use crate::listener::decision::{SkipReason, real_server};
use crate::listener::socket_table::{self, Program};
use crate::listener::{ListenError, addresses_on_this_host};

/// `has_status` says that the running hawser has given its own account of bypassing connections.
pub(super) fn examine(service: &ServiceConfig, has_status: bool) -> Vec<Finding> {
    let addresses = service.listen.iter().flat_map(|&listen| addresses_on_this_host(listen));
    addresses.flat_map(|address| examine_port(address, service.sharing, has_status)).collect()
}

fn examine_port(address: SocketAddr, sharing: Sharing, has_status: bool) -> Vec<Finding> {
    let listeners = match socket_table::listeners(address.port()) {
        Ok(listeners) => listeners,
        Err(error) if sharing.is_shared() => {
            let reason = SkipReason::TableUnreadable(plain(&error));
            return vec![Finding::problem(&reason, reason.remedy().unwrap_or_default())];
        }
        Err(_) => Vec::new(),
    };
    let on_this_address = listeners.iter().filter(|listener| listener.local == address);
    let hawser_listens = socket_table::programs(on_this_address).iter().any(Program::is_hawser);
    let mut others: Vec<_> = listeners.iter().map(|listener| listener.local).collect();
    others.retain(|&other| !hawser_listens || other != address);
    if sharing.is_shared()
        && let Some(server) = real_server(&others, sharing == Sharing::Inferred)
    {
        return vec![Finding::problem(
            format!("{address} would be left alone: a real server seems to listen on {server}"),
            "check the node's role and the port",
        )];
    }

    let receiver =
        if listeners.is_empty() { None } else { socket_table::receiving_program(address) };
    let mut findings = vec![match receiver {
        Some(program) if program.is_hawser() => {
            Finding::fine(format!("connections to {address} reach {program}"))
        }
        receiver if hawser_listens => misdirected(address, receiver),
        receiver => availability(address, sharing, others.contains(&address), receiver),
    }];
    if hawser_listens {
        findings.extend(bypassing(address, has_status));
    }
    findings
}

fn misdirected(address: SocketAddr, receiver: Option<Program>) -> Finding {
    let receiver = match receiver {
        Some(program) => program.to_string(),
        None => "something else".to_owned(),
    };
    Finding::problem(
        format!("hawser listens on {address}, but its connections reach {receiver}"),
        "look for a firewall redirect, and in hawser's log for sharing_broken",
    )
}

/// Binds the address without listening, which takes no connection from whatever is there.
fn availability(
    address: SocketAddr,
    sharing: Sharing,
    has_listener: bool,
    receiver: Option<Program>,
) -> Finding {
    let shared = sharing.is_shared();
    if let Err(errno) = hawser_dataplane::bind(address, shared) {
        let error = ListenError::Bind { address, shared, source: errno.into() };
        let what = match receiver {
            Some(program) if errno == Errno::ADDRINUSE => format!("{error}, by {program}"),
            _ => error.to_string(),
        };
        return Finding::problem(what, error.remedy().as_deref().unwrap_or("check the address"));
    }
    Finding::fine(match receiver {
        Some(program) => {
            format!("connections to {address} reach {program}, and hawser can take them over")
        }
        None if has_listener => format!("{address} can be shared with what listens there"),
        None => format!("{address} is free"),
    })
}

fn bypassing(address: SocketAddr, has_status: bool) -> Option<Finding> {
    let programs = socket_table::programs(socket_table::connections(address).ok()?.iter());
    let connections = programs.iter().filter(|program| !program.is_hawser()).count();
    if connections == 0 {
        return None;
    }
    let finding = Finding::problem(
        format!("connections to {address} that bypass hawser: {connections}"),
        "run `hawser reclaim`",
    );
    // The running hawser knows whether it is about to reclaim them, and has reported it if not.
    Some(if has_status { finding.tolerated() } else { finding })
}
