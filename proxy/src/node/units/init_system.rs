//! What hawser reads from an init system's files, whether it is systemd or OpenRC.

use std::collections::BTreeSet;
use std::path::PathBuf;

use crate::node::environment::Environment;
use crate::node::error::NodeError;
use crate::node::files::Root;
use crate::node::origin::{Origin, SourcedText};

pub(super) trait InitSystem {
    fn active_units(&self, root: &Root) -> Result<ActiveUnits, NodeError>;

    /// Returns `None` if the unit is not installed.
    fn definition(&self, root: &Root, name: &str) -> Result<Option<UnitDefinition>, NodeError>;
}

/// The names of units, without a suffix such as `.service`.
#[derive(Default)]
pub(super) struct ActiveUnits {
    pub(super) enabled: BTreeSet<String>,
    pub(super) running: BTreeSet<String>,
}

/// What a unit file or init script runs.
#[derive(Default)]
pub(super) struct UnitDefinition {
    pub(super) command: Vec<SourcedText>,
    pub(super) environment: Environment,
    pub(super) working_directory: Option<PathBuf>,
    /// The first line with a specifier that hawser cannot replace.
    pub(super) unknown_specifier: Option<Origin>,
}
