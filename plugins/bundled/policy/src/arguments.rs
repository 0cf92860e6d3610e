//! Rules on a call's arguments.

use forgeguard_plugin::{Call, Problem};
use regex_lite::Regex;
use serde::Deserialize;
use serde_json::Value;

use crate::{Policy, decode};

/// One `[[policy.deny]]`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Denial {
    /// Any tool if absent.
    pub(crate) tool: Option<String>,
    /// Any argument if absent.
    pub(crate) argument: Option<String>,
    matches: String,
    reason: Option<String>,
}

impl Denial {
    pub(crate) fn regex(&self) -> Result<Regex, String> {
        Regex::new(&self.matches)
            .map_err(|error| format!("`{}` is not a valid pattern: {error}", self.matches))
    }

    fn apply(&self, tool: &str, arguments: &Value) -> Result<Option<Problem>, String> {
        if self.tool.as_ref().is_some_and(|denied| denied != tool) {
            return Ok(None);
        }
        let regex = self.regex()?;
        // Some tools read their keys in any case.
        let is_covered = |key: &str| {
            self.argument.as_ref().is_none_or(|denied| denied.eq_ignore_ascii_case(key))
        };
        let mut members = arguments.as_object().into_iter().flatten();
        Ok(members.find(|(key, value)| is_covered(key) && holds_match(value, &regex)).map(
            |(key, value)| {
                let reason = self
                    .reason
                    .as_deref()
                    .unwrap_or("Do it another way, or tell the user that you cannot.");
                Problem::new(
                    "denied",
                    format!("`{tool}` may not be called with this `{key}`. {reason}"),
                )
                .with("path", format!("/{key}"))
                .with("value", value.clone())
            },
        ))
    }
}

fn holds_match(value: &Value, regex: &Regex) -> bool {
    match value {
        Value::String(text) => regex.is_match(text),
        Value::Array(items) => items.iter().any(|item| holds_match(item, regex)),
        Value::Object(members) => {
            members.iter().any(|(key, value)| regex.is_match(key) || holds_match(value, regex))
        }
        scalar => regex.is_match(&scalar.to_string()),
    }
}

impl Policy {
    pub(crate) fn check_arguments(&self, call: &Call) -> Result<Vec<Problem>, String> {
        let required = self.required_parameters.get(&call.name).map_or(&[][..], Vec::as_slice);
        if required.is_empty() && self.deny.is_empty() {
            return Ok(Vec::new());
        }
        let arguments = decode(&call.arguments);
        let missing = required.iter().filter(|key| arguments[key].is_null()).map(|key| {
            let message = format!("`{}` needs the argument `{key}` here.", call.name);
            Ok(Problem::new("missing-parameter", message)
                .with("path", format!("/{key}"))
                .with("budget", "tool-errors"))
        });
        missing
            .chain(
                self.deny
                    .iter()
                    .filter_map(|denial| denial.apply(&call.name, &arguments).transpose()),
            )
            .collect()
    }
}
