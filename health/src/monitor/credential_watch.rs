//! Loads new credentials when their files change, and keeps the old ones until the new are valid.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use tokio::time::sleep;
use tracing::{info, warn};

use super::input::Input;
use super::settings::Settings;
use crate::credentials::{
    Contents, CredentialError, CredentialFiles, Credentials, Security, TokenUse,
};
use crate::probe::ProbeKind;
use crate::transport::Transport;

/// The files are polled. They are few and small, and inotify is hard to get right across symlinks,
/// renames and mounts.
const READ_INTERVAL: Duration = Duration::from_secs(2);
/// A certificate is written before its key, so a single bad reading is normal.
const BAD_READINGS_BEFORE_WARNING: u32 = 3;

pub(super) struct CredentialWatch {
    service: String,
    files: CredentialFiles,
    token_use: TokenUse,
    security: Security,
    /// The reading that the current credentials were parsed from.
    current: RefCell<Contents>,
}

#[derive(Debug, thiserror::Error)]
enum ReloadError {
    #[error(transparent)]
    Invalid(#[from] CredentialError),
    /// A file has gone since the last good reading. This holds the message that names it.
    #[error("{0}")]
    Missing(String),
}

impl CredentialWatch {
    /// Reads the first credentials, on the calling thread. Generated files that are unusable are
    /// no error: the service starts without them.
    pub(super) fn new(
        settings: &Settings,
        security: Security,
    ) -> Result<(Self, Credentials), CredentialError> {
        let files = settings.credentials.clone();
        let token_use =
            if settings.probe == ProbeKind::Supervisor { TokenUse::Join } else { TokenUse::Bearer };
        let parse = |contents: Contents| {
            let credentials = Credentials::parse(&contents, token_use, security)?;
            Ok((contents, credentials))
        };
        let (contents, credentials) = match files.read().and_then(parse) {
            Ok(loaded) => loaded,
            Err(error) if files.generated => parse(Contents::awaiting(&error))?,
            Err(error) => return Err(error),
        };
        let service = settings.service.clone();
        let watch = Self { service, files, token_use, security, current: RefCell::new(contents) };
        Ok((watch, credentials))
    }

    /// Whether the current credentials lack a file that is expected to appear.
    pub(super) fn is_waiting(&self) -> bool {
        self.current.borrow().awaited.is_some()
    }

    pub(super) fn awaited(&self) -> Option<String> {
        self.current.borrow().awaited.clone()
    }

    pub(super) async fn run(self: Rc<Self>, transport: Rc<Transport>, inputs: mpsc::Sender<Input>) {
        let service = &self.service;
        if let Some(reason) = self.awaited() {
            warn!(event = "credentials", service, reason, "{reason}; probing without it meanwhile");
        }
        let mut bad_readings: u32 = 0;
        loop {
            sleep(READ_INTERVAL).await;
            let files = self.files.clone();
            // The read is on another thread, because a hung disk must not stop the probes.
            let Ok(reading) = spawn_blocking(move || files.read()).await else { return };
            match self.update(reading) {
                Ok(None) => bad_readings = 0,
                Ok(Some(credentials)) => {
                    bad_readings = 0;
                    transport.set_credentials(credentials);
                    info!(
                        event = "credentials_reloaded",
                        service,
                        reason = "their files changed",
                        "credentials reloaded"
                    );
                    let _ = inputs.send(Input::NewCredentials).await;
                }
                Err(error) => {
                    bad_readings = bad_readings.saturating_add(1);
                    if bad_readings == BAD_READINGS_BEFORE_WARNING {
                        let reason = error.to_string();
                        warn!(
                            event = "credentials",
                            service, reason, "keeping the old credentials: {reason}"
                        );
                    }
                }
            }
        }
    }

    /// Returns the new credentials, or `None` if the files have not changed.
    fn update(
        &self,
        reading: Result<Contents, CredentialError>,
    ) -> Result<Option<Credentials>, ReloadError> {
        let contents = reading?;
        if contents == *self.current.borrow() {
            return Ok(None);
        }
        if let Some(missing) = &contents.awaited
            && !self.is_waiting()
        {
            return Err(ReloadError::Missing(missing.clone()));
        }
        let credentials = Credentials::parse(&contents, self.token_use, self.security)?;
        self.current.replace(contents);
        Ok(Some(credentials))
    }
}
