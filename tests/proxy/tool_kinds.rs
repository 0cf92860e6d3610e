//! Tools, items and blocks beyond plain functions and text, in each protocol.

use serde_json::{Value, json};

use crate::support::{
    MESSAGES, Proxy, RESPONSES, Step, TASK, assert_has, calls_in, request, request_for, tools,
    weather,
};

fn names(proxy: &Proxy) -> Vec<Value> {
    let sent = proxy.backend.seen().pop().unwrap().json;
    sent["tools"].as_array().unwrap().iter().map(|tool| tool["function"]["name"].clone()).collect()
}

#[tokio::test]
async fn a_custom_tool_of_chat_completions_goes_as_it_is_or_as_a_function() {
    let proxy = Proxy::start().await;
    let call =
        json!({"id": "a", "type": "custom", "custom": {"name": "sql", "input": "SELECT 'Oslo'"}});
    let past = json!({"id": "p", "type": "custom", "custom": {"name": "sql", "input": "SELECT 1"}});
    let messages = json!([{"role": "user", "content": TASK}, {"role": "assistant", "tool_calls": [past]}, {"role": "tool", "tool_call_id": "p", "content": "1"}]);
    let request = request(
        json!({"messages": messages, "tools": [tools()[0], {"type": "custom", "custom": {"name": "sql"}}]}),
    );
    let native =
        Step::Reply { message: json!({"tool_calls": [call]}), finish_reason: "tool_calls".into() };
    let translated = [
        Step::refusal(500, "Unsupported tool type"),
        Step::call("sql", json!({"input": "SELECT 'Oslo'"})),
    ];
    for (steps, kind) in [(&[native][..], "custom"), (&translated, "function")] {
        let (_, answer) = proxy.ask_at("/v1/chat/completions", &request, steps).await;
        assert_eq!(answer["choices"][0]["message"]["tool_calls"][0]["custom"], call["custom"]);
        let sent = proxy.backend.seen().pop().unwrap().json;
        assert_eq!(
            [&sent["tools"][1]["type"], &sent["messages"][1]["tool_calls"][0]["type"]],
            [kind; 2]
        );
    }
}

#[tokio::test]
async fn codex_can_search_its_tools_and_add_some_in_the_conversation() {
    let proxy = Proxy::start().await;
    let function = |name: &str| json!({"type": "function", "name": name, "parameters": {}});
    let search = json!({"type": "tool_search", "execution": "client", "parameters": {"properties": {"query": {}}}});
    let found = json!({"type": "tool_search_output", "call_id": "s", "tools": [function("mail"), function("read")]});
    let input = json!([
        {"type": "additional_tools", "role": "developer", "tools": [function("read"), search]},
        {"role": "user", "content": TASK},
        {"type": "tool_search_call", "call_id": "s", "arguments": {"query": "mail"}},
        found,
        {"type": "function_call_output", "name": "timer", "output": "Time is up."},
    ]);
    let steps = [Step::call("tool_search", json!({"query": "Oslo"}))];
    let (_, answer) = proxy
        .ask_at(RESPONSES, &json!({"model": "m", "input": input, "stream": true}), &steps)
        .await;
    let item = &answer["output"][0];
    assert_eq!(
        [&item["type"], &item["execution"], &item["arguments"]["query"]],
        ["tool_search_call", "client", "Oslo"]
    );
    assert_eq!(names(&proxy), ["read", "tool_search", "mail"]);
    let sent = proxy.backend.seen().remove(0);
    assert_eq!(sent.messages()[2]["content"], r#"{"tools":["mail","read"]}"#);
    assert_eq!(sent.messages()[3], json!({"role": "user", "content": "Time is up."}));
}

#[tokio::test]
async fn a_tool_that_a_messages_client_defers_is_offered_once_it_is_loaded() {
    let proxy = Proxy::start().await;
    let tool = |name: &str, is_deferred: bool| json!({"name": name, "input_schema": {}, "defer_loading": is_deferred});
    let call = json!({"type": "tool_use", "id": "a", "name": "Search", "input": {}});
    let result = json!({"type": "tool_result", "tool_use_id": "a", "content": [{"type": "tool_reference", "tool_name": "Mail"}]});
    let messages = json!([{"role": "user", "content": TASK}, {"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]);
    let hosted = json!({"type": "tool_search_tool_bm25_20251119", "name": "tool_search_tool_bm25"});
    for (search, offered) in
        [(tool("Search", false), ["Search", "Mail"]), (hosted, ["Mail", "Cron"])]
    {
        let extra = json!({"messages": messages, "tools": [search, tool("Mail", true), tool("Cron", true)]});
        proxy.ask_at(MESSAGES, &request_for(MESSAGES, extra), &[Step::text("Hi.")]).await;
        assert_eq!(names(&proxy), offered);
    }
}

#[tokio::test]
async fn a_search_result_reaches_the_model_and_a_stop_sequence_the_client() {
    let proxy = Proxy::start().await;
    let found = json!({"type": "search_result", "source": "wiki", "title": "Trip", "content": [{"type": "text", "text": "Oslo"}]});
    let request = request_for(
        MESSAGES,
        json!({"messages": [{"role": "user", "content": [found]}], "stop_sequences": ["END"]}),
    );
    assert_eq!(
        calls_in(&proxy.ask_at(MESSAGES, &request, &[Step::weather("Oslo")]).await.1),
        [weather("Oslo")]
    );
    assert_has(&proxy.backend.last_heard(), "Trip\n\nwiki\n\nOslo");

    let reply = json!({"choices": [{"message": {"content": "Hi."}, "finish_reason": "stop", "stop_reason": "END"}]});
    let (_, answer) = proxy.ask_at(MESSAGES, &request, &[Step::raw(200, &reply.to_string())]).await;
    assert_eq!([&answer["stop_reason"], &answer["stop_sequence"]], ["stop_sequence", "END"]);
}

#[tokio::test]
async fn a_messages_client_never_gets_an_id_that_its_conversation_has() {
    let proxy = Proxy::start().await;
    for (past, is_kept) in [("call_1", true), ("call_0", false)] {
        let call = json!({"type": "tool_use", "id": past, "name": "git_status", "input": {}});
        let result = json!({"type": "tool_result", "tool_use_id": past, "content": TASK});
        let messages = json!([{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]);
        let request = request_for(MESSAGES, json!({"messages": messages}));
        let (_, answer) = proxy.ask_at(MESSAGES, &request, &[Step::weather("Oslo")]).await;
        assert_eq!(answer["content"][0]["id"] == "call_0", is_kept);
    }
}
