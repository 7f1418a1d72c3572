//! From what the user said to a complete and consistent configuration.

mod flags;
mod values;

use std::num::NonZero;
use std::time::Duration;

use hawser_health::{CredentialFiles, ProbeKind, Settings, Target, reaches};

use self::flags::{Balance, ProcessFlags, WhenNoneReady};
pub(crate) use self::flags::{Probe, RunFlags, ServiceFlags};
pub(crate) use self::values::Listen;
use crate::dataplane::{DriverChoice, Sizes};
use crate::failure::Failure;
use crate::log::LogFormat;

const FAILOVER_AFTER: Duration = Duration::from_secs(1);
const BACKENDS_MAX: usize = 256;

#[derive(Debug)]
pub(crate) struct Config {
    pub(crate) services: Vec<ServiceConfig>,
    pub(crate) workers: usize,
    pub(crate) driver: DriverChoice,
    pub(crate) sizes: Sizes,
    pub(crate) log_format: LogFormat,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ServiceConfig {
    pub(crate) listen: Vec<Listen>,
    /// Least connections rather than affinity.
    pub(crate) spread: bool,
    pub(crate) health: Settings,
}

impl Config {
    pub(crate) fn from_flags(flags: RunFlags) -> Result<Self, Failure> {
        let ProcessFlags { workers, io, log_format, test_ring_entries, test_buffers, test_pipes } =
            flags.process;
        let usual = Sizes::default();
        Ok(Self {
            services: vec![
                ServiceConfig::from_flags("default", flags.service).map_err(Failure::Usage)?,
            ],
            workers: workers
                .unwrap_or_else(|| std::thread::available_parallelism().map_or(1, NonZero::get)),
            driver: io.unwrap_or_default(),
            sizes: Sizes {
                ring_entries: test_ring_entries.map_or(usual.ring_entries, u32::from),
                buffers: test_buffers.unwrap_or(usual.buffers),
                pipes: test_pipes.map_or(usual.pipes, usize::from),
            },
            log_format: log_format.unwrap_or_default(),
        })
    }
}

impl ServiceConfig {
    fn from_flags(name: &str, flags: ServiceFlags) -> Result<Self, String> {
        check_addresses(&flags.listen, &flags.backend)?;
        let ServiceFlags { kubeconfig, ca, cert, key, token_file: token, .. } = flags;
        let credentials = CredentialFiles { kubeconfig, ca, cert, key, token };
        let usual_probe =
            if credentials.is_empty() { ProbeKind::Tcp } else { ProbeKind::Apiserver };
        let probe = flags.probe.map_or(usual_probe, ProbeKind::from);
        check_credentials(&credentials, probe)?;
        let refuse_unready = flags.when_none_ready == Some(WhenNoneReady::Refuse);
        if refuse_unready && probe == ProbeKind::None {
            return Err("--when-none-ready refuse needs to know what is ready; choose a --probe other than none".to_owned());
        }
        if flags.probe_path.is_some()
            && matches!(probe, ProbeKind::None | ProbeKind::Tcp | ProbeKind::Etcd)
        {
            return Err("--probe-path needs a probe that asks for a path; add --probe http, https or websocket".to_owned());
        }
        Ok(Self {
            listen: flags.listen,
            spread: flags
                .balance
                .map_or(!probe.is_kubernetes(), |balance| balance == Balance::LeastConnections),
            health: Settings {
                service: name.to_owned(),
                node_name: rustix::system::uname().nodename().to_string_lossy().into_owned(),
                backends: flags.backend,
                probe,
                probe_path: flags.probe_path,
                credentials,
                egress: None,
                failover_after: flags.failover_after.unwrap_or(FAILOVER_AFTER),
                refuse_unready,
            },
        })
    }
}

fn check_addresses(listen: &[Listen], backends: &[Target]) -> Result<(), String> {
    if listen.is_empty() {
        return Err("there is nothing to listen on; add --listen, such as --listen 127.0.0.1:6443"
            .to_owned());
    }
    if backends.is_empty() {
        return Err("there is no server to relay to; add --backend HOST:PORT for each".to_owned());
    }
    if backends.len() > BACKENDS_MAX {
        return Err(format!(
            "--backend is given {} times; a service takes at most {BACKENDS_MAX}",
            backends.len()
        ));
    }
    let listeners: Vec<_> = listen.iter().flat_map(|listen| listen.addresses()).collect();
    for (at, &listener) in listeners.iter().enumerate() {
        if listener.port() != 0 && listeners[..at].contains(&listener) {
            return Err(format!("--listen {listener} is given twice; remove one"));
        }
        let is_loop = |backend: &&Target| match backend {
            Target::Address(address) => reaches(*address, listener),
            Target::Name(name, port) => {
                name == "localhost"
                    && *port == listener.port()
                    && Listen::Localhost(*port)
                        .addresses()
                        .iter()
                        .any(|&address| reaches(address, listener))
            }
        };
        if let Some(backend) = backends.iter().find(is_loop) {
            return Err(format!(
                "--backend {backend} is hawser's own listener; give the address of a real server"
            ));
        }
    }
    Ok(())
}

fn check_credentials(files: &CredentialFiles, probe: ProbeKind) -> Result<(), String> {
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
