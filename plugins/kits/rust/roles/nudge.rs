//! Asks for a retry in few words.

use forgeguard_plugin::{About, Nudge, Plugin, Turn};
use serde_json::Value;

struct Terse;

impl Plugin for Terse {
    fn about() -> Result<About, String> {
        Ok(forgeguard_plugin::about!().description("Asks for a retry in few words"))
    }
}

impl Nudge for Terse {
    fn render(kind: &str, data: &Value, _: &Turn) -> Option<String> {
        let problems = data["problems"].as_array()?;
        let messages: Vec<_> = problems.iter().filter_map(|it| it["message"].as_str()).collect();
        (kind == "retry" && !messages.is_empty())
            .then(|| format!("Fix this and try again:\n{}", messages.join("\n")))
    }
}

forgeguard_plugin::export!(Terse: Nudge);
