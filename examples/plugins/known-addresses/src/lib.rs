//! Refuses a call with an email address that the user never gave.
//!
//! Addresses in the system message count too. Those in a tool's result do not, since a web page or a mail could put
//! one there.

use std::collections::HashSet;

use forgeguard_plugin::{About, Call, Need, Plugin, Problem, Source, Turn, Validator, Verdict};
use regex_lite::Regex;
use serde_json::Value;

const ADDRESS: &str = r"[\w.%+-]+@[\w-]+(?:\.[\w-]+)*\.[A-Za-z]{2,}";

struct KnownAddresses;

impl Plugin for KnownAddresses {
    fn about() -> Result<About, String> {
        Ok(forgeguard_plugin::about!()
            .description("Refuses email addresses that the user never gave")
            .needs(Need::Conversation))
    }
}

impl Validator for KnownAddresses {
    fn validate(_: &str, calls: Vec<Call>, turn: &Turn) -> Verdict {
        let messages = turn.messages(None);
        // A call from `tool call` or an MCP host has no conversation to compare with.
        if messages.is_empty() {
            return Verdict::Accept;
        }
        let trusted = messages
            .iter()
            .filter(|message| matches!(message.source, Source::User | Source::System));
        let known: HashSet<_> =
            addresses(trusted.map(|message| message.text.as_str())).into_iter().collect();
        let check = |call: &Call| {
            let arguments = serde_json::from_str(&call.arguments).unwrap_or_default();
            let unknown = addresses(strings(&arguments))
                .into_iter()
                .find(|address| !known.contains(address))?;
            let message =
                format!("The user has not given the address {unknown}. Ask the user for it.");
            Some(Problem::new("unknown-address", message).in_call(call))
        };
        calls.iter().filter_map(check).collect()
    }
}

/// The addresses in `texts`, in lower case.
#[expect(clippy::expect_used, reason = "the pattern is a constant")]
fn addresses<'a>(texts: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    let pattern = Regex::new(ADDRESS).expect("the pattern is valid");
    let found = texts.into_iter().flat_map(|text| pattern.find_iter(text));
    found.map(|address| address.as_str().to_lowercase()).collect()
}

/// The strings in `value` at any depth. They are decoded, so an escape cannot hide an `@`.
fn strings(value: &Value) -> Vec<&str> {
    match value {
        Value::String(text) => vec![text],
        Value::Array(items) => items.iter().flat_map(strings).collect(),
        Value::Object(members) => members.values().flat_map(strings).collect(),
        _ => Vec::new(),
    }
}

forgeguard_plugin::export!(KnownAddresses: Validator);
