//! Keeps the ports and paths of one run out of the fixtures.

use serde_json::Value;

/// Pairs of a placeholder, such as `<ready>`, and the text that it stands for in this run.
#[derive(Default)]
pub(crate) struct Placeholders(Vec<(String, String)>);

impl Placeholders {
    /// Replacements are made in the order in which they were added.
    pub(crate) fn add(&mut self, name: &str, text: impl ToString) {
        self.0.push((format!("<{name}>"), text.to_string()));
    }

    /// Matches the port only at the end of an address, because any number may have its digits.
    pub(crate) fn add_port(&mut self, name: &str, port: u16) {
        for end in ['"', ' '] {
            self.0.push((format!(":<{name}>{end}"), format!(":{port}{end}")));
        }
    }

    /// Replaces this run's ports and paths with placeholders.
    pub(crate) fn mask(&self, value: &Value) -> Value {
        let mut json = value.to_string();
        for (placeholder, text) in &self.0 {
            json = json.replace(text, placeholder);
        }
        serde_json::from_str(&json).unwrap()
    }

    /// Replaces placeholders with this run's ports and paths.
    pub(crate) fn fill(&self, template: &str) -> String {
        let mut filled = template.to_owned();
        for (placeholder, text) in &self.0 {
            filled = filled.replace(placeholder, text);
        }
        filled
    }

    pub(crate) fn fill_json(&self, template: &Value) -> Value {
        serde_json::from_str(&self.fill(&template.to_string())).unwrap()
    }
}
