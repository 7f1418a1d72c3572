//! Configuration files for HAProxy and nginx.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;

use super::choices::Peer;
use super::placement::{HEALTH_PATH, HealthCheck, Placement};
use super::programs::stream_module;

/// This is enough for the largest workload.
const CONNECTIONS_MAX: u64 = 9200;

/// The admin socket and the client certificate for health checks are placed in `directory`.
pub(super) fn haproxy(
    peer: Peer,
    listen: SocketAddr,
    placement: &Placement,
    directory: &Path,
    descriptor_limit: u64,
) -> anyhow::Result<String> {
    let (tuning, splicing) = match peer {
        Peer::HaproxySplice => {
            ("tune.pipesize 1048576", "option splice-request\noption splice-response")
        }
        Peer::HaproxyLarge => ("tune.bufsize 262144", ""),
        Peer::HaproxyBusy => ("busy-polling", ""),
        _ => ("", ""),
    };
    let (path, tls) = match placement.health_check {
        HealthCheck::Http => (HEALTH_PATH, String::new()),
        HealthCheck::Apiserver { user, ca } => {
            let bundle = directory.join("client.pem");
            fs::write(&bundle, format!("{}{}", user.identity.cert_pem, user.identity.key_pem))?;
            let (ca, bundle) = (ca.display(), bundle.display());
            ("/readyz", format!("check-ssl verify required ca-file {ca} crt {bundle}"))
        }
    };
    // HAProxy refuses to start unless the descriptor limit covers `maxconn` connections.
    let connections = CONNECTIONS_MAX.min(descriptor_limit.saturating_sub(1000) / 2);
    let admin = directory.join("admin").display().to_string();
    let mut servers = Vec::new();
    for (index, backend) in placement.backends.iter().enumerate() {
        servers.push(format!("server server{index} {backend}"));
    }
    let servers = servers.join("\n");
    Ok(format!(
        "global
             nbthread 1
             maxconn {connections}
             maxpipes 300
             stats socket {admin} level admin
             {tuning}
         listen relay
             mode tcp
             bind {listen}
             timeout connect 10s
             timeout client 1h
             timeout server 1h
             option tcp-smart-accept
             option tcp-smart-connect
             {splicing}
             option httpchk GET {path}
             default-server check inter 1s {tls}
             {servers}\n"
    ))
}

/// Open-source nginx has only passive health checks, which are on by default.
pub(super) fn nginx(peer: Peer, nginx: &Path, listen: SocketAddr, placement: &Placement) -> String {
    let load = match stream_module(nginx) {
        Some(path) => format!("load_module {};", path.display()),
        None => String::new(),
    };
    let buffer = if peer == Peer::NginxLarge { "256k" } else { "16k" };
    let servers = placement.backends.iter().map(|backend| format!("server {backend};"));
    let servers = servers.collect::<Vec<_>>().join(" ");
    let sockets = 2 * CONNECTIONS_MAX;
    format!(
        "{load}
         daemon off; master_process off; pid nginx.pid; error_log stderr crit;
         events {{ worker_connections {sockets}; multi_accept on; }}
         stream {{
             upstream backends {{ {servers} }}
             server {{
                 listen {listen} backlog=4096;
                 proxy_pass backends;
                 proxy_buffer_size {buffer};
             }}
         }}"
    )
}
