//! Lets serde read a document's tree.

use std::collections::BTreeMap;

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{Deserializer, Error, IntoDeserializer, Visitor};
use serde_json::Value;

use super::error::{Cause, YamlError};
use super::node::{Content, Node};

impl<'de> Deserializer<'de> for &'de Node {
    type Error = YamlError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, YamlError> {
        let result = match &self.content {
            Content::Scalar { value, .. } => {
                value.deserialize_any(visitor).map_err(YamlError::custom)
            }
            Content::Sequence(items) => {
                SeqDeserializer::new(items.iter().map(|item| &**item)).deserialize_any(visitor)
            }
            Content::Mapping(_) => {
                let mut entries = BTreeMap::new();
                self.add_entries(&mut entries)?;
                MapDeserializer::new(entries.into_iter()).deserialize_any(visitor)
            }
        };
        // The innermost node that fails gives the error its line.
        result.map_err(|error| YamlError { line: error.line.or(Some(self.line)), ..error })
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, YamlError> {
        match self.content {
            Content::Scalar { value: Value::Null, .. } => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    /// A name such as `1` or `no` is taken as it was written.
    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, YamlError> {
        match self.text() {
            Some(text) => visitor.visit_str(text),
            None => self.deserialize_any(visitor),
        }
    }

    /// serde would otherwise fill a struct's fields from a sequence too.
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        _fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, YamlError> {
        match self.content {
            Content::Mapping(_) => self.deserialize_any(visitor),
            _ => Err(YamlError::at(self.line, Cause::WrongType)),
        }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, YamlError> {
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str bytes byte_buf unit unit_struct
        newtype_struct seq tuple tuple_struct map enum identifier
    }
}

impl<'de> IntoDeserializer<'de, YamlError> for &'de Node {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}
