//! How much of a reply is rescued, repaired and explained.

use forgeguard_core::{Call, Reply};
use serde_json::{Map, Value, json};

use super::nested;
use crate::support::{OSLO, Proxy, Step, Verdict, assert_has, judge, text_reply, tools};

fn offer(name: &str, parameters: Value) -> Value {
    json!([{"type": "function", "function": {"name": name, "parameters": parameters}}])
}

fn native(arguments: impl ToString, parameters: Value) -> Verdict {
    let call = Call { name: "f".into(), arguments: arguments.to_string(), ..Call::default() };
    judge(&Reply { calls: vec![call], ..Reply::default() }, &offer("f", parameters), &[])
}

fn written(text: &str, tools: &Value) -> Verdict {
    judge(&text_reply(text), tools, &[])
}

#[track_caller]
fn assert_retried_past(limit: usize, verdict: impl Fn(usize) -> Verdict) {
    assert!(matches!(verdict(limit), Verdict::Calls(..)), "{limit} is too much");
    assert!(verdict(limit + 1) == Verdict::Retry, "{limit} is not the limit");
}

#[test]
fn a_text_with_too_many_calls_markers_or_levels_is_retried() {
    assert_retried_past(512, |calls| written(&OSLO.repeat(calls), &tools()));
    assert_retried_past(2048, |markers| {
        written(&format!("{}\n{OSLO}", "The <tool_call> tag. ".repeat(markers)), &tools())
    });
    assert_retried_past(100, |levels| {
        let call = json!({"name": "f", "arguments": {"x": nested(levels - 2, json!(1))}});
        written(&format!("<tool_call>{call}</tool_call>"), &offer("f", json!({})))
    });
}

#[test]
fn the_bundled_plugins_cope_with_a_call_that_fills_the_reply() {
    let markdown = "# A\n\n> `b`\n\n```sh\nc\n```\n".repeat(280_000) + "End.";
    let call = format!(
        "<function=write_file><parameter=path>a</parameter><parameter=content>{markdown}</parameter></function>"
    );
    let Verdict::Calls(calls, _) = written(&call, &tools()) else { panic!() };
    assert!(calls[0]["arguments"]["content"] == markdown);

    let row = json!({"properties": {"n": {"type": "integer"}}});
    let schema = json!({"properties": {"rows": {"type": "array", "items": row}}});
    let rows = |last: Value| {
        let numbers = std::iter::repeat_n(json!(1), 200_000).chain([last]);
        json!({"rows": numbers.map(|n| json!({"n": n})).collect::<Value>()})
    };
    let Verdict::Calls(calls, _) = native(rows("1".into()), schema) else { panic!() };
    assert!(calls[0]["arguments"] == rows(1.into()));
}

#[test]
fn a_name_outside_json_is_read_up_to_128_bytes() {
    let is_read = |bytes| {
        let name = "n".repeat(bytes);
        let verdict = written(&format!("[TOOL_CALLS]{name}[ARGS]{{}}"), &offer(&name, json!({})));
        matches!(verdict, Verdict::Calls(..))
    };
    assert_eq!([128, 129].map(is_read), [true, false]);
}

#[test]
fn a_tag_is_read_up_to_256_bytes() {
    let verdict = |bytes: usize| {
        let key = "k".repeat(bytes - "<parameter=>".len());
        let call = format!("<function=f><parameter={key}>1</parameter></function>");
        written(&call, &offer("f", json!({"required": [key]})))
    };
    assert_retried_past(256, verdict);
}

#[test]
fn markup_that_takes_too_much_rereading_is_retried() {
    // Each mention opens a value that runs to the end, and so costs a reading of all 16 KiB.
    let verdict = |mentions: usize| {
        let start = "`<function=read_file><parameter=path>` opens it.\n".repeat(mentions);
        let padding = "x".repeat((16 << 10) - start.len() - OSLO.len() - 1);
        written(&format!("{start}{padding}\n{OSLO}"), &tools())
    };
    assert_retried_past(16, verdict);
}

