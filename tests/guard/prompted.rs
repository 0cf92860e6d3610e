//! The ways in which the operator can have requests rewritten.

use serde_json::{Value, json};

use crate::support::{OSLO, Proxy, Setup, Step, assert_has, history, tools, weather};

async fn prompted(flags: &str) -> Proxy {
    Setup::new().flags("--backend-capability prompt").flags(flags).start().await
}

#[tokio::test]
async fn prompt_mode_sends_complete_schemas_as_text_and_no_tools() {
    let proxy = prompted("").await;
    let extra = json!({"tool_choice": "required", "parallel_tool_calls": true});
    assert_eq!(proxy.play_both(extra, &[Step::text(OSLO)]).await.calls, [weather("Oslo")]);

    let sent = &proxy.backend.seen()[0].json;
    assert_eq!(Vec::from_iter(sent.as_object().unwrap().keys()), ["model", "stream", "messages"]);
    assert_eq!(sent["messages"][0]["role"], "system");
    let prompt = sent["messages"][0]["content"].as_str().unwrap();
    for tool in tools().as_array().unwrap() {
        assert_has(prompt, &tool["function"]["parameters"].to_string());
    }
    assert!(prompt.ends_with("You must call a tool now."), "{prompt}");
}

#[tokio::test]
async fn prompt_mode_puts_past_calls_and_results_into_words() {
    let proxy = prompted("").await;
    let mut messages = history(&[("git_status", "{}", "clean")]);
    let part = json!({"type": "text", "text": "Be brief.", "cache_control": {}});
    messages[0] = json!({"role": "system", "content": [part]});
    messages.as_array_mut().unwrap().push(json!({"role": "tool", "content": "more"}));

    for tools in [tools(), Value::Null] {
        let extra = json!({"messages": messages, "tools": tools});
        assert_eq!(proxy.play(extra, &[Step::text("Clean.")]).await.text, "Clean.");
        let sent = proxy.backend.seen()[0].json["messages"].as_array().unwrap().clone();
        assert_eq!(sent[0]["content"].as_array().unwrap().last(), Some(&part));
        let expected = [
            json!({"role": "assistant", "content": r#"<tool_call>{"name":"git_status","arguments":{}}</tool_call>"#}),
            json!({"role": "user", "content": "<tool_response>\nclean\n</tool_response>\n<tool_response>\nmore\n</tool_response>"}),
        ];
        assert_eq!(sent[1..], expected);
    }
}

#[tokio::test]
async fn prompted_json_is_read_even_without_rescue_and_whatever_tool_it_names() {
    let proxy = prompted("--no-rescue").await;
    let steps = [Step::text(r#"{"name": "forecast", "arguments": {}}"#), Step::text(OSLO)];
    assert_eq!(proxy.play_both(json!({}), &steps).await.calls, [weather("Oslo")]);
    assert_has(&proxy.backend.last_heard(), "There is no tool named `forecast`");
    assert!(proxy.hears("[get_weather(city='Oslo')]").await.calls.is_empty());
}

#[tokio::test]
async fn prompt_mode_without_a_nudge_fails_closed() {
    let proxy = Setup::new()
        .config("backend_capability = 'prompt'\nplugins.nudges.enabled = false")
        .start()
        .await;
    assert_has(proxy.play(json!({}), &[]).await.error_message(), "`tool-prompt`");
}

#[tokio::test]
async fn the_respond_tool_is_offered_and_its_call_becomes_the_answer() {
    let config = "inject_respond_tool = true\npolicy.allowed_tools = ['get_weather']";
    let proxy = Setup::new().config(config).start().await;
    let respond = ("respond", r#"{"message": "It is cold."}"#);
    let offered = || {
        proxy.backend.seen()[0].json["tools"].as_array().unwrap().last().unwrap()["function"]["name"].clone()
    };

    for stream in [false, true] {
        let answer = proxy
            .play(json!({"stream": stream}), &[Step::text("Cold."), Step::calls(&[respond])])
            .await;
        assert_eq!(
            (&*answer.text, answer.calls.len(), &*answer.finish_reason),
            ("It is cold.", 0, "stop")
        );
        assert_eq!(offered(), "respond");
    }
    let mixed = Step::calls(&[respond, ("get_weather", r#"{"city": "Oslo"}"#)]);
    assert_eq!(proxy.play_both(json!({}), &[mixed]).await.calls, [weather("Oslo")]);

    proxy.play(json!({"tool_choice": "required"}), &[Step::weather("Oslo")]).await;
    assert_ne!(offered(), "respond");
}

#[tokio::test]
async fn a_clients_own_respond_tool_stays_the_clients() {
    let proxy = Setup::new().flags("--inject-respond-tool").start().await;
    let own = json!([{"function": {"name": "respond"}}]);
    let answer = proxy
        .play(json!({"tools": own}), &[Step::calls(&[("respond", r#"{"message": "Hi"}"#)])])
        .await;
    assert_eq!((answer.calls.len(), &proxy.backend.seen()[0].json["tools"]), (1, &own));
}

#[tokio::test]
async fn reasoning_replay_limits_the_reasoning_in_both_directions() {
    let mut messages = history(&[("git_status", "{}", "clean"), ("read_file", "{}", "text")]);
    (messages[1]["reasoning"], messages[3]["reasoning_content"]) = ("early".into(), "late".into());
    let reply = Step::text(&format!("<think>Hm.</think>{OSLO}"));
    for (flags, sent, text, reasoning) in [
        ("", [true, true], "", "Hm."),
        ("--reasoning-replay none", [false, false], "", ""),
        ("--reasoning-replay keep-last", [false, true], "", "Hm."),
        ("--reasoning-replay full", [true, true], "Hm.", ""),
    ] {
        let proxy = Setup::new().flags(flags).start().await;
        for stream in [false, true] {
            let answer = proxy
                .play(json!({"messages": messages, "stream": stream}), std::slice::from_ref(&reply))
                .await;
            assert_eq!((&*answer.text, &*answer.reasoning), (text, reasoning), "{flags}");
            assert_eq!(
                ["\"early\"", "\"late\""].map(|part| proxy.backend.seen()[0].text.contains(part)),
                sent
            );
        }
    }
}
