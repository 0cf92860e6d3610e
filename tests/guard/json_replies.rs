//! Answers that the client has asked to be JSON.

use serde_json::{Value, json};

use crate::support::{MESSAGES, Proxy, Step, assert_has, request_for, weather};

const GOOD: &str = r#"{"city":"Oslo","days":2}"#;

fn schema() -> Value {
    json!({"type": "object", "properties": {"city": {"type": "string"}, "days": {"type": "integer"}}, "required": ["city"]})
}

fn asking_for(schema: Value) -> Value {
    json!({"tools": null, "response_format": {"type": "json_schema", "json_schema": {"name": "trip", "schema": schema}}})
}

#[tokio::test]
async fn json_with_one_reading_is_repaired_and_any_other_is_asked_for_again() {
    let proxy = Proxy::start().await;
    for (written, inferences) in [
        (format!("```json\n{GOOD}\n```"), 1),
        (format!("Here it is [1]:\n{GOOD}\nIt fills {{name}} in."), 1),
        (format!("<think>Say {{\"city\": \"Bergen\"}}?</think>{GOOD}"), 1),
        ("{'city': 'Oslo', 'days': '2',}".into(), 1),
        (r#"{"city": "Bergen"} or {"city": "Paris"}"#.into(), 2),
        (r#"{"trip": {"city": "Bergen"}, "more": "#.into(), 2),
        (r#"{"days": 3}"#.into(), 2),
        ("Oslo, for two days.".into(), 2),
    ] {
        for stream in [false, true] {
            let mut extra = asking_for(schema());
            extra["stream"] = stream.into();
            let answer = proxy.play(extra, &[Step::text(&written), Step::text(GOOD)]).await;
            assert_eq!(
                (&*answer.text, proxy.backend.seen().len()),
                (GOOD, inferences),
                "{written}"
            );
        }
    }
    assert_has(&proxy.backend.last_heard(), "must be one JSON value");
    let any_json = json!({"tools": null, "response_format": {"type": "json_object"}});
    for (written, answer) in [
        ("I cannot say, see [1].", GOOD),
        ("- [ ] ask", GOOD),
        ("The list:\n[1, 2]\nEnjoy.", "[1,2]"),
    ] {
        assert_eq!(
            proxy.play(any_json.clone(), &[Step::text(written), Step::text(GOOD)]).await.text,
            answer
        );
    }
}

#[tokio::test]
async fn a_valid_answer_a_cut_one_and_a_call_go_as_they_are() {
    let proxy = Proxy::start().await;
    for (schema, written) in
        [(schema(), "{\n \"city\": \"Oslo\" }"), (json!({"type": "array"}), "[1, 2]")]
    {
        let answer = proxy.play(asking_for(schema), &[Step::text(written)]).await;
        assert_eq!((&*answer.text, answer.header("x-forge-outcome")), (written, "passed"));
    }
    let cut = Step::Reply { message: json!({"content": "{\"ci"}), finish_reason: "length".into() };
    let answer = proxy.play(asking_for(schema()), &[cut]).await;
    assert_eq!((&*answer.text, &*answer.finish_reason), ("{\"ci", "length"));
    let beside_tools = json!({"response_format": {"type": "json_object"}});
    assert_eq!(proxy.play(beside_tools, &[Step::weather("Oslo")]).await.calls, [weather("Oslo")]);
}

#[tokio::test]
async fn an_answer_that_stays_wrong_does_not_pass_for_json() {
    let proxy = Proxy::start().await;
    let request = request_for(
        MESSAGES,
        json!({"tools": [], "output_config": {"format": {"type": "json_schema", "schema": schema()}}}),
    );
    let (status, answer) = proxy.ask_at(MESSAGES, &request, &vec![Step::text("{}"); 4]).await;
    let notice = "{}\n\n[forgeguard: The model did not produce JSON in the requested format.]";
    assert_eq!((status, &answer["content"][0]["text"]), (200, &json!(notice)));
}
