//! Tells the model what was wrong with its reply.

use forgeguard_plugin::{About, Nudge, Plugin, Turn};
use serde_json::Value;

struct Nudges;

impl Plugin for Nudges {
    fn about() -> Result<About, String> {
        Ok(forgeguard_plugin::about!().order(400))
    }
}

impl Nudge for Nudges {
    fn render(kind: &str, data: &Value, _: &Turn) -> Option<String> {
        let problems = data["problems"].as_array().filter(|_| kind == "retry")?;
        let errors: Vec<_> =
            problems.iter().filter_map(|problem| problem["message"].as_str()).collect();
        Some(match errors.join("\n").as_str() {
            "" => "Not run, because another call in the reply was refused. Send it again with that one corrected.".into(),
            errors => format!("{errors}\nNothing was run. Correct this and reply again."),
        })
    }
}

forgeguard_plugin::export!(Nudges: Nudge);
