//! Mistakes that lie between settings. Each error is the cause and the remedy.

use hawser_health::{CredentialFiles, ProbeKind, Target};

use super::flags::{ServiceFlags, WhenNoneReady};
use super::{Listen, ServiceConfig};

const BACKENDS_MAX: usize = 256;
const LISTENS_MAX: usize = 32;

/// The length of the list that `key` has.
pub(super) fn length(key: &str, length: usize) -> Result<(), String> {
    let limit = match key {
        "backend" => BACKENDS_MAX,
        "listen" => LISTENS_MAX,
        _ => usize::MAX,
    };
    if length > limit {
        return Err(format!(
            "{key} has {length} entries, and the limit for a service is {limit}; give fewer"
        ));
    }
    Ok(())
}

pub(super) fn service(
    flags: &ServiceFlags,
    credentials: &CredentialFiles,
    probe: ProbeKind,
) -> Result<(), String> {
    if flags.listen.is_empty() {
        return Err("there is nothing to listen on; add --listen, such as --listen 127.0.0.1:6443"
            .to_owned());
    }
    if flags.backend.is_empty() {
        return Err("there is no server to relay to; add --backend HOST:PORT for each".to_owned());
    }
    lengths(flags)?;
    addresses(&flags.listen, &flags.backend)?;
    self::credentials(credentials, probe)?;
    let has_any_port = flags
        .listen
        .iter()
        .flat_map(|listen| listen.addresses())
        .any(|address| address.port() == 0);
    Err(if flags.when_none_ready == Some(WhenNoneReady::Refuse) && probe == ProbeKind::None {
        "--when-none-ready refuse needs to know what is ready; choose a --probe other than none"
    } else if flags.probe_path.is_some() && matches!(probe, ProbeKind::None | ProbeKind::Tcp | ProbeKind::Etcd) {
        "--probe-path needs a probe that asks for a path; add --probe http, https or websocket"
    } else if flags.discover && !probe.is_kubernetes() {
        "--discover needs servers that list each other; add --kubeconfig, or use --probe supervisor or etcd"
    } else if flags.share_port && has_any_port {
        "--share-port needs the port that is to be shared; give --listen a port other than 0"
    } else {
        return Ok(());
    }
    .to_owned())
}

pub(super) fn together(services: &[ServiceConfig]) -> Result<(), String> {
    let listen: Vec<_> =
        services.iter().flat_map(|service| service.listen.iter().copied()).collect();
    let backends: Vec<_> =
        services.iter().flat_map(|service| service.health.backends.iter().cloned()).collect();
    addresses(&listen, &backends)
}

/// With `--node`, these come from the node's files.
pub(super) fn node(flags: &ServiceFlags) -> Result<(), String> {
    let given = [
        ("--listen", !flags.listen.is_empty()),
        ("--kubeconfig", flags.kubeconfig.is_some()),
        ("--ca", flags.ca.is_some()),
        ("--cert", flags.cert.is_some()),
        ("--key", flags.key.is_some()),
        ("--token-file", flags.token_file.is_some()),
        ("--probe", flags.probe.is_some()),
        ("--probe-path", flags.probe_path.is_some()),
        // Before it has its certificates, a node can see nothing as ready.
        ("--when-none-ready", flags.when_none_ready == Some(WhenNoneReady::Refuse)),
    ];
    match given.iter().find(|(_, is_given)| *is_given) {
        Some((flag, _)) => Err(format!("--node works out {flag} by itself; give only one of them")),
        None => lengths(flags),
    }
}

fn lengths(flags: &ServiceFlags) -> Result<(), String> {
    length("listen", flags.listen.len())
        .and_then(|()| length("backend", flags.backend.len()))
        .map_err(|problem| format!("--{problem}"))
}

fn addresses(listen: &[Listen], backends: &[Target]) -> Result<(), String> {
    let listeners: Vec<_> = listen.iter().flat_map(|listen| listen.addresses()).collect();
    for (at, &listener) in listeners.iter().enumerate() {
        if listener.port() != 0 && listeners[..at].contains(&listener) {
            return Err(format!("--listen {listener} is given twice; remove one"));
        }
        if let Some(backend) = backends.iter().find(|backend| backend.reaches(listener)) {
            return Err(format!(
                "--backend {backend} is hawser's own listener; give the address of a real server"
            ));
        }
    }
    Ok(())
}

fn credentials(files: &CredentialFiles, probe: ProbeKind) -> Result<(), String> {
    let own = [("--ca", &files.ca), ("--cert", &files.cert), ("--key", &files.key)];
    if let Some((flag, _)) =
        own.iter().find(|(_, file)| file.is_some() && files.kubeconfig.is_some())
    {
        return Err(format!(
            "--kubeconfig and {flag} both say how to probe; give only one of them"
        ));
    }
    match (&files.cert, &files.key) {
        (Some(_), None) => Err("--cert needs its key; add --key".to_owned()),
        (None, Some(_)) => Err("--key needs its certificate; add --cert".to_owned()),
        _ if probe == ProbeKind::Http && !files.is_empty() => {
            Err("--probe http has no TLS to use credentials with; use --probe https".to_owned())
        }
        _ if matches!(probe, ProbeKind::Apiserver | ProbeKind::Supervisor) && files.is_empty() => {
            Err("this --probe needs credentials; add --kubeconfig, or --ca with --cert and --key or --token-file".to_owned())
        }
        _ => Ok(()),
    }
}
