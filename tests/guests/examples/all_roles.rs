//! Exports every role at once.

use forgeguard_plugin::{
    About, Call, Filter, Marker, Nudge, Output, Parser, Plugin, Span, Tool, ToolSpec, Turn,
    Validator, Verdict,
};
use serde_json::{Value, json};

struct AllRoles;

impl Plugin for AllRoles {
    fn about() -> Result<About, String> {
        Ok(About::new("all-roles").version("1.2.3").marker(Marker::Anywhere("@all".into())))
    }
}

impl Parser for AllRoles {
    fn parse(_: &str, _: &Turn) -> Vec<Span> {
        Vec::new()
    }
}

impl Validator for AllRoles {
    fn validate(_: &str, _: Vec<Call>, _: &Turn) -> Verdict {
        Verdict::Accept
    }
}

impl Nudge for AllRoles {
    fn render(_: &str, _: &Value, _: &Turn) -> Option<String> {
        None
    }
}

impl Tool for AllRoles {
    fn specs() -> Vec<ToolSpec> {
        vec![ToolSpec::new("echo", "Returns its arguments", json!({"type": "object"}))]
    }

    fn run(call: &Call, _: &Turn) -> Output {
        Output::text(&call.arguments)
    }
}

impl Filter for AllRoles {
    fn apply(_: &Call, output: Output, _: &Turn) -> Output {
        output
    }
}

forgeguard_plugin::export!(AllRoles: Parser, Validator, Nudge, Tool, Filter);
