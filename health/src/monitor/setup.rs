//! The parts of a monitor that follow from its settings, and so are replaced with them.

use std::rc::Rc;

use tokio::sync::mpsc;

use super::credential_watch::CredentialWatch;
use super::input::{INPUTS_MAX, Input};
use super::membership::Membership;
use super::pairing::Pairing;
use super::probers::Probers;
use super::settings::Settings;
use super::tasks::Tasks;
use crate::credentials::CredentialError;
use crate::probe::ProbeKind;
use crate::transport::{Router, Transport};

/// Settings whose credentials have been read. It uses the network only once a monitor runs it.
pub struct Setup {
    pub(super) settings: Settings,
    pub(super) membership: Membership,
    pub(super) probers: Probers,
    pub(super) transport: Rc<Transport>,
    pub(super) credential_watch: Rc<CredentialWatch>,
    /// Each setup has its own queue, so that a replaced setup's reports are dropped with it.
    pub(super) inputs: mpsc::Receiver<Input>,
    tasks: Tasks,
}

impl Setup {
    /// Reads and checks the credentials. This blocks for as long as a file does not answer.
    pub fn new(settings: Settings) -> Result<Self, CredentialError> {
        let security = settings.probe.security(&settings.credentials);
        let (credential_watch, credentials) = CredentialWatch::new(&settings, security)?;
        let router = Rc::new(Router::new(settings.egress.clone(), settings.backends.clone()));
        let membership = Membership::new(&settings, Rc::clone(&router));
        let transport =
            Rc::new(Transport::new(router, security, settings.probe.shared_name(), credentials));
        let (sender, inputs) = mpsc::channel(INPUTS_MAX);
        let probers = Probers::new(&settings, Rc::clone(&transport), sender.clone());
        Ok(Self {
            settings,
            membership,
            probers,
            transport,
            credential_watch: Rc::new(credential_watch),
            inputs,
            tasks: Tasks::new(sender),
        })
    }

    pub(super) fn start_tasks(&mut self, pairing: &Pairing) {
        let Self { settings, membership, transport, credential_watch, tasks, .. } = self;
        for name in membership.names_to_resolve() {
            tasks.follow_name(name);
        }
        if !settings.credentials.is_empty() {
            tasks.follow_credentials(Rc::clone(credential_watch), Rc::clone(transport));
        }
        let Some(discovery) = &settings.discovery else { return };
        tasks.follow_state_files(settings, discovery, membership);
        if settings.is_paired_as(ProbeKind::Supervisor) {
            tasks.follow_paired_list(settings, discovery, pairing);
        } else {
            tasks.follow_server_list(settings, discovery, membership, Rc::clone(transport));
        }
    }
}
