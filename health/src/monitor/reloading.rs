//! Takes up new credentials when their files change, and keeps the old ones until the new are whole.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use tokio::time::sleep;
use tracing::{info, warn};

use super::{Input, Settings};
use crate::credentials::{Contents, Credentials, Security, TokenUse};
use crate::transport::Transport;
use crate::{CredentialError, CredentialFiles, ProbeKind};

/// Reading a few small files is cheaper than being right about symlinks, renames and mounts.
const READ_INTERVAL: Duration = Duration::from_secs(2);
/// A certificate is written before its key, so one bad reading is no news.
const BAD_READINGS_BEFORE_WARNING: u32 = 3;

pub(super) struct Reloader {
    service: String,
    files: CredentialFiles,
    token_use: TokenUse,
    tls: Security,
    in_force: RefCell<Contents>,
}

impl Reloader {
    pub(super) fn new(
        settings: &Settings,
        tls: bool,
    ) -> Result<(Self, Credentials), CredentialError> {
        let tls = if tls { Security::Tls } else { Security::Plaintext };
        let token_use =
            if settings.probe == ProbeKind::Supervisor { TokenUse::Join } else { TokenUse::Bearer };
        let load = |contents: Contents| {
            Ok::<_, CredentialError>((Credentials::parse(&contents, token_use, tls)?, contents))
        };
        let (credentials, contents) = match settings.credentials.read().and_then(load) {
            Err(error) if settings.credentials.generated => load(Contents::awaiting(&error))?,
            loaded => loaded?,
        };
        let (service, files) = (settings.service.clone(), settings.credentials.clone());
        Ok((Self { service, files, token_use, tls, in_force: RefCell::new(contents) }, credentials))
    }

    pub(super) fn is_waiting(&self) -> bool {
        self.in_force.borrow().awaited.is_some()
    }

    pub(super) fn awaited(&self) -> Option<String> {
        self.in_force.borrow().awaited.clone()
    }

    pub(super) async fn run(
        self: Rc<Self>,
        transport: Rc<Transport>,
        monitor: mpsc::Sender<Input>,
    ) {
        let service = &self.service;
        if let Some(reason) = &self.in_force.borrow().awaited {
            warn!(event = "credentials", service, reason, "{reason}; probing without it meanwhile");
        }
        let mut bad_readings: u32 = 0;
        loop {
            sleep(READ_INTERVAL).await;
            let files = self.files.clone();
            // A hung disk must not stop the probes.
            let Ok(reading) = spawn_blocking(move || files.read()).await else { return };
            match self.consider(reading) {
                Ok(None) => bad_readings = 0,
                Ok(Some(credentials)) => {
                    bad_readings = 0;
                    transport.credentials.replace(Rc::new(credentials));
                    info!(
                        event = "credentials_reloaded",
                        service,
                        reason = "their files changed",
                        "credentials reloaded"
                    );
                    let _ = monitor.send(Input::NewCredentials).await;
                }
                Err(reason) => {
                    bad_readings = bad_readings.saturating_add(1);
                    if bad_readings == BAD_READINGS_BEFORE_WARNING {
                        warn!(
                            event = "credentials",
                            service, reason, "keeping the old credentials: {reason}"
                        );
                    }
                }
            }
        }
    }

    fn consider(
        &self,
        reading: Result<Contents, CredentialError>,
    ) -> Result<Option<Credentials>, String> {
        let contents = reading.map_err(|error| error.to_string())?;
        if contents == *self.in_force.borrow() {
            return Ok(None);
        }
        if let Some(missing) = contents.awaited.as_ref().filter(|_| !self.is_waiting()) {
            return Err(missing.clone());
        }
        let credentials = Credentials::parse(&contents, self.token_use, self.tls)
            .map_err(|error| error.to_string())?;
        self.in_force.replace(contents);
        Ok(Some(credentials))
    }
}
