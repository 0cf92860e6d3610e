//! What works with no guard works through the proxy.

use serde_json::{Value, json};

use crate::support::{Proxy, Setup, Step, assert_has, history, weather};

fn offering(parameters: Value) -> Value {
    json!({"tools": [{"type": "function", "function": {"name": "f", "parameters": parameters}}]})
}

#[tokio::test]
async fn the_tests_can_be_run_again_after_an_edit() {
    let proxy = Proxy::start().await;
    let test = r#"{"command": "make test"}"#;
    let messages = history(&[("run_command", test, "1 of 9 wrong"), ("edit_file", "{}", "ok")]);
    let steps = [Step::text("Let me run the tests again."), Step::calls(&[("run_command", test)])];
    assert_eq!(proxy.play_both(json!({"messages": messages}), &steps).await.calls.len(), 1);
}

#[tokio::test]
async fn a_repeat_of_what_ran_before_another_call_of_its_step_is_queried_and_not_dropped() {
    let test = r#"{"command": "make test"}"#;
    let mut messages = history(&[("run_command", test, "1 of 9 wrong"), ("edit_file", "{}", "ok")]);
    let edit = messages.as_array_mut().unwrap().remove(3)["tool_calls"][0].take();
    messages[1]["tool_calls"].as_array_mut().unwrap().push(edit);
    let again = Step::calls(&[("run_command", test)]);
    let steps = [Step::text("Let me run the tests again."), again.clone(), again];
    let answer = Proxy::start().await.play_both(json!({"messages": messages}), &steps).await;
    assert_eq!(answer.calls.len(), 1);
}

#[tokio::test]
async fn an_announced_call_is_retried_like_any_other_and_the_announcement_is_the_fallback() {
    let proxy = Proxy::start().await;
    let (announcement, wrong) = (Step::text("Let me check."), Step::call("launch", json!({})));
    let steps = [announcement.clone(), wrong.clone(), Step::weather("Oslo")];
    assert_eq!(proxy.play_both(json!({}), &steps).await.calls, [weather("Oslo")]);
    let steps = [announcement, wrong.clone(), wrong.clone(), wrong];
    assert_eq!(proxy.play_both(json!({}), &steps).await.text, "Let me check.");
}

#[tokio::test]
async fn a_doubt_costs_one_retry_and_no_more() {
    let proxy = Proxy::start().await;
    let polled = json!({"messages": history(&[("git_status", "{}", "running"); 5])});
    let poll = Step::calls(&[("git_status", "{}")]);
    for second in [poll.clone(), Step::call("launch", json!({})), Step::raw(503, "")] {
        let answer = proxy.play_both(polled.clone(), &[poll.clone(), second]).await;
        assert_eq!(
            (&answer.calls[0]["name"], proxy.backend.seen().len()),
            (&json!("git_status"), 2)
        );
    }
    let answer = proxy.play(json!({}), &vec![Step::text("Let me check."); 4]).await;
    assert_eq!((&*answer.text, proxy.backend.seen().len()), ("Let me check.", 2));
}

#[tokio::test]
async fn a_model_is_not_blamed_for_its_tools_schema() {
    let proxy = Proxy::start().await;
    let with_default = json!({"type": "integer", "default": 3});
    let own_default = json!({"enum": ["celsius"], "default": "auto"});
    let unsatisfiable = json!({"type": "array", "enum": ["a", "b"]});
    for (schema, sent, delivered) in [
        (with_default, json!({}), json!({"x": 3})),
        (own_default, json!({"x": "auto"}), json!({"x": "auto"})),
        (unsatisfiable, json!({"x": ["a"]}), json!({"x": ["a"]})),
    ] {
        let extra = offering(json!({"properties": {"x": schema}, "required": ["x"]}));
        let answer = proxy.play_both(extra, &[Step::call("f", sent)]).await;
        assert_eq!(answer.calls, [json!({"name": "f", "arguments": delivered})]);
    }
}

#[tokio::test]
async fn calls_joined_by_semicolons_are_read() {
    let call = |city| json!({"name": "get_weather", "parameters": {"city": city}});
    let answer = Proxy::start().await.hears(&format!("{}; {}", call("Oslo"), call("Paris"))).await;
    assert_eq!(answer.calls, [weather("Oslo"), weather("Paris")]);
}

#[tokio::test]
async fn a_client_that_asks_for_prose_gets_it_whatever_the_rule_for_text_replies() {
    let ask = "Write a summary of the conversation so far. Do not call any tools.";
    let extra = json!({"messages": [{"role": "user", "content": ask}]});
    let summary = "We fixed a bug. Let me run the tests.";
    for flags in ["", "--text-replies retry", "--inject-respond-tool"] {
        let proxy = Setup::new().flags(flags).start().await;
        let answer = proxy.play_both(extra.clone(), &[Step::text(summary)]).await;
        assert_eq!((&*answer.text, proxy.backend.seen().len()), (summary, 1));
    }
}

#[tokio::test]
async fn a_retry_that_overflows_the_context_is_not_the_clients_error() {
    let proxy = Proxy::start().await;
    let overflow = r#"{"error": {"type": "exceed_context_size_error", "message": "the request exceeds the available context size"}}"#;
    let answer =
        proxy.play(json!({}), &[Step::call("launch", json!({})), Step::raw(400, overflow)]).await;
    assert_eq!((answer.status, answer.header("x-forge-outcome")), (200, "exhausted"));
    assert_has(&answer.text, "No tool call was made");
    assert_eq!(proxy.play(json!({}), &[Step::raw(400, overflow)]).await.status, 400);
}

#[tokio::test]
async fn a_checking_validator_is_handed_only_calls_that_fit_their_schemas() {
    let proxy = Setup::new().guest("unruly").start().await;
    let invalid = Step::call("get_weather", json!({"city": "@validator trap", "days": 99}));
    let answer = proxy.play_both(json!({}), &[invalid, Step::weather("Oslo")]).await;
    assert_eq!(answer.calls, [weather("Oslo")]);
    assert!(!proxy.log().contains("WARN"), "{}", proxy.log());
}

#[tokio::test]
async fn a_placeholder_key_is_a_word_like_any_other() {
    for key in ["ollama", "lm-studio", "sk-no-key-required"] {
        let proxy = Setup::new().flags(&format!("--backend-api-key {key}")).start().await;
        assert_eq!(proxy.play_both(json!({}), &[Step::weather(key)]).await.calls, [weather(key)]);
        assert_eq!(proxy.play(json!({"tools": []}), &[Step::text(key)]).await.text, key);
    }
}
