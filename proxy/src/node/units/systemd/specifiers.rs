//! Replaces the specifiers in a unit's values, such as `%n`, as the system's service manager does.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::Path;

use super::environment_file;
use super::name::UnitName;
use super::words::{Escapes, Words};
use crate::node::error::COMMAND_KIB_MAX;
use crate::node::files::{Root, read_hint};

pub(super) struct Specifiers<'a> {
    root: &'a Root<'a>,
    name: UnitName<'a>,
    main_file: &'a Path,
    /// Some values come from files, and a unit may use one any number of times.
    cache: RefCell<BTreeMap<char, Option<String>>>,
}

impl<'a> Specifiers<'a> {
    pub(super) fn new(root: &'a Root<'a>, name: UnitName<'a>, main_file: &'a Path) -> Self {
        Self { root, name, main_file, cache: RefCell::default() }
    }

    /// Returns `None` if a specifier is unknown, or its value cannot be found or is too long.
    pub(super) fn expand(&self, text: &str) -> Option<String> {
        let mut result = String::new();
        let mut characters = text.chars().peekable();
        while let Some(character) = characters.next() {
            if character != '%' {
                result.push(character);
            } else if let Some(specifier) = characters.next_if(char::is_ascii_alphanumeric) {
                let mut cache = self.cache.borrow_mut();
                let value = cache.entry(specifier).or_insert_with(|| self.value(specifier));
                result.push_str(value.as_ref()?);
                if result.len() > COMMAND_KIB_MAX * 1024 {
                    return None;
                }
            } else {
                characters.next_if_eq(&'%');
                result.push('%');
            }
        }
        Some(result)
    }

    fn value(&self, specifier: char) -> Option<String> {
        let UnitName { whole, prefix, instance } = self.name;
        let last_component = prefix.rsplit('-').next()?;
        let system = rustix::system::uname();
        let host_name = system.nodename().to_string_lossy();
        let short_host_name = host_name.split('.').next()?;
        Some(match specifier {
            'n' => format!("{whole}.service"),
            'N' => whole.to_owned(),
            'p' => prefix.to_owned(),
            'P' => unescape(prefix)?,
            'i' => instance.unwrap_or_default().to_owned(),
            'I' => unescape(instance.unwrap_or_default())?,
            'j' => last_component.to_owned(),
            'J' => unescape(last_component)?,
            'f' => format!("/{}", unescape(instance.unwrap_or(prefix))?),
            'y' => self.main_file.canonicalize().ok()?.to_str()?.to_owned(),
            'Y' => self.main_file.canonicalize().ok()?.parent()?.to_str()?.to_owned(),
            'd' => format!("/run/credentials/{whole}.service"),
            'H' => host_name.to_string(),
            'l' => short_host_name.to_owned(),
            'q' => self
                .variable("/etc/machine-info", "PRETTY_HOSTNAME")
                .filter(|name| !name.is_empty())
                .unwrap_or_else(|| short_host_name.to_owned()),
            'v' => system.release().to_str().ok()?.to_owned(),
            'a' => std::env::consts::ARCH.replace("aarch64", "arm64").replace('_', "-"),
            'm' => self.read("/etc/machine-id")?.trim().to_owned(),
            'b' => self.read("/proc/sys/kernel/random/boot_id")?.trim().replace('-', ""),
            'o' => self.os_release("ID")?,
            'w' => self.os_release("VERSION_ID")?,
            'W' => self.os_release("VARIANT_ID")?,
            'A' => self.os_release("IMAGE_VERSION")?,
            'B' => self.os_release("BUILD_ID")?,
            'M' => self.os_release("IMAGE_ID")?,
            _ => constant(specifier)?.to_owned(),
        })
    }

    fn os_release(&self, name: &str) -> Option<String> {
        self.variable("/etc/os-release", name)
            .or_else(|| self.variable("/usr/lib/os-release", name))
    }

    /// Returns `None` without the file, and an empty string if it lacks the variable.
    fn variable(&self, path: &str, name: &str) -> Option<String> {
        let variables = environment_file::parse(&self.read(path)?);
        let variable = variables.into_iter().rfind(|variable| variable.name == name);
        Some(variable.map(|variable| variable.value).unwrap_or_default())
    }

    fn read(&self, path: &str) -> Option<String> {
        read_hint(&self.root.join(path)).ok()?
    }
}

/// These describe the service manager, so `User=` does not change them.
fn constant(specifier: char) -> Option<&'static str> {
    Some(match specifier {
        'C' => "/var/cache",
        'D' => "/usr/share",
        'E' => "/etc",
        'L' => "/var/log",
        'S' => "/var/lib",
        't' => "/run",
        'T' => "/tmp",
        'V' => "/var/tmp",
        'h' => "/root",
        'u' | 'g' => "root",
        'U' | 'G' => "0",
        _ => return None,
    })
}

/// A unit's name has `-` for `/`, and `\xNN` for other special bytes.
fn unescape(part: &str) -> Option<String> {
    let quoted = format!("\"{}\"", part.replace('-', "/"));
    Words::new(&quoted, Escapes::Strict).next()?.ok()
}
