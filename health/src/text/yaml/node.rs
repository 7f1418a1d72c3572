//! A document as a tree. An alias shares its anchor's node.

use std::collections::BTreeMap;
use std::rc::Rc;

use serde_json::Value;

use super::error::{Cause, YamlError};

pub(super) struct Node {
    pub(super) line: usize,
    pub(super) content: Content,
}

pub(super) enum Content {
    Scalar { text: String, value: Value, is_merge_key: bool },
    Sequence(Vec<Rc<Node>>),
    Mapping(Vec<(Rc<Node>, Rc<Node>)>),
}

impl Node {
    /// Returns a string's value, and any other scalar as it was written.
    pub(super) fn text(&self) -> Option<&str> {
        match &self.content {
            Content::Scalar { text, value, .. } => Some(value.as_str().unwrap_or(text)),
            _ => None,
        }
    }

    /// Adds a mapping's entries in their order, so that later ones replace earlier ones. Unlike the
    /// YAML standard, Go lets a `<<` replace the keys that are written before it.
    pub(super) fn add_entries<'a>(
        &'a self,
        entries: &mut BTreeMap<&'a str, &'a Node>,
    ) -> Result<(), YamlError> {
        let Content::Mapping(pairs) = &self.content else {
            return Err(YamlError::at(self.line, Cause::WrongType));
        };
        for (key, value) in pairs {
            let is_merge = matches!(key.content, Content::Scalar { is_merge_key: true, .. });
            match &value.content {
                // The first mapping in the list has precedence.
                Content::Sequence(mappings) if is_merge => {
                    for mapping in mappings.iter().rev() {
                        mapping.add_entries(entries)?;
                    }
                }
                _ if is_merge => value.add_entries(entries)?,
                _ => entries.extend(key.text().map(|name| (name, &**value))),
            }
        }
        Ok(())
    }
}
