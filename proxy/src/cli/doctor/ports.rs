//! Checks whether a service can have its ports, and which program gets their connections now.

use std::net::SocketAddr;

use rustix::io::Errno;

use super::finding::Finding;
use crate::config::{ServiceConfig, Sharing};
use crate::failure::Diagnostic;
use crate::listener::decision::real_server;
use crate::listener::socket_table::{self, Program};
use crate::listener::{ListenError, addresses_on_this_host};

pub(super) fn examine(service: &ServiceConfig) -> Vec<Finding> {
    let addresses = service.listen.iter().flat_map(|&listen| addresses_on_this_host(listen));
    addresses.flat_map(|address| examine_port(address, service.sharing)).collect()
}

fn examine_port(address: SocketAddr, sharing: Sharing) -> Vec<Finding> {
    let listeners = socket_table::listeners(address.port());
    let hawser_listens = socket_table::listening_programs(address).iter().any(Program::is_hawser);
    let is_inferred = sharing == Sharing::Inferred;
    if sharing.is_shared()
        && let Some(server) = real_server(address, &listeners, !hawser_listens, is_inferred)
    {
        return vec![Finding::problem(
            format!("{address} would be left alone: a real server seems to listen on {server}"),
            "check the node's role and the port",
        )];
    }

    let receiver = socket_table::receiving_program(address);
    let mut findings = vec![match receiver {
        Some(program) if program.is_hawser() => {
            Finding::fine(format!("connections to {address} reach {program}"))
        }
        receiver if hawser_listens => misdirected(address, receiver),
        receiver => availability(address, sharing, listeners.contains(&address), receiver),
    }];
    if hawser_listens {
        findings.extend(bypassing(address));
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

fn bypassing(address: SocketAddr) -> Option<Finding> {
    let programs = socket_table::programs_with_connections(address);
    let connections = programs.iter().filter(|program| !program.is_hawser()).count();
    if connections == 0 {
        return None;
    }
    Some(Finding::warning(
        format!("connections to {address} that bypass hawser: {connections}"),
        "restart the rke2 or k3s service to move them",
    ))
}
