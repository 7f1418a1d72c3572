//! nginx and HAProxy, configured as they commonly are in front of apiservers.

use std::fmt::Write;
use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use tempfile::TempDir;

use super::User;
use crate::{Daemon, Host, run};

/// A running nginx or HAProxy on a host's loopback. It distributes connections round robin,
/// starting with the first backend.
pub struct Balancer {
    pub address: SocketAddr,
    pub daemon: Daemon,
    _directory: TempDir,
}

impl Balancer {
    /// Starts nginx's `stream` module with its defaults, which detect only a failed dial.
    pub fn plain_nginx(host: &Host, backends: &[SocketAddr]) -> Self {
        let load = stream_module().map(|path| format!("load_module {};", path.display()));
        let load = load.unwrap_or_default();
        let servers = backends.iter().map(|backend| format!("server {backend};"));
        let servers = servers.collect::<Vec<_>>().join(" ");
        Self::start("nginx", host, |nginx, directory, address| {
            let config = format!(
                "{load}
                 daemon off; master_process off; pid nginx.pid; error_log stderr;
                 events {{}}
                 stream {{
                     upstream apiservers {{ {servers} }}
                     server {{ listen {address}; proxy_pass apiservers; }}
                 }}"
            );
            fs::write(directory.join("nginx.conf"), config).expect("write nginx.conf");
            nginx.arg("-p").arg(directory).args(["-c", "nginx.conf"]);
        })
    }

    /// Starts an HAProxy that checks `/readyz` as `user` every second, and resets the connections
    /// of a server that fails twice.
    pub fn tuned_haproxy(host: &Host, backends: &[SocketAddr], user: &User) -> Self {
        Self::start("haproxy", host, |haproxy, directory, address| {
            let bundle = directory.join("client.pem");
            let pem = format!("{}{}", user.identity.cert_pem, user.identity.key_pem);
            fs::write(&bundle, pem).expect("write the client's certificate and key");
            let ca = user.ca_path.display();
            let bundle = bundle.display();
            let mut config = format!(
                "global
                     maxconn 256
                 listen apiservers
                     mode tcp
                     bind {address}
                     balance roundrobin
                     retries 3
                     option redispatch 1
                     timeout connect 1s
                     timeout check 1s
                     timeout client 1h
                     timeout server 1h
                     option httpchk GET /readyz
                     default-server check check-ssl verify required ca-file {ca} crt {bundle}
                     default-server inter 1s fastinter 250ms fall 2 on-marked-down shutdown-sessions\n"
            );
            for (index, backend) in backends.iter().enumerate() {
                writeln!(config, "server server{index} {backend}").expect("write to a string");
            }
            fs::write(directory.join("haproxy.cfg"), config).expect("write haproxy.cfg");
            haproxy.arg("-db").arg("-f").arg(directory.join("haproxy.cfg"));
        })
    }

    fn start(
        program: &str,
        host: &Host,
        configure: impl FnOnce(&mut Command, &Path, SocketAddr),
    ) -> Self {
        let directory = TempDir::with_prefix("hawser-balancer-").expect("make a directory");
        let free = host.enter(|| TcpListener::bind("127.0.0.1:0")?.local_addr());
        let address = free.expect("find a free port");
        let mut command = host.command(program);
        configure(&mut command, directory.path(), address);
        let daemon = Daemon::spawn(program, command);
        // A test connection would advance the round robin past the first backend, so `ss` checks
        // for the listener.
        let listeners = || run(host.command("ss").args(["-Hltn", "src", &address.to_string()]));
        daemon.wait_until_ready(|| !listeners().is_empty());
        Self { address, daemon, _directory: directory }
    }
}

/// Finds nginx's stream module. Debian's packages keep it at a fixed path relative to the program,
/// wherever they were unpacked. Returns `None` for other builds, which link it in.
fn stream_module() -> Option<PathBuf> {
    let nginx = env::split_paths(&env::var_os("PATH")?)
        .find_map(|directory| directory.join("nginx").canonicalize().ok())?;
    nginx.parent()?.join("../lib/nginx/modules/ngx_stream_module.so").canonicalize().ok()
}
