//! Writes new values in the style of the text around them.

use serde_json::{Map, Value, json};

use crate::document::is_plain_string;

#[derive(Clone, Debug)]
pub(super) struct Style {
    /// Within brackets, and not laid out by indentation.
    pub(super) is_flow: bool,
    /// Keys and strings have double quotes.
    pub(super) is_json: bool,
    /// Empty where entries share a line.
    pub(super) line_break: &'static str,
    /// What stands before an entry on its line.
    pub(super) indent: String,
    /// What each level adds to that.
    pub(super) step: String,
}

impl Style {
    pub(super) fn flow(is_json: bool) -> Self {
        Self { is_flow: true, is_json, line_break: "", indent: String::new(), step: String::new() }
    }

    fn new_line(&self) -> String {
        format!("{}{}", self.line_break, self.indent)
    }

    /// What stands between two entries.
    pub(super) fn separator(&self) -> String {
        match (self.is_flow, self.line_break) {
            (true, "") => ", ".to_owned(),
            (true, _) => format!(",{}", self.new_line()),
            (false, _) => self.new_line(),
        }
    }

    pub(super) fn entry(&self, key: &str, value: &Value) -> String {
        let (key, inner) = (
            self.inline(&json!(key)),
            Self { indent: self.indent.clone() + &self.step, ..self.clone() },
        );
        let (open, close) = (inner.new_line(), self.new_line());
        match value {
            Value::Object(entries) if !entries.is_empty() && self.is_flow => {
                format!("{key}: {{{open}{}{close}}}", inner.entries(entries))
            }
            Value::Object(entries) if !entries.is_empty() => {
                format!("{key}:{open}{}", inner.entries(entries))
            }
            Value::Array(items) if !items.is_empty() && !self.is_flow => {
                format!("{key}:{open}{}", inner.items(items))
            }
            _ => format!("{key}: {}", self.inline(value)),
        }
    }

    /// A probe's handler comes before its timings, as people write it.
    fn entries(&self, entries: &Map<String, Value>) -> String {
        let mut entries: Vec<(&String, &Value)> = entries.iter().collect();
        entries.sort_by_key(|(_, value)| !value.is_object());
        let written: Vec<String> =
            entries.iter().map(|(key, value)| self.entry(key, value)).collect();
        written.join(&self.separator())
    }

    /// A list with a dash before each item.
    pub(super) fn items(&self, items: &[Value]) -> String {
        let written: Vec<String> =
            items.iter().map(|item| format!("- {}", self.inline(item))).collect();
        written.join(&self.new_line())
    }

    /// `value` on one line.
    pub(super) fn inline(&self, value: &Value) -> String {
        match value {
            Value::Object(entries) => format!("{{{}}}", Self::flow(self.is_json).entries(entries)),
            Value::Array(items) => {
                let written: Vec<String> = items.iter().map(|item| self.inline(item)).collect();
                format!("[{}]", written.join(", "))
            }
            Value::String(text) if !self.is_json && is_plain_string(text) => text.clone(),
            _ => value.to_string(),
        }
    }
}
