//! The environment variables of RKE2's or k3s's service.

use std::collections::BTreeMap;

use super::error::{COMMAND_KIB_MAX, NodeError, VARIABLES_MAX};
use super::flags::parse_boolean;
use super::options::Distribution;
use super::origin::{Origin, SourcedText};

const PROXY_VARIABLES: [&str; 4] = ["HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy"];

/// It is not `Debug`, because it often holds the join token.
#[derive(Clone, Default)]
pub(super) struct Environment(BTreeMap<String, SourcedText>);

impl Environment {
    pub(super) fn of_this_process() -> Self {
        let mut variables = BTreeMap::new();
        for (name, value) in std::env::vars_os() {
            let value = SourcedText::new(&value.to_string_lossy(), &Origin::ProcessEnvironment);
            variables.insert(name.to_string_lossy().into_owned(), value);
        }
        Self(variables)
    }

    pub(super) fn set(&mut self, name: &str, text: &str, origin: &Origin) -> Result<(), NodeError> {
        self.0.insert(name.to_owned(), SourcedText::new(text, origin));
        if self.0.len() > VARIABLES_MAX {
            return Err(NodeError::TooManyVariables(origin.clone()));
        }
        Ok(())
    }

    /// An empty variable counts as unset.
    pub(super) fn get(&self, name: &str) -> Option<&SourcedText> {
        self.0.get(name).filter(|value| !value.text.is_empty())
    }

    pub(super) fn overridden_by(mut self, other: &Self) -> Self {
        self.0.extend(other.0.clone());
        self
    }

    /// `NAME` removes the variable, and `NAME=value` removes it only if it has that value.
    pub(super) fn unset(&mut self, name_or_assignment: &str) {
        let name = match name_or_assignment.split_once('=') {
            Some((name, value)) if self.text_or_empty(name) == value => name,
            Some(_) => return,
            None => name_or_assignment,
        };
        self.0.remove(name);
    }

    pub(super) fn allows_proxy(&self, distribution: Distribution) -> bool {
        let name = distribution.variable("AGENT_HTTP_PROXY_ALLOWED");
        parse_boolean(self.text_or_empty(&name)) == Ok(true)
    }

    pub(super) fn proxy_variables(&self) -> BTreeMap<String, String> {
        let mut variables = BTreeMap::new();
        for name in PROXY_VARIABLES {
            if let Some(value) = self.get(name) {
                variables.insert(name.to_owned(), value.text.clone());
            }
        }
        variables
    }

    pub(super) fn text_or_empty(&self, name: &str) -> &str {
        self.get(name).map_or("", |value| &value.text)
    }
}

pub(super) fn is_variable_name(name: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_';
    name.bytes().next().is_some_and(|first| !first.is_ascii_digit()) && name.bytes().all(is_allowed)
}

pub(super) fn check_command_length(bytes: usize, origin: &Origin) -> Result<(), NodeError> {
    if bytes > COMMAND_KIB_MAX * 1024 {
        return Err(NodeError::CommandTooLong(origin.clone()));
    }
    Ok(())
}
