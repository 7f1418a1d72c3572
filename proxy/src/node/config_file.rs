//! Reads `config.yaml` and its drop-ins, and merges them as RKE2 and k3s do.

use std::fmt;
use std::path::{Path, PathBuf};

use hawser_health::text::yaml;
use serde::Deserialize;
use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::Value;
use serde_saphyr::{DuplicateKeyPolicy, MergeKeyPolicy, NonFiniteFloatPolicy, Spanned};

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
        for entry in parse(&path, &text)? {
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

fn parse(path: &Path, text: &str) -> Result<Vec<Entry>, NodeError> {
    let mut options = yaml::options();
    options.duplicate_keys = DuplicateKeyPolicy::PassThrough;
    options.merge_keys = MergeKeyPolicy::AsOrdinary;
    options.non_finite_float_policy = NonFiniteFloatPolicy::PassThrough;
    let entries: Option<Entries> =
        serde_saphyr::from_str_with_options(first_document(text), options)
            .map_err(|error| yaml_error(path, text, &error))?;
    Ok(entries.unwrap_or_default().0)
}

/// The parser's own message is not passed on, because it may quote the token.
fn yaml_error(path: &Path, text: &str, error: &serde_saphyr::Error) -> NodeError {
    let mut line = error.location().map_or(1, |location| location.line() as usize);
    if let Some(limit) = yaml::excess(error) {
        return NodeError::YamlPastLimit { origin: Origin::Line(path.to_owned(), line), limit };
    }
    // If a line begins with a tab, the parser reports the value on the line before it.
    if text.lines().nth(line).is_some_and(|next_line| next_line.starts_with('\t')) {
        line += 1;
    }
    NodeError::MalformedYaml(Origin::Line(path.to_owned(), line))
}

fn apply(flags: &mut FlagValues, entry: Entry, origin: Origin) -> Result<(), NodeError> {
    let values = flags.get_mut(entry.flag);
    if !entry.appends {
        values.clear();
    }
    let items = match entry.value {
        Value::Array(items) => items,
        Value::Null if entry.appends => Vec::new(),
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

/// RKE2 and k3s turn each value of the file into a command-line argument.
fn to_argument(value: Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text,
        other => other.to_string(),
    }
}

/// RKE2 and k3s silently ignore every YAML document after the first.
fn first_document(text: &str) -> &str {
    let mut end = 0;
    let mut has_begun = false;
    for line in text.split_inclusive('\n') {
        let first_token = line.split_whitespace().next();
        if has_begun && line.starts_with("---") && first_token == Some("---") {
            break;
        }
        // Blank lines, comments and directives may precede the first document's own `---`.
        if first_token.is_some_and(|token| !token.starts_with(['#', '%'])) {
            has_begun = true;
        }
        end += line.len();
    }
    &text[..end]
}

/// The keys that are a [`Flag`], in the file's order and with any repeats.
#[derive(Default)]
struct Entries(Vec<Entry>);

struct Entry {
    flag: Flag,
    /// Whether the key ends in `+`, which adds to the earlier values instead of replacing them.
    appends: bool,
    line: usize,
    value: Value,
}

impl<'de> Deserialize<'de> for Entries {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Entries {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a mapping")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(key) = map.next_key::<Value>()? {
            let key = key.as_str().unwrap_or_default();
            let Some(flag) = Flag::from_name(key.strip_suffix('+').unwrap_or(key)) else {
                map.next_value::<IgnoredAny>()?;
                continue;
            };
            let Spanned { value, referenced, .. } = map.next_value()?;
            let line = referenced.line() as usize;
            self.0.push(Entry { flag, appends: key.ends_with('+'), line, value });
        }
        Ok(self)
    }
}
