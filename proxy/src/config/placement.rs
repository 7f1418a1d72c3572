//! The settings that decide which backend gets a new connection.

use std::fmt;

use hawser_health::ProbeKind;
use hawser_net::Target;

use super::flags::{Balance, ServiceFlags};
use super::validation::{BACKENDS_MAX, ListTooLong, ValidationError};
use super::values::Weight;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Placement {
    pub(crate) balance: Balance,
    pub(crate) backups: Vec<Target>,
    pub(crate) weights: Vec<Weight>,
    /// With `--node`, an entry stands for its host on every port. So all of the node's services
    /// prefer the same servers.
    pub(crate) ignores_ports: bool,
}

impl Placement {
    /// `backends` are those of [`all_backends`].
    pub(super) fn for_service(
        flags: &ServiceFlags,
        backends: &[Target],
        probe: ProbeKind,
    ) -> Result<Self, ValidationError> {
        let default =
            if probe.is_kubernetes() { Balance::Affinity } else { Balance::LeastConnections };
        let placement = Self::from_flags(flags, default, false)?;
        if placement.balance == Balance::Nearest && probe == ProbeKind::None {
            return Err(ValidationError::NearestWithoutProbe);
        }
        ListTooLong::check(backends.len(), BACKENDS_MAX)
            .map_err(|error| ValidationError::ListTooLong("--backend with --backup", error))?;
        if !flags.discover && backends.iter().all(|backend| flags.backup.contains(backend)) {
            return Err(ValidationError::OnlyBackups);
        }
        for Weight { backend, .. } in &flags.weight {
            let may_be_resolved =
                |other: &Target| other.name().is_some() && other.port() == backend.port();
            let may_appear = backend.name().is_none()
                && (flags.discover || backends.iter().any(may_be_resolved));
            if !may_appear && !backends.contains(backend) {
                return Err(ValidationError::WeightWithoutBackend(backend.clone()));
            }
        }
        Ok(placement)
    }

    /// The node's files and the cluster say which servers there are, so these settings add none. A
    /// backup that did would outlive a move of the node to another cluster.
    pub(super) fn for_node(flags: &ServiceFlags) -> Result<Self, ValidationError> {
        let backups = flags.backup.iter().map(|backup| ("--backup", backup));
        let weighted = flags.weight.iter().map(|weight| ("--weight", &weight.backend));
        for (flag, target) in backups.chain(weighted) {
            let is_resolved = |name| flags.backend.iter().any(|backend| backend.has_host(name));
            if target.name().is_some_and(|name| !is_resolved(name)) {
                return Err(ValidationError::UnknownNameWithNode(flag, target.clone()));
            }
        }
        Self::from_flags(flags, Balance::Affinity, true)
    }

    /// Returns what `--backend` must be for the service to have these backends.
    pub(crate) fn without_added_backups<'a>(&self, mut backends: &'a [Target]) -> &'a [Target] {
        while let [others @ .., last] = backends
            && !others.is_empty()
            && !self.ignores_ports
            && self.backups.contains(last)
        {
            backends = others;
        }
        backends
    }

    fn from_flags(
        flags: &ServiceFlags,
        default: Balance,
        ignores_ports: bool,
    ) -> Result<Self, ValidationError> {
        for (flag, length) in [("--backup", flags.backup.len()), ("--weight", flags.weight.len())] {
            ListTooLong::check(length, BACKENDS_MAX)
                .map_err(|error| ValidationError::ListTooLong(flag, error))?;
        }
        for (index, Weight { backend, weight }) in flags.weight.iter().enumerate() {
            let is_same = |other: &Target| {
                other == backend || (ignores_ports && has_same_host(other, backend))
            };
            let earlier = &flags.weight[..index];
            if earlier.iter().any(|other| other.weight != *weight && is_same(&other.backend)) {
                return Err(ValidationError::TwoWeights(backend.clone()));
            }
        }
        Ok(Self {
            balance: flags.balance.unwrap_or(default),
            backups: flags.backup.clone(),
            weights: flags.weight.clone(),
            ignores_ports,
        })
    }
}

/// Returns the servers of `--backend`, followed by those that only `--backup` names.
pub(super) fn all_backends(flags: &ServiceFlags) -> Vec<Target> {
    let mut backends = flags.backend.clone();
    // The longer list is refused later, and need not be searched in full.
    for backup in flags.backup.iter().take(BACKENDS_MAX) {
        if !backends.contains(backup) {
            backends.push(backup.clone());
        }
    }
    backends
}

fn has_same_host(a: &Target, b: &Target) -> bool {
    match (a, b) {
        (Target::Address(a), Target::Address(b)) => a.ip() == b.ip(),
        _ => a.name() == b.name(),
    }
}

impl fmt::Display for Balance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let value = clap::ValueEnum::to_possible_value(self);
        f.write_str(value.as_ref().map_or("", |value| value.get_name()))
    }
}
