//! HTTP on both sides: what passes through, and how failures are told.

use serde_json::json;

use crate::support::{Answer, Backend, Proxy, Setup, Step, assert_has, request, weather};

#[tokio::test]
async fn a_request_reaches_the_backend_byte_for_byte() {
    let proxy = Proxy::start().await;
    let body = format!("{:#}", request(json!({"top_k": 40, "x": [1.50, null]})));
    proxy.backend.script([Step::weather("Oslo")]);
    let answer = Answer::read(proxy.post(&body).send().await.unwrap()).await;
    assert_eq!((answer.calls, answer.call_ids), (vec![weather("Oslo")], vec!["call_0".to_owned()]));
    assert_eq!(answer.usage["total_tokens"], 110);
    assert_eq!(proxy.backend.seen()[0].text, body);
}

#[tokio::test]
async fn the_reply_to_a_request_without_tools_is_relayed_untouched() {
    let proxy = Proxy::start().await;
    let reply =
        r#"{ "choices": [{"message": {"content": "<think>a</think><tool_call>"}}], "n": 1.50 }"#;
    proxy.backend.script([Step::raw(200, reply)]);
    let response = proxy.post(request(json!({"tools": []}))).send().await.unwrap();
    assert_eq!(response.text().await.unwrap(), reply);
}

