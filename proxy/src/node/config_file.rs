//! Reads `config.yaml` and its drop-ins, and merges them as RKE2 and k3s do.

use std::path::{Path, PathBuf};

use hawser_health::text::yaml::{self, Entry, YamlError};
use serde_json::Value;

use super::error::{KEY_KIB_MAX, KEY_VALUES_MAX, NodeError};
use super::files::{self, Root};
use super::flags::{Flag, FlagValues};
use super::origin::{Origin, SourcedText};

/// Returns `None` if there is neither the file nor a drop-in.
pub(super) fn read(root: &Root, main_file: &Path) -> Result<Option<FlagValues>, NodeError> {
    let mut paths = vec![main_file.to_owned()];
    paths.extend(drop_ins(main_file)?);
    let mut merged: Option<FlagValues> = None;
    for path in paths {
        let Some(text) = root.read(&path)? else { continue };
        let flags = merged.get_or_insert_default();
        let entries = yaml::entries(&text, |key| flag_of(key).is_some());
        for entry in entries.map_err(|error| yaml_error(&path, &error))? {
            let origin = Origin::Line(path.clone(), entry.line);
            apply(flags, entry, origin)?;
        }
    }
    Ok(merged)
}

fn drop_ins(main_file: &Path) -> Result<Vec<PathBuf>, NodeError> {
    let directory = main_file.with_added_extension("d");
    let mut paths = Vec::new();
    for name in files::list(&directory)? {
        let path = directory.join(&name);
        let name = name.to_lowercase();
        if (name.ends_with(".yaml") || name.ends_with(".yml")) && !path.is_dir() {
            paths.push(path);
        }
    }
    Ok(paths)
}

fn yaml_error(path: &Path, error: &YamlError) -> NodeError {
    let origin = Origin::Line(path.to_owned(), error.line().unwrap_or(1));
    match error.exceeded_limit() {
        Some(limit) => NodeError::YamlPastLimit { origin, limit },
        None => NodeError::MalformedYaml(origin),
    }
}

/// A key that ends in `+` adds to the earlier values instead of replacing them.
fn flag_of(key: &str) -> Option<Flag> {
    let key = key.trim();
    Flag::from_name(key.strip_suffix('+').unwrap_or(key))
}

fn apply(flags: &mut FlagValues, entry: Entry, origin: Origin) -> Result<(), NodeError> {
    let Some(flag) = flag_of(&entry.key) else { return Ok(()) };
    let values = flags.get_mut(flag);
    let appends = entry.key.trim().ends_with('+');
    if !appends {
        values.clear();
    }
    let items = match entry.value {
        Value::Array(items) => items,
        Value::Null if appends => Vec::new(),
        item => vec![item],
    };
    if values.len() + items.len() > KEY_VALUES_MAX {
        return Err(NodeError::KeyTooLarge(origin));
    }
    for item in items {
        values.push(SourcedText { text: to_argument(item), origin: origin.clone() });
    }
    let bytes: usize = values.iter().map(|value| value.text.len()).sum();
    if bytes > KEY_KIB_MAX * 1024 {
        return Err(NodeError::KeyTooLarge(origin));
    }
    Ok(())
}

/// RKE2 and k3s turn each value of the file into a command-line argument. Of a list within a
/// list, they take the first item.
fn to_argument(value: Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.trim().to_owned(),
        Value::Array(items) => items.into_iter().next().map(to_argument).unwrap_or_default(),
        other => other.to_string(),
    }
}
