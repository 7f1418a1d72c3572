//! The names by which the commands show a node's services.

use std::collections::BTreeMap;
use std::path::Path;

use crate::admin::client;
use crate::admin::protocol::{Request, Status};

/// The keys are the services' own names.
pub(super) struct ShortNames(BTreeMap<String, String>);

impl ShortNames {
    /// The long names serve as well, so an error is not reported.
    pub(super) fn ask(socket: &Path) -> Self {
        let status = client::ask::<Status>(socket, &Request::Status);
        let services = status.map(|status| status.services).unwrap_or_default().into_iter();
        Self(services.filter_map(|service| Some((service.name, service.short_name?))).collect())
    }

    pub(super) fn shorten(&self, service: &mut Option<String>) {
        if let Some(short_name) = service.as_ref().and_then(|name| self.0.get(name)) {
            *service = Some(short_name.clone());
        }
    }
}