#[tokio::test]
async fn a_bad_request_is_refused_before_the_backend_hears_of_it() {
    let proxy = Setup::new().flags("--max-body-mib 1").start().await;
    let with = |extra| request(extra).to_string();
    let unknown_choice = json!({"type": "function", "function": {"name": "nothing"}});
    for (body, status, cause) in [
        ("{".to_owned(), 400, "malformed"),
        ("[]".to_owned(), 400, "expected an object"),
        ("{}".to_owned(), 400, "`messages` is missing"),
        (format!(r#"{{"messages": [], "x": {}"#, "[".repeat(100_000)), 400, "EOF while parsing"),
        (
            format!(r#"{{"messages": [], "x": {}{}}}"#, "[".repeat(100_000), "]".repeat(100_000)),
            400,
            "120 levels deep",
        ),
        (with(json!({"messages": ["hi"]})), 400, "a list of objects"),
        (with(json!({"tools": "all"})), 400, "`tools` is malformed"),
        (with(json!({"tools": vec![json!({}); 1025]})), 400, "more than 1024 tools"),
        (with(json!({"tool_choice": unknown_choice})), 400, "not in `tools`"),
        (with(json!({"n": 2})), 400, "`n` must be 1"),
        (with(json!({"padding": " ".repeat(1 << 20)})), 413, "--max-body-mib"),
    ] {
        let answer = Answer::read(proxy.post(body).send().await.unwrap()).await;
        assert_eq!(
            (answer.status, &answer.error["type"]),
            (status, &json!("invalid_request_error"))
        );
        assert_has(answer.error_message(), cause);
    }
    assert!(proxy.backend.seen().is_empty());
}

#[tokio::test]
async fn a_backends_status_message_and_retry_after_reach_the_client() {
    let proxy = Proxy::start().await;
    let busy = http::Response::builder().status(429).header("retry-after", "7");
    let busy = Step::Raw(busy.body(r#"{"error": {"message": "slow down"}}"#.into()).unwrap());
    for extra in [json!({}), json!({"stream": true}), json!({"tools": null})] {
        let answer = proxy.play(extra, std::slice::from_ref(&busy)).await;
        assert_eq!(
            (answer.status, answer.header("retry-after"), answer.error_message()),
            (429, "7", "slow down")
        );
    }
}

#[tokio::test]
async fn a_backend_that_talks_nonsense_too_much_or_not_at_all_is_a_gateway_error() {
    let proxy = Proxy::start().await;
    for (step, cause) in [
        (Step::raw(200, "<html>"), "not a chat completion"),
        (Step::raw(200, "{}"), "it has no choices"),
        (Step::text(&"a".repeat(9 << 20)), "larger than 8 MiB"),
    ] {
        let answer = proxy.play(json!({}), &[step]).await;
        assert_eq!(answer.status, 502);
        assert_has(answer.error_message(), cause);
    }

    let proxy = Setup::new().flags("--backend-timeout 0.2").start().await;
    let _silent = proxy.backend.tap();
    assert_eq!(proxy.chat(&request(json!({}))).await.status, 504);
}

#[tokio::test]
async fn health_is_the_proxys_own_and_metadata_is_relayed() {
    let proxy = Proxy::start().await;
    let get = async |target: &str| {
        let response = proxy.client.get(format!("{}{target}", proxy.url)).send().await.unwrap();
        (response.status().as_u16(), response.text().await.unwrap())
    };
    assert_eq!(get("/forge/health").await, (200, r#"{"status":"ok"}"#.into()));
    assert_eq!(get("/slots").await.0, 404);
    for target in ["/health", "/v1/health", "/v1/models", "/models", "/props?model=a"] {
        proxy.backend.script([Step::raw(503, "loading")]);
        proxy.backend.tells(target, 503, "loading");
        assert_eq!(get(target).await, (503, "loading".into()));
        assert_eq!(
            proxy
                .backend
                .seen()
                .pop()
                .map(|seen| seen.target)
                .or(proxy.backend.asked().pop())
                .unwrap(),
            target
        );
    }
}

#[tokio::test]
async fn the_clients_key_is_passed_on_unless_the_proxy_has_its_own() {
    for (flags, sent) in
        [("", "Bearer theirs"), ("--verbose --backend-api-key s3cret", "Bearer s3cret")]
    {
        let proxy = Setup::new().flags(flags).start().await;
        proxy.backend.script([Step::raw(401, &format!("wrong key: {sent}"))]);
        let post = proxy.post(request(json!({}))).bearer_auth("theirs").header("cookie", "a=b");
        let answer = Answer::read(post.send().await.unwrap()).await;

        let headers = &proxy.backend.seen()[0].headers;
        assert_eq!(
            (headers["authorization"].to_str().unwrap(), headers.get("cookie")),
            (sent, None)
        );
        assert!(!format!("{answer:?}{}", proxy.log()).contains("s3cret"));
    }
}

#[tokio::test]
async fn a_request_is_fitted_to_the_kind_of_backend() {
    let llama = Setup::new().flags("--backend llamaserver").start().await;
    llama.play(json!({}), &[Step::weather("Oslo")]).await;
    assert_eq!(llama.backend.seen()[0].json["cache_prompt"], true);

    let vllm = Setup::new().flags("--backend vllm").start().await;
    vllm.backend.tells("/v1/models", 200, r#"{"data": [{"id": "served"}]}"#);
    vllm.play(json!({}), &[Step::weather("Oslo")]).await;
    assert_eq!(vllm.backend.seen()[0].json["model"], "served");
}

#[tokio::test]
async fn backend_port_replaces_the_urls() {
    let other = Backend::start().await;
    other.script([Step::weather("Oslo")]);
    let proxy =
        Setup::new().flags(&format!("--backend-port {}", other.address.port())).start().await;
    assert_eq!(proxy.chat(&request(json!({}))).await.calls, [weather("Oslo")]);
}

#[tokio::test]
async fn a_connection_that_the_backend_has_just_closed_is_tried_once_more() {
    let proxy = Proxy::start().await;
    let answer = proxy
        .play(json!({}), &[Step::call("tides", json!({})), Step::HangUp, Step::weather("Oslo")])
        .await;
    assert_eq!(answer.calls, [weather("Oslo")]);
    assert_eq!(
        proxy.play(json!({}), &[Step::HangUp, Step::HangUp, Step::weather("Oslo")]).await.status,
        502
    );
}
