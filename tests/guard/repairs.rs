//! What is mended in a call, and what goes back to the model.

use forgeguard_core::{Call, Reply};
use serde_json::{Value, json};

use crate::support::{Proxy, Step, Verdict, assert_has, judge, tools, weather};

fn native(name: &str, arguments: &str, tools: &Value) -> Option<Vec<Value>> {
    let call = Call { name: name.into(), arguments: arguments.into(), ..Call::default() };
    match judge(&Reply { calls: vec![call], ..Reply::default() }, tools, &[]) {
        Verdict::Calls(calls, _) => Some(calls),
        _ => None,
    }
}

/// What `written` becomes as the optional argument `x` with this schema. `Some(None)` is dropped.
fn mended(schema: &Value, written: &Value) -> Option<Option<Value>> {
    let tree = json!({"type": "object", "properties": {
        "size": {"type": "integer"},
        "children": {"type": "array", "items": {"$ref": "#/$defs/tree"}},
    }});
    let parameters = json!({"properties": {"x": schema}, "$defs": {"tree": tree}});
    let tools = json!([{"function": {"name": "f", "parameters": parameters}}]);
    Some(native("f", &json!({"x": written}).to_string(), &tools)?[0]["arguments"].get("x").cloned())
}

fn list_of(kind: &str) -> Value {
    json!({"type": "array", "items": {"type": kind}})
}

fn closed(properties: Value) -> Value {
    json!({"type": "object", "properties": properties, "additionalProperties": false})
}

#[test]
fn a_value_with_one_reading_is_fitted_to_its_schema() {
    let big: Value = serde_json::from_str("1180591620717411303425").unwrap();
    let shape = |kind: &str, size: &str| json!({"type": "object", "properties": {"kind": {"const": kind}, "size": {"type": size}}});
    let untouched = json!({"type": "object", "properties": {
        "any": {"anyOf": [{"type": "integer"}, {"description": "anything"}]},
        "either": {"type": ["string", "integer"]},
        "max_size": {"type": "integer"},
        "n": {"type": "integer"},
    }});
    for (schema, written, meant) in [
        (json!({"type": "integer"}), json!(big.to_string()), big.clone()),
        (json!({"type": "string"}), big.clone(), json!(big.to_string())),
        (json!({"type": ["number", "null"]}), json!(" -1.5 "), json!(-1.5)),
        (json!({"type": "integer", "nullable": true}), json!("None"), json!(null)),
        (json!({"type": "boolean"}), json!("FALSE"), json!(false)),
        (json!({"enum": ["in_progress", "done"]}), json!("In Progress"), json!("in_progress")),
        (json!({"enum": [1, 2, "auto"]}), json!("2"), json!(2)),
        (json!({"oneOf": [{"const": "red"}, {"const": "blue"}]}), json!("Red"), json!("red")),
        (list_of("integer"), json!("7"), json!([7])),
        (list_of("integer"), json!("\"[\\\"1\\\", 2]\""), json!([1, 2])),
        (list_of("string"), json!("[id].tsx"), json!(["[id].tsx"])),
        (list_of("string"), json!({"item": ["a"]}), json!(["a"])),
        (list_of("object"), json!("{'a': 1, 'b': True}"), json!([{"a": 1, "b": true}])),
        (closed(json!({"maxSize": {}})), json!({"x": {"max_size": 1}}), json!({"maxSize": 1})),
        (
            closed(json!({"maxSize": {}})),
            json!({"max_size": 1, "other": null}),
            json!({"maxSize": 1}),
        ),
        (
            json!({"$ref": "#/$defs/tree"}),
            json!({"children": {"size": "1", "children": "[{\"size\": \"2\"}]"}}),
            json!({"children": [{"size": 1, "children": [{"size": 2}]}]}),
        ),
        (
            json!({"anyOf": [shape("shirt", "string"), shape("shoe", "integer")]}),
            json!({"kind": "Shoe", "size": "42"}),
            json!({"kind": "shoe", "size": 42}),
        ),
        (
            untouched,
            json!({"any": "1", "either": "2", "maxSize": "3", "n": "4"}),
            json!({"any": "1", "either": "2", "maxSize": "3", "n": 4}),
        ),
    ] {
        assert_eq!(mended(&schema, &written), Some(Some(meant)), "{written} for {schema}");
    }
}

