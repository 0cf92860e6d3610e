//! Clients of Messages and Responses in front of a Chat Completions backend.

use serde_json::{Value, json};

use crate::support::{
    MESSAGES, OSLO, Proxy, RESPONSES, Setup, Step, TASK, assert_has, calls_in, request,
    request_for, weather,
};

const FULL: &str = r#"{"error": {"code": 400, "message": "it exceeds the available context size",
    "type": "exceed_context_size_error", "n_prompt_tokens": 5000, "n_ctx": 4096}}"#;

#[tokio::test]
async fn the_corpus_gets_the_same_verdicts_in_every_protocol() {
    let proxy = Proxy::start().await;
    for line in include_str!("../fixtures/replies.jsonl").lines() {
        let case: Value = serde_json::from_str(line).unwrap();
        let finish_reason = case["finish_reason"].as_str().unwrap().to_owned();
        let steps = [
            Step::Reply { message: case["message"].clone(), finish_reason },
            Step::weather("Second Try"),
        ];
        let expected = match &case["expect"] {
            expect if expect["retry"] == true => (vec![weather("Second Try")], 2),
            expect => (expect["calls"].as_array().cloned().unwrap_or_default(), 1),
        };
        for (route, stream) in
            [(MESSAGES, false), (MESSAGES, true), (RESPONSES, false), (RESPONSES, true)]
        {
            let task = format!("{TASK} {}", case["expect"]["calls"]);
            let request = request_for(route, json!({"stream": stream})).to_string();
            let request = request.replace(&json!(TASK).to_string(), &json!(task).to_string());
            let (_, answer) = proxy.ask_at(route, &request.parse().unwrap(), &steps).await;
            let verdict = (calls_in(&answer), proxy.backend.seen().len());
            assert_eq!(verdict, expected, "{} at {route}, streamed: {stream}", case["id"]);
        }
    }
}

#[tokio::test]
async fn a_messages_history_keeps_its_thinking_images_and_failures() {
    let proxy = Setup::new()
        .flags("--backend vllm --model m")
        .config("policy.prerequisites.get_weather = ['git_status']")
        .start()
        .await;
    let image = json!({"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA"}});
    let result = json!({"type": "tool_result", "tool_use_id": "a", "is_error": true, "content": [{"type": "text", "text": "no"}, image]});
    let messages = json!([
        {"role": "user", "content": [{"type": "text", "text": "Go \"on\".", "cache_control": {"type": "ephemeral"}}]},
        {"role": "assistant", "content": [
            {"type": "thinking", "thinking": "Hm.", "signature": "s"},
            {"type": "tool_use", "id": "a", "name": "git_status", "input": {"n": 1.50}},
        ]},
        {"role": "user", "content": [result]},
    ]);
    let extra =
        json!({"messages": messages, "thinking": {"type": "enabled"}, "stop_sequences": ["X"]});
    let steps = [Step::weather("Oslo"), Step::text("<think>So.</think>I cannot.")];

    let (_, answer) = proxy.ask_at(MESSAGES, &request_for(MESSAGES, extra), &steps).await;

    let thinking = json!({"type": "thinking", "thinking": "So.", "signature": ""});
    assert_eq!(answer["content"], json!([thinking, {"type": "text", "text": "I cannot."}]));
    let sent = proxy.backend.seen().remove(0).json;
    let call = json!({"id": "a", "type": "function", "function": {"name": "git_status", "arguments": "{\"n\":1.5}"}});
    let expected = json!([
        {"role": "user", "content": "Go \"on\"."},
        {"role": "assistant", "content": "", "reasoning_content": "Hm.", "tool_calls": [call]},
        {"role": "tool", "content": "Error: no", "tool_call_id": "a"},
        {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:image/png;base64,AA"}}]},
    ]);
    assert_eq!(sent["messages"], expected);
    assert_eq!(
        (&sent["stop"], &sent["chat_template_kwargs"]),
        (&json!(["X"]), &json!({"enable_thinking": true}))
    );
}

