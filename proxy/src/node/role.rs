//! Determines which distribution this node runs, and whether as an agent or a server.
//!
//! The role comes from the flags and the init system's units. `config.yaml` is not used, because a
//! joining server's looks like an agent's. Nor are state files, which outlive a change of role.

use super::note::RoleError;
use super::options::{Distribution, NodeOptions, NodeRole};
use super::units::Unit;

pub(super) struct DetectedRole<'a> {
    pub(super) distribution: Distribution,
    pub(super) role: NodeRole,
    /// The unit whose arguments and environment apply, if it is installed yet.
    pub(super) unit: Option<&'a Unit>,
}

pub(super) fn detect<'a>(
    options: &NodeOptions,
    units: &'a [Unit],
    installed: &[Distribution],
) -> Result<DetectedRole<'a>, RoleError> {
    let unit = select_unit(options, units)?;

    // The flags may have been written for the node's earlier role.
    for other in units {
        if other.running && other.role == Some(NodeRole::Server) && !agrees(options, other) {
            return Err(RoleError::OtherServerRunning(other.name.clone()));
        }
    }

    let role = match (options.role, unit) {
        (Some(role), _) => role,
        (None, Some(unit)) => unit.role.ok_or_else(|| match &unit.launch {
            Ok(_) => RoleError::SubcommandHidden(unit.name.clone()),
            Err(error) => RoleError::UnitUnusable(error.clone()),
        })?,
        (None, None) => return Err(RoleError::NoActiveUnit),
    };
    let distribution = match (options.distribution, unit, installed) {
        (Some(distribution), _, _) => distribution,
        (None, Some(unit), _) => unit.distribution,
        (None, None, [only]) => *only,
        (None, None, _) => return Err(RoleError::UnknownDistribution),
    };
    Ok(DetectedRole { distribution, role, unit })
}

/// A unit that is neither enabled nor running counts only if `--role` is given and no active unit
/// agrees with it.
fn select_unit<'a>(
    options: &NodeOptions,
    units: &'a [Unit],
) -> Result<Option<&'a Unit>, RoleError> {
    let mut candidates: Vec<_> = units.iter().filter(|unit| agrees(options, unit)).collect();
    // Without `--role`, a unit that may be unrelated is selected only so that the error names it.
    if options.role.is_some() {
        candidates.retain(|unit| !unit.may_be_unrelated);
    }
    if options.role.is_none() || candidates.iter().any(|unit| unit.is_active()) {
        candidates.retain(|unit| unit.is_active());
    }
    if candidates.iter().any(|unit| !unit.may_be_unrelated) {
        candidates.retain(|unit| !unit.may_be_unrelated);
    }
    match candidates[..] {
        [] => Ok(None),
        [unit] => Ok(Some(unit)),
        [first, second, ..] => {
            Err(RoleError::SeveralUnits(first.name.clone(), second.name.clone()))
        }
    }
}

/// Returns false if the unit contradicts `--node` or `--role`.
fn agrees(options: &NodeOptions, unit: &Unit) -> bool {
    if options.distribution.is_some_and(|wanted| wanted != unit.distribution) {
        return false;
    }
    match (options.role, unit.role) {
        (Some(wanted), Some(role)) => wanted == role,
        _ => true,
    }
}
