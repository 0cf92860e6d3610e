//! The JSON Schema of a reply that is nothing but valid calls.

use forgeguard_plugin::ToolSpec;
use forgeguard_syntax::plain_schema::simplify;
use serde_json::{Map, Value, json};

/// Under a grammar, a small model may never close the list.
const MAX_CALLS: usize = 8;

pub(crate) fn schema(tools: &[ToolSpec], parallel_calls: bool) -> Value {
    // One schema that a server cannot make a grammar of would cost all tools the constraint.
    let call = |tool: &ToolSpec| {
        closed(json!({"name": {"const": tool.name}, "arguments": arguments(tool)}))
    };
    let calls: Vec<_> = tools.iter().map(call).collect();
    let most = if parallel_calls { MAX_CALLS } else { 1 };
    let list = json!({"type": "array", "minItems": 1, "maxItems": most, "items": {"anyOf": calls}});
    closed(json!({"tool_calls": list}))
}

fn arguments(tool: &ToolSpec) -> Value {
    let mut schema = simplify(&tool.parameters);
    if schema.get("anyOf").is_none() {
        schema["type"] = "object".into();
    }
    schema
}

fn closed(properties: Value) -> Value {
    let required: Vec<_> = properties.as_object().into_iter().flat_map(Map::keys).collect();
    json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
}
