//! Clients that speak Ollama's own API.

use serde_json::{Value, json};

use crate::support::{OSLO, Proxy, Setup, Step, assert_has, request};

const CHAT: &str = "/api/chat";

#[tokio::test]
async fn an_answer_is_streamed_as_lines_unless_the_client_says_no() {
    let proxy = Proxy::start().await;
    let step = Step::text(&format!("<think>Hm.</think>Looking.\n{OSLO}"));
    for (extra, is_stream) in [(json!({}), true), (json!({"stream": false}), false)] {
        proxy.backend.script([step.clone()]);
        let response = proxy.post_to(CHAT, request(extra)).send().await.unwrap();
        assert_eq!(response.headers()["content-type"] == "application/x-ndjson", is_stream);
        let text = response.text().await.unwrap();
        let records: Vec<Value> =
            text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        let all = |key| {
            records.iter().filter_map(|record| record["message"][key].as_str()).collect::<String>()
        };
        assert_eq!([all("thinking"), all("content").trim().into()], ["Hm.", "Looking."]);
        let calls: Vec<_> = records
            .iter()
            .filter_map(|record| record.pointer("/message/tool_calls/0/function"))
            .collect();
        assert_eq!(
            calls,
            [&json!({"index": 0, "name": "get_weather", "arguments": {"city": "Oslo"}})]
        );
        let (last, earlier) = records.split_last().unwrap();
        assert_eq!(
            json!([last["model"], last["done"], last["done_reason"], last["eval_count"]]),
            json!(["small", true, "stop", 10])
        );
        assert!(earlier.iter().all(|record| record["done"] == false));
    }
}

#[tokio::test]
async fn results_find_their_calls_and_options_their_names() {
    let proxy = Proxy::start().await;
    let call = |name| json!({"function": {"name": name, "arguments": {"n": 1}}});
    let asked = json!({
        "model": "small", "stream": false, "tools": [], "format": "json", "keep_alive": "5m",
        "options": {"temperature": 0.5, "num_predict": 7, "num_ctx": 8192, "num_gpu": 1},
        "messages": [
            {"role": "user", "content": "Look.", "images": ["/9j/4A"]},
            {"role": "assistant", "thinking": "Hm.", "tool_calls": [call("f"), call("g")]},
            {"role": "tool", "tool_name": "g", "content": "of g"},
            {"role": "tool", "content": "of f"},
            {"role": "tool", "content": "of none"},
        ],
    });
    let (status, _) = proxy.ask_at(CHAT, &asked, &[Step::text("{}")]).await;
    let sent = |id, name| json!({"id": id, "type": "function", "function": {"name": name, "arguments": "{\"n\":1}"}});
    let image = json!({"type": "image_url", "image_url": {"url": "data:image/jpeg;base64,/9j/4A"}});
    let expected = json!({
        "model": "small", "response_format": {"type": "json_object"}, "temperature": 0.5, "max_tokens": 7,
        "messages": [
            {"role": "user", "content": [{"type": "text", "text": "Look."}, image]},
            {"role": "assistant", "content": "", "reasoning_content": "Hm.", "tool_calls": [sent("call00001", "f"), sent("call00002", "g")]},
            {"role": "tool", "content": "of g", "tool_call_id": "call00002"},
            {"role": "tool", "content": "of f", "tool_call_id": "call00001"},
            {"role": "user", "content": "of none"},
        ],
    });
    assert_eq!((status, &proxy.backend.seen()[0].json), (200, &expected));

    let ollama = Setup::new().flags("--backend ollama").start().await;
    ollama
        .ask_at(CHAT, &asked, &[Step::raw(200, r#"{"message": {"content": "{}"}, "done": true}"#)])
        .await;
    let sent = &ollama.backend.seen()[0].json;
    assert_eq!(
        [&sent["options"], &sent["keep_alive"], &sent["format"]],
        [&asked["options"], &asked["keep_alive"], &asked["format"]]
    );
}

#[tokio::test]
async fn any_backends_models_are_described_and_errors_are_plain_strings() {
    let proxy = Proxy::start().await;
    proxy.backend.tells("/v1/models", 200, json!({"data": [{"id": "small"}]}));
    proxy.backend.has_context(4096);
    assert_eq!(proxy.get_json("/api/tags").await["models"][0]["model"], "small");
    assert_eq!(proxy.client.head(&proxy.url).send().await.unwrap().status(), 200);
    assert!(proxy.get_json("/api/version").await["version"].is_string());
    let (_, shown) = proxy.ask_at("/api/show", &json!({"model": "small"}), &[]).await;
    let architecture = shown["model_info"]["general.architecture"].as_str().unwrap();
    assert_eq!(shown["model_info"][format!("{architecture}.context_length")], 4096);
    assert_eq!(shown["capabilities"], json!(["completion", "tools"]));

    for (route, asked, status, cause) in [
        (CHAT, request(json!({})), 429, "slow down"),
        (CHAT, request(json!({"messages": [{"role": "bot"}]})), 400, "`role` is malformed"),
        (CHAT, request(json!({"format": "yaml"})), 400, "`format` is malformed"),
        ("/api/show", json!({}), 400, "name a `model`"),
        ("/api/pull", json!({}), 404, "Not found"),
    ] {
        let (given, body) = proxy.ask_at(route, &asked, &[Step::refusal(429, "slow down")]).await;
        assert_eq!(given, status);
        assert_has(body["error"].as_str().unwrap(), cause);
    }
}
