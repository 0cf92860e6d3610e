//! The JSON Schema of a reply that is nothing but valid calls.

use forgeguard_plugin::ToolSpec;
use serde_json::{Map, Value, json};

/// Under a grammar, a small model may never close the list.
const MAX_CALLS: usize = 8;

pub(crate) fn schema(tools: &[ToolSpec], parallel_calls: bool) -> Value {
    let mut definitions = Map::new();
    let call = |(index, tool): (usize, &ToolSpec)| {
        let mut arguments = hoist(&tool.parameters, index, &mut definitions);
        if arguments.as_object().is_none_or(Map::is_empty) {
            arguments = json!({"type": "object"});
        }
        closed(json!({"name": {"const": tool.name}, "arguments": arguments}))
    };
    let calls: Vec<_> = tools.iter().enumerate().map(call).collect();
    let most = if parallel_calls { MAX_CALLS } else { 1 };
    let list = json!({"type": "array", "minItems": 1, "maxItems": most, "items": {"anyOf": calls}});
    let mut schema = closed(json!({"tool_calls": list}));
    if !definitions.is_empty() {
        schema["$defs"] = definitions.into();
    }
    schema
}

fn closed(properties: Value) -> Value {
    let required: Vec<_> = properties.as_object().into_iter().flat_map(Map::keys).collect();
    json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
}

/// A tool's references start from its own root, which is no longer the root. Their targets move to
/// `definitions`, under names that no other tool has.
fn hoist(root: &Value, tool: usize, definitions: &mut Map<String, Value>) -> Value {
    let mut targets = Vec::new();
    let rewritten = rewrite(root, root, tool, &mut targets);
    let mut next = 0;
    while let Some(&target) = targets.get(next) {
        definitions.insert(format!("t{tool}d{next}"), rewrite(target, root, tool, &mut targets));
        next += 1;
    }
    rewritten
}

fn rewrite<'a>(
    schema: &'a Value,
    root: &'a Value,
    tool: usize,
    targets: &mut Vec<&'a Value>,
) -> Value {
    let members = match schema {
        Value::Array(items) => {
            return items.iter().map(|item| rewrite(item, root, tool, targets)).collect();
        }
        Value::Object(members) => members,
        other => return other.clone(),
    };
    let mut rewritten = Map::new();
    for (key, value) in members {
        let value = match (key.as_str(), value) {
            ("$defs" | "definitions" | "$schema" | "$id", _) => continue,
            ("const" | "enum" | "default" | "examples", _) => value.clone(),
            // These keys are the tool's own names, and no keywords.
            ("properties", Value::Object(properties)) => properties
                .iter()
                .map(|(name, inner)| (name, rewrite(inner, root, tool, targets)))
                .collect(),
            ("$ref", _) => {
                let Some(target) =
                    value.as_str().and_then(|to| root.pointer(to.strip_prefix('#')?))
                else {
                    continue;
                };
                let known = targets.iter().position(|other| std::ptr::eq(*other, target));
                let place = known.unwrap_or(targets.len());
                targets.extend(known.is_none().then_some(target));
                format!("#/$defs/t{tool}d{place}").into()
            }
            _ => rewrite(value, root, tool, targets),
        };
        rewritten.insert(key.clone(), value);
    }
    rewritten.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn references_of_different_tools_stay_apart_and_may_loop() {
        let tool = |kind: &str| {
            let properties = json!({"definitions": {"$ref": "#/$defs/a"}, "next": {"$ref": "#"}, "far": {"$ref": "x"}});
            ToolSpec::new(
                kind,
                "",
                json!({"properties": properties, "$defs": {"a": {"type": kind}}}),
            )
        };
        let schema = schema(&[tool("string"), tool("integer")], true);
        let follow = |from: &Value| schema.pointer(&from["$ref"].as_str().unwrap()[1..]).unwrap();
        for call in schema["properties"]["tool_calls"]["items"]["anyOf"].as_array().unwrap() {
            let own = &call["properties"]["arguments"]["properties"];
            assert_eq!(follow(&own["definitions"])["type"], call["properties"]["name"]["const"]);
            assert_eq!(follow(&own["next"])["properties"], *own);
            assert_eq!(own["far"], json!({}));
        }
    }
}
