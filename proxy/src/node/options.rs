//! What the user can tell hawser about a node, instead of having it detected.

use std::fmt;
use std::path::PathBuf;

use clap::ValueEnum;
use hawser_net::Target;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Distribution {
    Rke2,
    K3s,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum NodeRole {
    Agent,
    Server,
}

/// A field that is `None` is worked out from the node's files.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct NodeOptions {
    pub(crate) distribution: Option<Distribution>,
    pub(crate) role: Option<NodeRole>,
    pub(crate) data_dir: Option<PathBuf>,
    pub(crate) config: Option<PathBuf>,
    /// Servers in addition to the node's `server` setting. With k3s's `disable-apiserver-lb`, no
    /// file names a server, so these are the only ones.
    pub(crate) backends: Vec<Target>,
}

impl Distribution {
    /// Returns the name of one of this distribution's environment variables, such as `K3S_URL`.
    pub(super) fn variable(self, suffix: &str) -> String {
        format!("{}_{suffix}", self.to_string().to_uppercase())
    }
}

impl fmt::Display for Distribution {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Rke2 => "rke2",
            Self::K3s => "k3s",
        })
    }
}
