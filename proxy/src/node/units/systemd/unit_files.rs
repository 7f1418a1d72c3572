//! Finds the files that define a service.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::name::UnitName;
use crate::node::error::NodeError;
use crate::node::files::{self, Root};

/// The directories that hold units, in order of precedence.
const UNIT_DIRECTORIES: [&str; 13] = [
    "/etc/systemd/system.control",
    "/run/systemd/system.control",
    "/run/systemd/transient",
    "/run/systemd/generator.early",
    "/etc/systemd/system",
    "/etc/systemd/system.attached",
    "/run/systemd/system",
    "/run/systemd/system.attached",
    "/run/systemd/generator",
    "/usr/local/lib/systemd/system",
    "/usr/lib/systemd/system",
    "/lib/systemd/system",
    "/run/systemd/generator.late",
];

/// Returns `None` if the unit is absent or masked.
pub(super) fn main_file(root: &Root, name: UnitName) -> Option<PathBuf> {
    for file_name in name.file_names() {
        for directory in UNIT_DIRECTORIES {
            let path = root.join(directory).join(&file_name);
            match path.metadata() {
                // An empty file masks a unit, and so does a link to /dev/null.
                Ok(metadata) if metadata.len() == 0 => return None,
                Ok(_) => return Some(path),
                // Reading the file then reports the error.
                Err(error) if !files::is_absent(&error) => return Some(path),
                Err(_) => {}
            }
        }
    }
    None
}

/// Returns the drop-ins in order of name. Of several with one name, only the strongest counts.
pub(super) fn drop_ins(root: &Root, name: UnitName) -> Result<Vec<PathBuf>, NodeError> {
    let mut drop_ins = BTreeMap::new();
    // The drop-ins for all services are the weakest, whichever directory they are in.
    for owners in [name.drop_in_names(), vec!["service".to_owned()]] {
        for parent in UNIT_DIRECTORIES {
            for owner in &owners {
                let directory = root.join(parent).join(format!("{owner}.d"));
                for file_name in files::list(&directory)? {
                    if file_name.ends_with(".conf") && !file_name.starts_with('.') {
                        let path = directory.join(&file_name);
                        drop_ins.entry(file_name).or_insert(path);
                    }
                }
            }
        }
    }
    Ok(drop_ins.into_values().filter(|path| !path.is_dir()).collect())
}
