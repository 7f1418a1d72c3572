//! Which distribution this node runs, and as what.
//!
//! A joining server's `config.yaml` looks like an agent's, and state files outlive a change of
//! role, so neither has a say.

use super::units::Unit;
use super::{Distribution, NodeOptions, NodeRole};

/// With the unit whose arguments and environment apply. The error says why it is not clear.
pub(super) fn choose<'a>(
    options: &NodeOptions,
    units: &'a [Unit],
    installed: &[Distribution],
) -> Result<(Distribution, NodeRole, Option<&'a Unit>), String> {
    let fits = |unit: &&Unit| {
        options.distribution.is_none_or(|wanted| wanted == unit.distribution)
            && options.role.zip(unit.role).is_none_or(|(wanted, role)| wanted == role)
    };
    let mut candidates: Vec<_> = units.iter().filter(fits).collect();
    let is_active = |unit: &&Unit| unit.enabled || unit.running;
    if options.role.is_none() || candidates.iter().any(is_active) {
        candidates.retain(is_active);
    }
    let unit = match candidates[..] {
        [] => None,
        [unit] => Some(unit),
        [one, other, ..] => {
            let (one, other) = (&one.name, &other.name);
            return Err(format!(
                "no port is taken, because either {one} or {other} may be this node's service; have just one enabled or running, or give --node rke2|k3s and --role"
            ));
        }
    };

    // The flags may have been written for the node's earlier role.
    let is_other_server =
        |other: &&Unit| other.running && other.role == Some(NodeRole::Server) && !fits(other);
    if let Some(Unit { name, .. }) = units.iter().find(is_other_server) {
        return Err(format!(
            "no port is taken, because the server {name} is running, against what --node and --role say; correct or remove them"
        ));
    }

    let role = options.role.or(unit.and_then(|unit| unit.role)).ok_or_else(|| {
        let cause = match unit {
            Some(unit) => format!("the service {} does not show its subcommand", unit.name),
            None => "no RKE2 or k3s service is enabled or running".to_owned(),
        };
        format!("no port is taken while the node's role is unknown: {cause}; hawser keeps looking, or give --role")
    })?;
    let only_installed = if let [only] = installed { Some(*only) } else { None };
    let distribution =
        options.distribution.or(unit.map(|unit| unit.distribution)).or(only_installed).ok_or(
            "no port is taken while it is unknown whether this is RKE2 or k3s; hawser keeps looking, or give --node rke2 or --node k3s",
        )?;
    Ok((distribution, role, unit))
}