#[test]
fn a_blank_that_an_optional_argument_does_not_allow_is_dropped() {
    for (schema, written) in [
        (json!({"type": "string"}), json!(null)),
        (json!({"type": "integer"}), json!("null")),
        (json!({"type": "string", "pattern": "^\\d+$"}), json!("")),
        (list_of("string"), json!("")),
    ] {
        assert_eq!(mended(&schema, &written), Some(None), "{written} for {schema}");
    }
}

#[test]
fn a_value_that_would_take_a_guess_is_retried() {
    for (schema, written) in [
        (json!({"type": "integer"}), json!("007")),
        (json!({"type": "integer"}), json!("1,000")),
        (json!({"type": "integer"}), json!("2.5")),
        (json!({"type": "integer"}), json!("(5)")),
        (json!({"type": "integer"}), json!(true)),
        (json!({"type": "number"}), json!("NaN")),
        (json!({"type": "boolean"}), json!("yes")),
        (json!({"type": "boolean"}), json!(1)),
        (json!({"type": "string"}), json!(1.5)),
        (json!({"type": "string"}), json!(["a", "b"])),
        (json!({"enum": ["A", "B"]}), json!("A-")),
        (json!({"enum": ["mb", "MB"]}), json!("Mb")),
        (json!({"enum": ["all", "some"]}), json!("None")),
        (list_of("string"), json!("a@example.com, b@example.com")),
        (list_of("string"), json!("[\"cut")),
        (closed(json!({"a_b": {}})), json!({"a_b": 1, "aB": 2})),
        (closed(json!({"a": {}})), json!({"a": 1, "force": false})),
    ] {
        assert_eq!(mended(&schema, &written), None, "{written} for {schema}");
    }
}

#[test]
fn a_call_that_the_backend_took_apart_wrongly_is_put_together() {
    for (name, arguments) in [
        ("get_weather{\"city\": \"Oslo\"}", ""),
        ("get_weather{\"city\":", " \"Oslo\"}"),
        ("get_weather(city='Oslo')", "{}"),
        ("get_weather[ARGS]", r#"{"city": "Oslo"}"#),
        ("get_weather\n<parameter=city>\nOslo\n</parameter>", "{}"),
        ("tool_call", r#"{"name": "get_weather", "arguments": {"city": "Oslo"}}"#),
        ("get_weather", r#"{"name": "get_weather", "parameters": "{\"city\": \"Oslo\"}"}"#),
        ("get_weather", r#"{"get_weather": {"City": "Oslo", "days": null}}"#),
        ("get_weather", r#"[{"city": "Oslo"}]"#),
        ("get_weather", r#"{"city": "Oslo", "city": "Oslo"}"#),
        ("get_weather", "{\"city\": \"Oslo\"</tool_call>"),
    ] {
        assert_eq!(
            native(name, arguments, &tools()),
            Some(vec![weather("Oslo")]),
            "{name} {arguments}"
        );
    }
}

#[test]
fn a_call_that_may_have_lost_a_part_is_retried() {
    for (name, arguments) in [
        ("get_weather", r#"{"city": "Oslo""#),
        ("get_weather", r#"{"city": "Oslo"},"#),
        ("get_weather", r#"{"city": "Oslo"}, "days": 3}"#),
        ("get_weather", r#"{"city": "Oslo"}{"days": 3}"#),
        ("get_weather", r#"{"city": "Oslo"} or Bergen"#),
        ("get_weather", r#"{"name": "read_file", "arguments": {"city": "Oslo"}}"#),
        ("get_weather(days=3)", r#"{"city": "Oslo"}"#),
        ("git_status<|x|>run_command", "{}"),
    ] {
        assert_eq!(native(name, arguments, &tools()), None, "{name} {arguments}");
    }
}

#[tokio::test]
async fn after_a_partial_repair_the_model_hears_only_of_what_is_left() {
    let proxy = Proxy::start().await;
    let first =
        Step::calls(&[("GetWeather", r#"{"city": "Oslo", "unit": "Celsius", "days": "99"}"#)]);
    proxy.play(json!({}), &[first, Step::weather("Oslo")]).await;
    let nudge = proxy.backend.last_heard();
    assert_has(&nudge, "`get_weather` got 99 for `days`");
    assert!(!nudge.contains("unit"), "{nudge}");
    assert_has(&proxy.log(), "repair noted name, repair noted arguments");
}
