//! Verdicts, retries and their budgets.

use serde_json::json;

use crate::support::{OSLO, Proxy, Setup, Step, assert_has, weather};

#[tokio::test]
async fn the_headers_say_what_it_took() {
    let proxy = Proxy::start().await;
    for (steps, outcome, attempts) in [
        (vec![Step::weather("Oslo")], "passed", "1"),
        (vec![Step::text(OSLO)], "repaired", "1"),
        (vec![Step::calls(&[("nothing", "{}")]), Step::weather("Oslo")], "retried", "2"),
    ] {
        let answer = proxy.play_both(json!({}), &steps).await;
        assert_eq!(answer.calls, [weather("Oslo")]);
        assert_eq!(
            (answer.header("x-forge-outcome"), answer.header("x-forge-attempts")),
            (outcome, attempts)
        );
    }
}

#[tokio::test]
async fn a_nudge_names_the_exact_fault() {
    let proxy = Proxy::start().await;
    for (name, arguments, parts) in [
        ("forecast", "{}", &["`forecast`", "get_weather"][..]),
        ("get_weather", "{}", &["\"city\" is a required property"]),
        ("get_weather", r#"{"city": "Oslo", "days": 99}"#, &["99", "`days`", "14"]),
        ("get_weather", "Oslo, please", &["one JSON object", "Oslo, please"]),
    ] {
        proxy
            .play_both(json!({}), &[Step::calls(&[(name, arguments)]), Step::weather("Oslo")])
            .await;
        parts.iter().for_each(|part| assert_has(&proxy.backend.last_heard(), part));
    }
}

#[tokio::test]
async fn a_retry_only_appends_and_answers_every_call() {
    let proxy = Proxy::start().await;
    let batch = Step::calls(&[("git_status", "{}"), ("get_weather", "{}")]);
    let answer = proxy.play_both(json!({"seed": 7}), &[batch, Step::weather("Oslo")]).await;
    assert_eq!(answer.calls, [weather("Oslo")]);

    let seen = proxy.backend.seen();
    let mut retry = seen[1].json.clone();
    let appended = retry["messages"].as_array_mut().unwrap().split_off(1);
    assert_eq!(retry, seen[0].json);
    let answered: Vec<_> =
        appended.iter().map(|message| message["tool_call_id"].as_str()).collect();
    assert_eq!(answered, [None, Some("call_0"), Some("call_1")]);
}

#[tokio::test]
async fn tool_choice_is_enforced() {
    let proxy = Proxy::start().await;
    let named = json!({"type": "function", "function": {"name": "get_weather"}});
    let two = Step::calls(&[("git_status", "{}"), ("read_file", r#"{"path": "a"}"#)]);
    for (extra, first) in [
        (json!({"tool_choice": "required"}), Step::text("It is cold.")),
        (json!({"tool_choice": named}), Step::calls(&[("git_status", "{}")])),
        (json!({"parallel_tool_calls": false}), two),
    ] {
        let answer = proxy.play_both(extra, &[first, Step::weather("Oslo")]).await;
        assert_eq!((answer.calls, &*answer.text), (vec![weather("Oslo")], ""));
    }
    let answer = proxy
        .play_both(json!({"tool_choice": "none"}), &[Step::weather("Oslo"), Step::text(OSLO)])
        .await;
    assert_eq!((&*answer.text, answer.calls.len()), (OSLO, 0));
}

#[tokio::test]
async fn when_a_budget_is_spent_the_client_gets_text_and_no_call() {
    let (unknown, invalid) =
        (Step::calls(&[("nothing", "{}")]), Step::calls(&[("get_weather", "{}")]));
    for (flags, step, inferences) in [
        ("", &unknown, 4),
        ("", &invalid, 3),
        ("--max-retries 0", &unknown, 1),
        ("--max-tool-errors 0", &invalid, 1),
    ] {
        let proxy = Setup::new().flags(flags).start().await;
        let answer = proxy.play_both(json!({}), &vec![step.clone(); 9]).await;
        assert_eq!(proxy.backend.seen().len(), inferences, "{flags}");
        assert_eq!(
            (answer.status, answer.calls.len(), answer.header("x-forge-outcome")),
            (200, 0, "exhausted")
        );
        assert_has(&answer.text, "did not produce a valid tool call");
    }
}

#[tokio::test]
async fn a_sloppy_schema_is_warned_about_once_and_checked_as_far_as_it_goes() {
    let proxy = Proxy::start().await;
    let parameters =
        json!({"type": "dict", "properties": {"city": {"type": "str"}}, "required": ["city"]});
    let tools = json!([{"type": "function", "function": {"name": "get_weather", "parameters": parameters}}]);
    let steps = [Step::calls(&[("get_weather", "{}")]), Step::weather("Oslo")];
    assert_eq!(proxy.play_both(json!({"tools": tools}), &steps).await.calls, [weather("Oslo")]);
    assert_eq!(proxy.log().matches("cannot be checked").count(), 1);
}