#[test]
fn arguments_that_are_too_deep_or_too_tangled_are_retried() {
    assert_retried_past(127, |levels| {
        native(json!({"x": nested(levels - 1, json!(1))}), json!({}))
    });
    assert_retried_past(64, |levels| {
        let tree = json!({"type": ["array", "integer"], "items": {"$ref": "#/properties/x"}});
        native(json!({"x": nested(levels - 1, json!("1"))}), json!({"properties": {"x": tree}}))
    });
    assert_retried_past(64, |objects| {
        native((0..objects).map(|n| json!({"n": n}).to_string()).collect::<String>(), json!({}))
    });
    assert_retried_past(4, |encodings| {
        let encode = |value: Value, _| value.to_string().into();
        native((0..encodings).fold(json!({"n": 1}), encode), json!({}))
    });
}

#[test]
fn a_repair_follows_references_through_256_parts_of_a_schema() {
    assert_retried_past(256, |parts| {
        let link = |to: usize| json!({"$ref": format!("#/$defs/{to}")});
        let mut chain: Map<_, _> = (2..parts).map(|n| (n.to_string(), link(n + 1))).collect();
        chain.insert(parts.to_string(), json!({"type": "integer"}));
        native(json!({"x": "1"}), json!({"properties": {"x": link(2)}, "$defs": chain}))
    });
}

#[test]
fn of_a_schema_with_over_64_broken_keywords_only_required_is_checked() {
    let verdict = |broken: usize, arguments: Value| {
        let mut properties: Map<_, _> =
            (0..broken).map(|n| (format!("p{n}"), json!({"type": "dict"}))).collect();
        properties.insert("n".into(), json!({"maximum": 1}));
        native(arguments, json!({"properties": properties, "required": ["n"]}))
    };
    assert_eq!(verdict(64, json!({"n": 2})), Verdict::Retry);
    assert!(matches!(verdict(65, json!({"n": 2})), Verdict::Calls(..)));
    assert_eq!(verdict(65, json!({})), Verdict::Retry);
}

#[test]
fn a_reply_of_over_400_bytes_is_more_than_an_announcement() {
    let verdict =
        |bytes: usize| written(&format!("{:x>bytes$}", ". Let me check the file."), &tools());
    assert_eq!(verdict(400), Verdict::Retry);
    assert!(matches!(verdict(401), Verdict::Text(_)));
}

#[tokio::test]
async fn a_nudge_names_8_problems_and_a_constraint_allows_8_calls() {
    let proxy = Proxy::start().await;
    let required: Vec<_> = (0..9).map(|n| format!("p{n}")).collect();
    let extra = json!({"tools": offer("f", json!({"required": required}))});
    // Each call has nine problems, and one nudge is for both.
    let call = r#"<tool_call>{"name": "f", "arguments": {}}</tool_call>"#;
    for step in [Step::calls(&[("f", "{}")]), Step::text(&call.repeat(2))] {
        proxy.play(extra.clone(), &vec![step; 3]).await;
        assert_eq!(proxy.backend.last_heard().matches("is a required property").count(), 8);
    }
    let format = &proxy.backend.seen()[2].json["response_format"];
    assert_eq!(format["json_schema"]["schema"]["properties"]["tool_calls"]["maxItems"], 8);
}

#[tokio::test]
async fn a_nudge_quotes_200_bytes_of_a_value_and_600_of_a_schema() {
    let proxy = Proxy::start().await;
    let schema = json!({"title": "y".repeat(700), "type": "integer"});
    let extra = json!({"tools": offer("f", json!({"properties": {"n": schema}}))});
    let steps = ["z".repeat(700).into(), json!(1)].map(|n: Value| Step::call("f", json!({"n": n})));
    proxy.play(extra, &steps).await;
    for quote in [format!(r#"{:z<200}…"#, '"'), format!(r#"{:y<600}…"#, r#"{"title":""#)] {
        assert_has(&proxy.backend.last_heard(), &quote);
    }
}
