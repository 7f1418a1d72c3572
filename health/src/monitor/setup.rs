//! The parts of a monitor that follow from its settings, and so are replaced with them.

use std::rc::Rc;
use std::time::Duration;

use hawser_net::dial::DialOptions;
use tokio::sync::mpsc;

use super::input::{INPUTS_MAX, Input};
use super::membership::Membership;
use super::pairing::Pairing;
use super::probers::Probers;
use super::settings::Settings;
use super::tasks::Tasks;
use crate::credentials::{Accepted, CredentialError, FileCondition, LoadedCredentials, Security};
use crate::discovery::{Cluster, builtin_lb_file};
use crate::judge::ProbeSettings;
use crate::probe::ProbeKind;
use crate::probe_interval::ProbeInterval;
use crate::transport::{Router, Transport};

/// Settings with the credentials that they name. Unlike a [`Setup`], it can be made on one thread
/// and used on another.
pub struct LoadedSettings {
    settings: Settings,
    credentials: LoadedCredentials,
    is_etcd_only: bool,
    dial: DialOptions,
    probe_interval: ProbeInterval,
}

impl LoadedSettings {
    /// Reads and checks the credentials. This blocks for as long as a file does not answer.
    pub fn read(settings: Settings) -> Result<Self, CredentialError> {
        let credentials = settings.credential_source().load()?;
        Ok(Self {
            settings,
            credentials,
            is_etcd_only: false,
            dial: DialOptions::default(),
            probe_interval: ProbeInterval::DEFAULT,
        })
    }

    /// Sets the interval of the heartbeat of a backend in use, with which every other periodic
    /// probe, keepalive and poll scales. The default is 1 s, and the limits are 100 ms and a minute.
    #[must_use]
    pub fn with_probe_interval(self, interval: Duration) -> Self {
        Self { probe_interval: ProbeInterval::new(interval), ..self }
    }

    /// Says whether this node is an etcd-only server. The built-in balancer of such a node names an
    /// apiserver in its state file, whatever the node's `server` is. On any other node, a file that
    /// names another server was written before `server` was edited, and is not used.
    #[must_use]
    pub fn on_etcd_only_server(self, is_etcd_only: bool) -> Self {
        Self { is_etcd_only, ..self }
    }

    /// Has probes and discovery open their connections with these options.
    #[must_use]
    pub fn with_dial_options(self, dial: DialOptions) -> Self {
        Self { dial, ..self }
    }
}

/// Settings whose credentials have been read. It uses the network only once a monitor runs it.
pub struct Setup {
    pub(super) settings: Settings,
    pub(super) cluster: Cluster,
    pub(super) membership: Membership,
    pub(super) probers: Probers,
    pub(super) transport: Rc<Transport>,
    /// The reading of the credentials in use, and the condition that their files are in now.
    pub(super) credential_files: Accepted,
    /// Each setup has its own queue, so that a replaced setup's reports are dropped with it.
    pub(super) inputs: mpsc::Receiver<Input>,
    is_etcd_only: bool,
    dial: DialOptions,
    tasks: Tasks,
}

impl Setup {
    /// Reads and checks the credentials. This blocks for as long as a file does not answer.
    pub fn new(settings: Settings) -> Result<Self, CredentialError> {
        LoadedSettings::read(settings).map(Self::from_loaded)
    }

    /// Makes a setup without reading any file.
    pub fn from_loaded(loaded: LoadedSettings) -> Self {
        let LoadedSettings { settings, credentials, is_etcd_only, dial, probe_interval } = loaded;
        let LoadedCredentials { credentials, accepted } = credentials;
        let security = settings.probe.security(&settings.credentials);
        let router = Router::new(settings.egress.clone(), settings.backends.clone());
        let router = Rc::new(router.with_dial_options(dial.clone()));
        let membership = Membership::new(&settings, Rc::clone(&router));
        let transport = Transport::new(router, security, settings.probe.shared_name(), credentials);
        let transport = Rc::new(transport.with_probe_interval(probe_interval));
        let (sender, inputs) = mpsc::channel(INPUTS_MAX);
        let probers = Probers::new(&settings, Rc::clone(&transport), sender.clone());
        Self {
            cluster: Cluster::new(accepted.ca.clone(), &settings.backends),
            settings,
            membership,
            probers,
            transport,
            credential_files: accepted,
            inputs,
            is_etcd_only,
            dial,
            tasks: Tasks::new(sender),
        }
    }

    /// Returns a new setup with the same settings.
    pub(super) fn with_credentials(&self, credentials: LoadedCredentials) -> Self {
        let settings = self.settings.clone();
        Self::from_loaded(LoadedSettings {
            settings,
            credentials,
            is_etcd_only: self.is_etcd_only,
            dial: self.dial.clone(),
            probe_interval: self.transport.probe_interval(),
        })
    }

    pub(super) fn probe_settings(&self) -> ProbeSettings {
        ProbeSettings {
            interval: self.transport.probe_interval(),
            is_supervisor: self.settings.probe == ProbeKind::Supervisor,
            is_paired_supervisor: self.settings.is_paired_as(ProbeKind::Supervisor),
        }
    }

    /// A probe in plain text uses no credentials, so their files do not matter to it.
    pub(super) fn file_condition(&self) -> &FileCondition {
        match self.settings.probe.security(&self.settings.credentials) {
            Security::Tls => &self.credential_files.condition,
            Security::Plaintext => &FileCondition::Usable,
        }
    }

    pub(super) fn start_tasks(&mut self, pairing: &Pairing) {
        let Self { settings, cluster, membership, transport, tasks, .. } = self;
        for name in membership.names_to_resolve() {
            let known = membership.resolved().get(&name).cloned().unwrap_or_default();
            tasks.follow_name(name, known);
        }
        if !settings.credentials.is_empty() {
            tasks.follow_credentials(settings, self.credential_files.clone());
        }
        let Some(discovery) = &settings.discovery else { return };
        if let Some(path) = discovery.state_file.clone() {
            tasks.follow_state_file(settings, path, cluster.clone(), membership);
        }
        if let Some(path) = discovery.upstream_file.clone() {
            let configured = settings.backends.clone();
            let node = builtin_lb_file::Node { configured, is_etcd_only: self.is_etcd_only };
            tasks.follow_builtin_lb_file(path, node);
        }
        if settings.is_paired_as(ProbeKind::Supervisor) {
            tasks.follow_paired_list(settings, discovery, cluster, pairing);
        } else {
            tasks.follow_server_list(settings, discovery, membership, Rc::clone(transport));
        }
    }
}

const _: () = {
    const fn assert_send<T: Send>() {}
    assert_send::<LoadedSettings>();
};
