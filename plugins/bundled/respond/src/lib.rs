//! A tool for answering. A model that must always call something can then still talk.

use forgeguard_plugin::{About, Call, Output, Plugin, Tool, ToolSpec, Turn};
use serde_json::{Value, json};

struct Respond;

impl Plugin for Respond {
    fn about() -> Result<About, String> {
        Ok(forgeguard_plugin::about!().order(500))
    }
}

impl Tool for Respond {
    fn specs() -> Vec<ToolSpec> {
        let description =
            "Say something to the user: an answer, a question, or a report when the work is done.";
        let message = json!({"type": "string", "description": "What the user will read."});
        let parameters =
            json!({"type": "object", "properties": {"message": message}, "required": ["message"]});
        let mut spec = ToolSpec::new("respond", description, parameters);
        spec.meta.insert("becomes-text".into(), "message".into());
        vec![spec]
    }

    fn run(call: &Call, _: &Turn) -> Output {
        let arguments: Value = serde_json::from_str(&call.arguments).unwrap_or_default();
        arguments["message"]
            .as_str()
            .map_or_else(|| Output::error("`message` must be a string"), Output::text)
    }
}

forgeguard_plugin::export!(Respond: Tool);
