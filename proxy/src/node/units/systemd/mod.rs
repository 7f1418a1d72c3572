//! Reads systemd's links, unit files and drop-ins, and gives them the meaning that systemd does.

mod command;
mod directives;
pub(super) mod environment_file;
mod lines;
mod name;
mod specifiers;
mod unit_files;
mod words;

use self::directives::Directives;
use self::name::UnitName;
use self::specifiers::Specifiers;
use super::init_system::{ActiveUnits, InitSystem, UnitDefinition};
use crate::node::error::NodeError;
use crate::node::files::{self, Root};
use crate::node::origin::Origin;

/// The directories in which `systemctl enable` makes its links.
const LINK_DIRECTORIES: [&str; 2] = ["/etc/systemd/system", "/run/systemd/system"];

pub(super) struct Systemd;

impl InitSystem for Systemd {
    fn active_units(&self, root: &Root) -> Result<ActiveUnits, NodeError> {
        let mut active = ActiveUnits::default();
        let holds_dependencies =
            |name: &str| name.ends_with(".wants") || name.ends_with(".requires");
        for directory in LINK_DIRECTORIES {
            for link in files::list_subdirectories(&root.join(directory), holds_dependencies)? {
                active.enabled.extend(service_name(&link));
            }
        }
        // A unit's cgroup does not show that it runs: with `KillMode=process`, the pods' shims keep
        // the cgroup alive after the unit has stopped.
        for link in files::list(&root.join("/run/systemd/units"))? {
            active.running.extend(link.strip_prefix("invocation:").and_then(service_name));
        }
        Ok(active)
    }

    fn definition(&self, root: &Root, name: &str) -> Result<Option<UnitDefinition>, NodeError> {
        let name = UnitName::new(name);
        let Some(main_file) = unit_files::main_file(root, name) else { return Ok(None) };
        let mut directives = Directives::new(Specifiers::new(root, name, &main_file));
        for path in [main_file.clone()].into_iter().chain(unit_files::drop_ins(root, name)?) {
            for assignment in lines::service_assignments(&root.read(&path)?.unwrap_or_default()) {
                let origin = Origin::Line(path.clone(), assignment.line);
                directives.apply(&assignment.key, &assignment.value, &origin)?;
            }
        }
        directives.finish(root)
    }
}

fn service_name(file_name: &str) -> Option<String> {
    file_name.strip_suffix(".service").map(str::to_owned)
}
