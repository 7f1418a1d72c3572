//! Finding, building and configuring the programs that hawser is compared with.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, ensure};

use super::contender::Peer;
use super::proxy::{Checks, HEALTH_PATH, Site};
use super::report::Report;

const GO_RELAY: &str = include_str!("../../go-relay/main.go");
/// Room for the largest workload.
const CONNECTIONS_MAX: u64 = 9200;

pub(super) fn on_path(program: &str) -> anyhow::Result<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let mut places = env::split_paths(&path).map(|directory| directory.join(program));
    places.find(|place| place.is_file()).with_context(|| format!("{program} is not on PATH"))
}

pub(super) fn find_haproxy(report: &mut Report) -> anyhow::Result<PathBuf> {
    let haproxy = on_path("haproxy")?;
    report.programs.insert("haproxy".to_owned(), version(&haproxy, "-v")?);
    Ok(haproxy)
}

pub(super) fn find_nginx(report: &mut Report) -> anyhow::Result<PathBuf> {
    let nginx = on_path("nginx")?;
    let build = output(Command::new(&nginx).arg("-V"))?;
    let is_linked_in = build.split_whitespace().any(|flag| flag == "--with-stream");
    ensure!(is_linked_in || stream_module(&nginx).is_some(), "nginx lacks its stream module");
    report.programs.insert("nginx".to_owned(), version(&nginx, "-v")?);
    Ok(nginx)
}

pub(super) fn build_go_relay(directory: &Path, report: &mut Report) -> anyhow::Result<PathBuf> {
    let go = on_path("go").or_else(|_| go_from_conda_forge())?;
    fs::write(directory.join("main.go"), GO_RELAY)?;
    let mut build = Command::new(&go);
    build.current_dir(directory).envs([("CGO_ENABLED", "0"), ("GOTOOLCHAIN", "local")]);
    output(build.args(["build", "-o", "go-relay", "main.go"]))?;
    report.programs.insert("go".to_owned(), version(&go, "version")?);
    Ok(directory.join("go-relay"))
}

/// Installs it once, beside the programs that `tests/run` installs.
fn go_from_conda_forge() -> anyhow::Result<PathBuf> {
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let cache = cache.or_else(|| Some(env::home_dir()?.join(".cache")));
    let prefix = cache.context("go is not on PATH")?.join("hawser/go");
    let go = prefix.join("bin/go");
    if !go.exists() {
        let mut micromamba = Command::new(on_path("micromamba").context("go is not on PATH")?);
        eprintln!("installing Go in {}", prefix.display());
        micromamba.args(["create", "--quiet", "--yes", "--prefix"]).arg(&prefix);
        output(micromamba.args(["--override-channels", "--channel", "conda-forge", "go-nocgo"]))?;
    }
    Ok(go)
}

/// `directory` gets the admin socket, and the identity for checks.
pub(super) fn haproxy_config(
    peer: Peer,
    listen: SocketAddr,
    site: &Site,
    directory: &Path,
    descriptor_limit: u64,
) -> anyhow::Result<String> {
    let (tuning, splicing) = match peer {
        Peer::HaproxySplice => {
            ("tune.pipesize 1048576", "option splice-request\noption splice-response")
        }
        Peer::HaproxyLarge => ("tune.bufsize 262144", ""),
        _ => ("", ""),
    };
    let (path, tls) = match site.checks {
        Checks::Http => (HEALTH_PATH, String::new()),
        Checks::Apiserver { user, ca } => {
            let bundle = directory.join("client.pem");
            fs::write(&bundle, format!("{}{}", user.identity.cert_pem, user.identity.key_pem))?;
            let (ca, bundle) = (ca.display(), bundle.display());
            ("/readyz", format!("check-ssl verify required ca-file {ca} crt {bundle}"))
        }
    };
    // It reserves room for each connection that it may get, and refuses to start without descriptors.
    let connections = CONNECTIONS_MAX.min(descriptor_limit.saturating_sub(1000) / 2);
    let admin = directory.join("admin").display().to_string();
    let servers = site.backends.iter().enumerate();
    let servers = servers.map(|(index, backend)| format!("server server{index} {backend}"));
    let servers = servers.collect::<Vec<_>>().join("\n");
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

/// Open-source nginx has only passive checks, which are on by default.
pub(super) fn nginx_config(peer: Peer, nginx: &Path, listen: SocketAddr, site: &Site) -> String {
    let load = stream_module(nginx).map(|path| format!("load_module {};", path.display()));
    let load = load.unwrap_or_default();
    let buffer = if peer == Peer::NginxLarge { "256k" } else { "16k" };
    let servers = site.backends.iter().map(|backend| format!("server {backend};"));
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

/// Debian's packages keep it beside the program, wherever they were unpacked.
fn stream_module(nginx: &Path) -> Option<PathBuf> {
    let nginx = nginx.canonicalize().ok()?;
    nginx.parent()?.join("../lib/nginx/modules/ngx_stream_module.so").canonicalize().ok()
}

fn version(program: &Path, flag: &str) -> anyhow::Result<String> {
    let text = output(Command::new(program).arg(flag))?;
    let line = text.lines().next().unwrap_or_default();
    Ok(line.split(" - ").next().unwrap_or(line).to_owned())
}

/// Standard output, then standard error.
fn output(command: &mut Command) -> anyhow::Result<String> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    ensure!(output.status.success(), "{command:?} failed: {}", text.trim());
    Ok(text)
}