#[tokio::test]
async fn namespaced_and_custom_tools_go_there_and_back() {
    let proxy = Proxy::start().await;
    let tools = json!([
        {"type": "namespace", "name": "goals", "description": "Aims.", "tools": [{"type": "function", "name": "get"}]},
        {"type": "custom", "name": "patch", "description": "Edits.", "format": {"definition": "start: x"}},
    ]);
    let steps = [Step::calls(&[("goals__get", "{}"), ("patch", r#"{"input": "a\n\"b\""}"#)])];
    let (_, first) = proxy
        .ask_at(RESPONSES, &request_for(RESPONSES, json!({"tools": tools, "stream": true})), &steps)
        .await;

    let [get, patch] = &first["output"].as_array().unwrap()[..] else { panic!("{first}") };
    assert_eq!((&get["namespace"], &get["name"]), (&json!("goals"), &json!("get")));
    assert_eq!((&patch["type"], &patch["input"]), (&json!("custom_tool_call"), &json!("a\n\"b\"")));
    assert_eq!(
        proxy.backend.seen()[0].json["tools"][1]["function"]["description"],
        "Edits.\n\nstart: x"
    );

    assert_eq!(proxy.backend.seen()[0].json["tools"][0]["function"]["description"], "Aims.");

    let image = json!([{"type": "input_image", "image_url": "data:,"}]);
    let input = json!([
        {"role": "developer", "content": "One."},
        {"role": "developer", "content": [{"type": "input_text", "text": "Two."}]},
        {"role": "user", "content": "Go."},
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}]},
        get,
        patch,
        {"type": "function_call_output", "call_id": get["call_id"], "output": image},
        {"type": "custom_tool_call_output", "call_id": patch["call_id"], "output": "done"},
    ]);
    proxy
        .ask_at(
            RESPONSES,
            &request_for(RESPONSES, json!({"tools": tools, "input": input})),
            &[Step::text("Done.")],
        )
        .await;

    let sent = proxy.backend.seen().remove(0);
    let roles: Vec<_> = sent.messages().iter().map(|message| message["role"].clone()).collect();
    assert_eq!(roles, ["system", "user", "assistant", "tool", "tool", "user"]);
    let (system, said) = (&sent.messages()[0], &sent.messages()[2]);
    assert_eq!(
        (&system["content"], &said["reasoning_content"]),
        (&json!("One.\n\nTwo."), &json!("Hm."))
    );
    assert_eq!(said["tool_calls"][0]["function"]["name"], "goals__get");
    assert_eq!(said["tool_calls"][1]["function"]["arguments"], r#"{"input":"a\n\"b\""}"#);
}

#[tokio::test]
async fn what_the_backend_cannot_carry_is_refused_by_name() {
    let proxy = Proxy::start().await;
    let block = json!([{"role": "user", "content": [{"type": "container_upload"}]}]);
    for (route, extra, name) in [
        (
            MESSAGES,
            json!({"tools": [{"type": "web_search_20250305", "name": "web_search"}]}),
            "web_search_20250305",
        ),
        (MESSAGES, json!({"mcp_servers": [{}]}), "`mcp_servers`"),
        (MESSAGES, json!({"messages": block}), "`container_upload`"),
        (MESSAGES, json!({"messages": [{"role": "user", "content": 1}]}), "`content` is malformed"),
        (RESPONSES, json!({"previous_response_id": "resp_1"}), "`previous_response_id`"),
        (RESPONSES, json!({"tools": [{"type": "web_search"}]}), "`web_search`"),
        (RESPONSES, json!({"input": [{"type": "item_reference", "id": "a"}]}), "`item_reference`"),
        (RESPONSES, json!({"input": 1}), "a string or a list"),
    ] {
        let (status, answer) = proxy.ask_at(route, &request_for(route, extra), &[]).await;
        assert_eq!((status, proxy.backend.seen().len()), (400, 0), "{answer}");
        assert_has(answer["error"]["message"].as_str().unwrap(), name);
    }
}

#[tokio::test]
async fn a_full_context_is_told_as_each_client_knows_it() {
    let (proxy, full) = (Proxy::start().await, [Step::raw(400, FULL)]);
    let streamed = |route| request_for(route, json!({"stream": true}));

    let (status, answer) = proxy.ask_at(MESSAGES, &streamed(MESSAGES), &full).await;
    assert_eq!(
        (status, &answer["error"]["message"]),
        (400, &json!("prompt is too long: 5000 tokens > 4096 maximum"))
    );
    for (request, expected) in
        [(streamed(RESPONSES), 200), (request_for(RESPONSES, json!({})), 400)]
    {
        let (status, answer) = proxy.ask_at(RESPONSES, &request, &full).await;
        assert_eq!(
            (status, &answer["error"]["code"]),
            (expected, &json!("context_length_exceeded"))
        );
    }
    assert_eq!(proxy.play(json!({}), &full).await.error["type"], "exceed_context_size_error");
}

#[tokio::test]
async fn a_held_reply_is_kept_alive_in_each_protocols_way() {
    let proxy = Setup::new().flags("--keep-alive 0.05").start().await;
    let stream = || json!({"stream": true});
    for (route, request, sign) in [
        ("/v1/chat/completions", request(stream()), ": waiting"),
        (MESSAGES, request_for(MESSAGES, stream()), "event: ping"),
        (RESPONSES, request_for(RESPONSES, stream()), "event: response.in_progress"),
    ] {
        let (tap, (start, end)) = (proxy.backend.tap(), OSLO.split_at(30));
        tap.say(start);
        let mut response = proxy.post_to(route, request).send().await.unwrap();
        assert_has(std::str::from_utf8(&response.chunk().await.unwrap().unwrap()).unwrap(), sign);
        tap.say(end);
        tap.finish();
        assert_has(&response.text().await.unwrap(), "Oslo");
    }
}

#[tokio::test]
async fn embeddings_and_completions_are_relayed() {
    let proxy = Proxy::start().await;
    for route in ["/v1/embeddings", "/v1/completions"] {
        let answer = proxy.ask_at(route, &json!({"input": "a"}), &[Step::raw(200, "[1]")]).await;
        let seen = proxy.backend.seen().remove(0);
        assert_eq!(
            (answer, &*seen.target, seen.json),
            ((200, json!([1])), route, json!({"input": "a"}))
        );
    }
}

#[tokio::test]
async fn tokens_are_counted_by_a_backend_that_can() {
    let proxy = Setup::new().flags("--backend llamaserver").start().await;
    let (route, request) =
        ("/v1/messages/count_tokens", request_for(MESSAGES, json!({"tools": []})));
    let steps = [Step::raw(200, r#"{"prompt": "p"}"#), Step::raw(200, r#"{"tokens": [1, 2, 3]}"#)];
    assert_eq!(proxy.ask_at(route, &request, &steps).await.1, json!({"input_tokens": 3}));
    assert!(proxy.ask_at(route, &request, &[]).await.1["input_tokens"].as_u64() > Some(3));
}

#[tokio::test]
async fn usage_shows_the_last_request_that_was_no_subagents() {
    let proxy = Setup::new().flags("--backend vllm --model m").start().await;
    let usage =
        async || proxy.client.get(format!("{}/forge/usage", proxy.url)).send().await.unwrap();
    assert_eq!(usage().await.status(), 204);
    proxy.backend.script(vec![Step::text("Hi."); 2]);
    proxy.backend.tells("/v1/models", 200, r#"{"data": [{"id": "m", "max_model_len": 1000}]}"#);
    for (header, extra) in [
        ("x-claude-code-session-id", json!({"tools": [], "stream": true})),
        ("x-claude-code-agent-id", json!({})),
    ] {
        proxy.post(request(extra)).header(header, "s1").send().await.unwrap().text().await.unwrap();
    }

    let mut snapshot: Value = serde_json::from_str(&usage().await.text().await.unwrap()).unwrap();

    assert!(snapshot["observed_at"].take().as_str().unwrap().ends_with('Z'));
    let expected = json!({
        "current_usage_tokens": 100, "context_window_tokens": 1000, "usage_percent": 10.0, "model": "m",
        "context_window_source": "backend_metadata", "observed_at": null,
        "session": {"id": "s1", "source": "claude_code"},
    });
    assert_eq!(snapshot, expected);
}

#[tokio::test]
async fn a_messages_content_reads_the_same_however_its_key_is_written() {
    let proxy = Proxy::start().await;
    proxy.backend.model(|_| Step::text("Hello."));
    let list = r#"[{"type": "text", "text": "[hi]"}]"#;
    for (member, status) in [
        (format!("\"content\"\r\n : {list}"), 200),
        (format!(r#""c\u006fntent": {list}"#), 200),
        (r#""content":"[hi]""#.to_owned(), 200),
        (format!(r#""content": "a", "content": {list}"#), 400),
        (r#""other": 1"#.to_owned(), 400),
    ] {
        let body = format!(r#"{{"messages": [{{"role": "user", {member}}}]}}"#);
        assert_eq!(
            proxy.post_to(MESSAGES, body).send().await.unwrap().status(),
            status,
            "{member}"
        );
        assert_eq!(proxy.backend.seen().pop().unwrap().messages()[0]["content"], "[hi]");
    }
}
