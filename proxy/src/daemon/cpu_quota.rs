//! Finds out whether a cgroup limits this process's CPU time. Polling would use such a quota up,
//! and the kernel would then stop every thread until the next period.

use std::fs;
use std::path::Path;

pub(super) fn applies() -> bool {
    let membership = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    applies_under(Path::new("/sys/fs/cgroup"), &membership)
}

/// `membership` has a line `ID:CONTROLLERS:PATH` for each hierarchy. Version 2 lists no controller.
fn applies_under(mount: &Path, membership: &str) -> bool {
    membership.lines().any(|line| {
        let mut fields = line.splitn(3, ':').skip(1);
        match (fields.next(), fields.next()) {
            (Some(""), Some(group)) => has_quota(mount, group, "cpu.max"),
            (Some(controllers), Some(group))
                if controllers.split(',').any(|name| name == "cpu") =>
            {
                has_quota(&mount.join("cpu"), group, "cpu.cfs_quota_us")
            }
            _ => false,
        }
    })
}

/// A quota on any group above counts too. In a container the path may not exist, and the root is
/// then the container's own group.
fn has_quota(root: &Path, group: &str, file: &str) -> bool {
    Path::new(group.trim_start_matches('/')).ancestors().any(|group| {
        let text = fs::read_to_string(root.join(group).join(file)).unwrap_or_default();
        // No quota is written as `max` in version 2, and as -1 in version 1.
        text.split_whitespace().next().is_some_and(|quota| quota.parse::<u64>().is_ok())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quota_is_found_in_either_version_and_on_any_group_above() {
        for (membership, file, contents, expected) in [
            ("0::/a/b\n", "a/b/cpu.max", "50000 100000\n", true),
            ("0::/a/b\n", "a/cpu.max", "400000 100000\n", true),
            ("0::/\n", "cpu.max", "50000 100000\n", true),
            ("0::/a/b\n", "a/b/cpu.max", "max 100000\n", false),
            ("0::/a/b\n", "a/c/cpu.max", "50000 100000\n", false),
            ("5:memory:/\n4:cpu,cpuacct:/docker/1\n", "cpu/cpu.cfs_quota_us", "50000\n", true),
            ("4:cpu,cpuacct:/a\n", "cpu/a/cpu.cfs_quota_us", "-1\n", false),
            ("", "cpu.max", "50000 100000\n", false),
        ] {
            let mount = tempfile::tempdir().unwrap();
            let path = mount.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, contents).unwrap();

            assert_eq!(applies_under(mount.path(), membership), expected, "{file}: {contents}");
        }
    }
}
