//! `config.yaml` and its drop-ins, merged as upstream merges them.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use hawser_health::text::yaml;
use serde::Deserialize;
use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::Value as Node;
use serde_saphyr::{DuplicateKeyPolicy, MergeKeyPolicy, NonFiniteFloatPolicy, Spanned};

use super::files::{self, Problem, Root};
use super::settings::{Flag, Value};

/// For one flag. Aliases and `key+` could otherwise make any amount of a small file.
const VALUES_MAX: usize = 256;
const VALUE_BYTES_MAX: usize = 64 * 1024;

/// Each flag's values in order, or `None` if there is neither the file nor a drop-in.
pub(super) fn read(
    root: &Root,
    main: &Path,
) -> Result<Option<BTreeMap<Flag, Vec<Value>>>, Problem> {
    let directory = main.with_added_extension("d");
    let drop_ins = files::list(&directory)?.into_iter().filter_map(|name| {
        let is_yaml = [".yaml", ".yml"].iter().any(|end| name.to_lowercase().ends_with(end));
        Some(directory.join(name)).filter(|path| is_yaml && !path.is_dir())
    });
    let mut merged = None;
    for path in [main.to_owned()].into_iter().chain(drop_ins) {
        if let Some(text) = root.read(&path)? {
            merge(merged.get_or_insert_default(), &path, &text)?;
        }
    }
    Ok(merged)
}

fn merge(flags: &mut BTreeMap<Flag, Vec<Value>>, path: &Path, text: &str) -> Result<(), Problem> {
    let at = |line| format!("{}:{line}", path.display());
    let mut options = yaml::options();
    options.duplicate_keys = DuplicateKeyPolicy::PassThrough;
    options.merge_keys = MergeKeyPolicy::AsOrdinary;
    options.non_finite_float_policy = NonFiniteFloatPolicy::PassThrough;
    // The parser's own words are not passed on, because they may quote the token.
    let entries: Option<Entries> = serde_saphyr::from_str_with_options(first_document(text), options)
        .map_err(|error| {
            let line = error.location().map_or(1, |location| location.line());
            if let Some(excess) = yaml::excess(&error) {
                return Problem(format!("{}: {excess}; simplify it", at(line)));
            }
            // A line that begins with a tab is blamed on the value before it.
            let tab_follows = text.lines().nth(line as usize).is_some_and(|next| next.starts_with('\t'));
            let origin = at(line + u64::from(tab_follows));
            Problem(format!(
                "{origin}: this is not YAML of the form `key: value`; check indentation, tabs and quotes"
            ))
        })?;
    for Entry { flag, appends, line, node } in entries.unwrap_or_default().0 {
        let values = flags.entry(flag).or_default();
        if !appends {
            values.clear();
        }
        let items = match node {
            Node::Array(items) => items,
            Node::Null if appends => Vec::new(),
            item => vec![item],
        };
        let items: Vec<_> = items.iter().map(as_argument).collect();
        let all = values.iter().map(|value| &value.text).chain(&items);
        if values.len() + items.len() > VALUES_MAX
            || all.map(String::len).sum::<usize>() > VALUE_BYTES_MAX
        {
            return Err(Problem(format!(
                "{}: this key passes the limit of {VALUES_MAX} values or {} KiB; shorten it",
                at(line),
                VALUE_BYTES_MAX / 1024
            )));
        }
        values.extend(items.iter().map(|item| Value::new(item, &at(line))));
    }
    Ok(())
}

fn as_argument(node: &Node) -> String {
    match node {
        Node::Null => String::new(),
        Node::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// Upstream silently ignores every later one.
fn first_document(text: &str) -> &str {
    let (mut end, mut has_begun) = (0, false);
    for line in text.split_inclusive('\n') {
        let first_word = line.split_whitespace().next().unwrap_or("#");
        if has_begun && line.starts_with("---") && first_word == "---" {
            break;
        }
        has_begun |= !first_word.starts_with(['#', '%']);
        end += line.len();
    }
    &text[..end]
}

/// The keys that matter to us, in the file's order and with any repeats.
#[derive(Default)]
struct Entries(Vec<Entry>);

struct Entry {
    flag: Flag,
    appends: bool,
    line: u64,
    node: Node,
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
        while let Some(key) = map.next_key::<Node>()? {
            let key = key.as_str().unwrap_or_default();
            match Flag::named(key.strip_suffix('+').unwrap_or(key)) {
                Some(flag) => {
                    let Spanned { value: node, referenced, .. } = map.next_value()?;
                    let (appends, line) = (key.ends_with('+'), referenced.line());
                    self.0.push(Entry { flag, appends, line, node });
                }
                None => drop(map.next_value::<IgnoredAny>()?),
            }
        }
        Ok(self)
    }
}
