//! Tool calls, and the problems that keep them from being delivered.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The open-ended part of a value that crosses the plugin boundary.
pub type Meta = serde_json::Map<String, Value>;

/// Mistral's chat templates refuse ids that are not nine letters or digits; others take any.
const ID_LENGTH: usize = 9;

/// A request by the model to run a tool.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Call {
    /// Pairs the call with its result.
    pub id: String,
    /// The tool.
    pub name: String,
    /// As written, so not always JSON.
    pub arguments: String,
    /// JSON text that plugins pass to each other.
    #[serde(skip)]
    pub meta: String,
}

impl Call {
    /// Whether the tool is the same, and its arguments are all among those of `other`. A server's parser
    /// and ours may spell numbers and trim strings differently.
    pub(crate) fn is_part_of(&self, other: &Self) -> bool {
        self.name == other.name
            && match [self, other].map(|call| crate::json::parse(&call.arguments)) {
                [Ok(part), Ok(whole)] => is_among(&part, &whole),
                _ => self.arguments == other.arguments,
            }
    }

    /// Whether the two are one call, read by two parsers.
    pub(crate) fn echoes(&self, other: &Self) -> bool {
        self.is_part_of(other) && other.is_part_of(self)
    }

    /// Whether the two have the same tool and arguments, however their JSON is laid out.
    pub(crate) fn repeats(&self, other: &Self) -> bool {
        let decode = |call: &Self| crate::json::parse::<Value>(&call.arguments).ok();
        self.name == other.name && decode(self).is_some_and(|own| Some(own) == decode(other))
    }
}

fn is_among(part: &Meta, whole: &Meta) -> bool {
    part.iter().all(|(key, value)| whole.get(key).is_some_and(|other| is_alike(value, other)))
}

fn is_alike(one: &Value, other: &Value) -> bool {
    match (one, other) {
        (Value::String(one), Value::String(other)) => one.trim() == other.trim(),
        (Value::Number(one), Value::Number(other)) if one.is_f64() || other.is_f64() => {
            one.as_f64() == other.as_f64()
        }
        (Value::Array(one), Value::Array(other)) => {
            one.len() == other.len() && one.iter().zip(other).all(|(a, b)| is_alike(a, b))
        }
        (Value::Object(one), Value::Object(other)) => {
            one.len() == other.len() && is_among(one, other)
        }
        _ => one == other,
    }
}

/// Replaces empty and repeated ids.
pub(crate) fn assign_ids(calls: &mut [Call]) {
    let mut seen = HashSet::new();
    for call in calls {
        while call.id.is_empty() || !seen.insert(call.id.clone()) {
            call.id = std::iter::repeat_with(fastrand::alphanumeric).take(ID_LENGTH).collect();
        }
    }
}

/// A reason not to deliver a reply.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Problem {
    /// The kind of fault.
    pub code: String,
    /// What is wrong, for the model.
    pub message: String,
    /// Details; see `wit/plugin.wit`.
    pub meta: Meta,
}

impl Problem {
    pub(crate) fn new(code: &str, message: impl Into<String>) -> Self {
        Self { code: code.to_owned(), message: message.into(), meta: Meta::new() }
    }

    pub(crate) fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.meta.insert(key.to_owned(), value.into());
        self
    }

    pub(crate) fn call_id(&self) -> Option<&str> {
        self.meta.get("call")?.as_str()
    }

    /// Whether this key of `meta` is true.
    pub(crate) fn is(&self, flag: &str) -> bool {
        self.meta.get(flag).is_some_and(|set| *set == true)
    }

    /// Whether it is only a doubt, which cannot keep a reply from the client for good.
    pub(crate) fn is_advisory(&self) -> bool {
        self.is("advisory")
    }

    /// The same as a doubt about the whole reply.
    pub(crate) fn into_doubt(mut self) -> Self {
        self.meta.remove("call");
        self.with("advisory", true)
    }

    /// Whether its message is a plugin's result for a call to an internal tool.
    pub fn is_answer(&self) -> bool {
        self.is("answer")
    }

    pub(crate) fn is_early_call(&self) -> bool {
        self.code == "step-missing"
    }

    pub(crate) fn is_tool_error(&self) -> bool {
        self.meta.get("budget").is_some_and(|budget| budget == "tool-errors")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_empty_and_repeated_ids_are_replaced() {
        let mut calls = ["a", "", "a", "b"].map(|id| Call { id: id.into(), ..Call::default() });
        assign_ids(&mut calls);
        assert_eq!([&calls[0].id, &calls[3].id], ["a", "b"]);
        assert_eq!([calls[1].id.len(), calls[2].id.len()], [ID_LENGTH; 2]);
        assert_ne!(calls[1].id, calls[2].id);
    }
}
