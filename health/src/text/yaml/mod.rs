//! Reads YAML as Go's `yaml.v2` does, which RKE2, k3s and kubectl use, and within limits. The
//! parser's own messages are never passed on, because they may quote a secret.

mod deserializer;
mod error;
mod loader;
mod node;
mod repair;
mod scalar;
mod strict;
#[cfg(test)]
mod tests;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use self::error::Cause;
pub use self::error::YamlError;
use self::node::Content;
pub use self::strict::{excess, options, parse};

/// One key of a document's outermost mapping.
#[derive(Debug)]
#[non_exhaustive]
pub struct Entry {
    /// The key as text.
    pub key: String,
    /// The key's line, counted from 1.
    pub line: usize,
    /// The value, with its aliases expanded.
    pub value: Value,
}

/// Returns the entries of the first document whose key `is_wanted` accepts, in order and with any
/// repeats. This is how RKE2 and k3s read `config.yaml`, where a `<<` among them has no effect.
pub fn entries(text: &str, is_wanted: impl Fn(&str) -> bool) -> Result<Vec<Entry>, YamlError> {
    let root = loader::load(text)?;
    let pairs = match &root.content {
        Content::Mapping(pairs) => pairs.as_slice(),
        Content::Scalar { value: Value::Null, .. } => &[],
        Content::Sequence(items) if items.is_empty() => &[],
        _ => return Err(YamlError::at(root.line, Cause::WrongType)),
    };
    let mut entries = Vec::new();
    for (key, value) in pairs {
        if let Some(name) = key.text().filter(|name| is_wanted(name)) {
            let value = Value::deserialize(&**value)?;
            entries.push(Entry { key: name.to_owned(), line: key.line, value });
        }
    }
    Ok(entries)
}

/// Reads the first document. Of a repeated key, the last value counts.
pub(crate) fn deserialize<T: DeserializeOwned>(text: &str) -> Result<T, YamlError> {
    T::deserialize(&*loader::load(text)?)
}
