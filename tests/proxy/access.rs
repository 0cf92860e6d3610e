//! Credentials, callers, browsers, the queue, and what metrics and logs give away.

use serde_json::{Value, json};

use crate::support::{MESSAGES, OSLO, Proxy, Setup, Step, assert_has, request, request_for, until};

const CHAT: &str = "/v1/chat/completions";
const CALLERS: &str = "audit_log = 'audit.jsonl'
    callers.ann = { key_env = 'ANN', allowed_tools = ['git_status'] }
    callers.bob = { key_env = 'BOB', requests_per_minute = 1 }";

impl Proxy {
    async fn send_with(
        &self,
        route: &str,
        headers: &[(&str, &str)],
        steps: &[Step],
    ) -> reqwest::Response {
        self.backend.script(steps.to_vec());
        let body = if route == CHAT { request(json!({})) } else { request_for(route, json!({})) };
        let post = self.post_to(route, body);
        headers
            .iter()
            .fold(post, |post, (name, value)| post.header(*name, *value))
            .send()
            .await
            .unwrap()
    }

    pub(crate) async fn get(&self, route: &str) -> reqwest::Response {
        self.client.get(format!("{}{route}", self.url)).send().await.unwrap()
    }

    /// The two headers as the backend got them, or `None` if it was not called.
    fn keys_seen(&self) -> Option<[Option<String>; 2]> {
        let headers = self.backend.seen().pop()?.headers;
        Some(
            ["authorization", "x-api-key"]
                .map(|name| headers.get(name).map(|value| value.to_str().unwrap().into())),
        )
    }
}

#[tokio::test]
async fn one_credential_reaches_the_backend_in_its_own_slot() {
    let (openai, anthropic) =
        (Proxy::start().await, Setup::new().flags("--backend anthropic").start().await);
    let (bearer, key) = (("authorization", "bearer k"), ("x-api-key", "k"));
    for (proxy, route, headers, expected) in [
        (&openai, CHAT, &[key][..], Some([None, Some("k")])),
        (&openai, CHAT, &[bearer, key], Some([Some("bearer k"), Some("k")])),
        (&openai, CHAT, &[("authorization", "Bearer "), key], Some([None, Some("k")])),
        (&openai, MESSAGES, &[bearer, key], Some([Some("Bearer k"), None])),
        (&anthropic, CHAT, &[bearer], Some([None, Some("k")])),
        (&anthropic, MESSAGES, &[bearer], Some([Some("bearer k"), None])),
        (&openai, CHAT, &[bearer, ("x-api-key", "other")], None),
        (&openai, CHAT, &[key, key], None),
    ] {
        let status = proxy.send_with(route, headers, &[Step::raw(401, "")]).await.status();
        assert_eq!(
            proxy.keys_seen(),
            expected.map(|both| both.map(|value| value.map(String::from))),
            "{headers:?}"
        );
        assert_eq!(status, if expected.is_some() { 401 } else { 400 });
    }
}

#[tokio::test]
async fn a_caller_has_its_own_tools_and_rate_and_its_key_goes_nowhere() {
    let setup =
        Setup::new().config(CALLERS).env("ANN", "ann-secret-key").env("BOB", "bob-secret-key");
    let proxy = setup.flags("--verbose --audit-bodies").start().await;
    let (ann, bob) =
        ([("x-api-key", "ann-secret-key")], [("authorization", "Bearer bob-secret-key")]);
    let steps = [Step::weather("Oslo"), Step::text("I may not.")];
    for headers in [&[][..], &[("x-api-key", "guess")]] {
        assert_eq!(proxy.send_with(CHAT, headers, &steps).await.status(), 401);
    }
    for (route, status) in [("/metrics", 401), ("/v1/models", 401), ("/forge/health", 200)] {
        assert_eq!(proxy.get(route).await.status(), status);
    }

    assert_has(&proxy.send_with(MESSAGES, &ann, &steps).await.text().await.unwrap(), "I may not.");
    assert_eq!(proxy.keys_seen(), Some([None, None]));
    assert_has(&proxy.send_with(CHAT, &bob, &steps).await.text().await.unwrap(), "Oslo");
    let limited = proxy.send_with(CHAT, &bob, &steps).await;
    assert!(limited.status() == 429 && limited.headers().contains_key("retry-after"));

    let audit = proxy.setup.read("audit.jsonl");
    let callers: Vec<_> = audit
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap()["caller"].clone())
        .collect();
    assert_eq!(callers, ["ann", "bob"]);
    assert!(!(audit + &proxy.log()).contains("secret-key"));

    let custom = json!([{"type": "custom", "custom": {"name": "get_weather"}}]);
    for extra in [
        json!({"tools": null}),
        json!({"tools": custom}),
        json!({"tools": null, "functions": [{}]}),
    ] {
        proxy.backend.script(steps.clone());
        let answer = proxy.post(request(extra)).header(ann[0].0, ann[0].1).send().await.unwrap();
        assert!(!answer.text().await.unwrap().contains("Oslo"));
    }
}

#[tokio::test]
async fn a_caller_that_cannot_be_held_to_its_table_stops_the_start() {
    for (bob, more, cause) in [
        ("", "", "has no key"),
        ("a", "", "the key of another"),
        ("b", "plugins.policy.enabled = false", "need the plugin `policy`"),
    ] {
        let setup =
            Setup::new().config(&format!("{CALLERS}\n{more}")).env("ANN", "a").env("BOB", bob);
        let (code, _, error) = setup.run("proxy --backend-url http://127.0.0.1:1").await;
        assert_eq!(code, 2);
        assert_has(&error, cause);
    }
}

#[tokio::test]
async fn a_web_page_gets_in_only_if_it_is_listed() {
    let proxy = Setup::new()
        .flags("--allow-origin http://App.test:3000/ --allow-host box.test")
        .start()
        .await;
    for (header, status) in [
        (("origin", "http://evil.test"), 403),
        (("origin", "null"), 403),
        (("host", "evil.test:8081"), 403),
        (("host", "localhost.evil.test"), 403),
        (("host", "LOCALHOST:8081"), 200),
        (("host", "[::1]:8081"), 200),
        (("host", "box.test"), 200),
        (("origin", "http://app.test:3000"), 200),
    ] {
        let response = proxy.send_with(CHAT, &[header], &[Step::text("Hi.")]).await;
        assert_eq!(
            (response.status().as_u16(), proxy.backend.seen().len()),
            (status, usize::from(status == 200)),
            "{header:?}"
        );
        assert_eq!(
            response.headers().contains_key("access-control-allow-origin"),
            status == 200 && header.0 == "origin"
        );
    }
}

#[tokio::test]
async fn a_full_queue_is_a_quick_503() {
    for (flags, places) in [("--serialize --max-queue 1", 1), ("--serialize", 64)] {
        let proxy = Setup::new().flags(flags).start().await;
        let tap = proxy.backend.tap();
        proxy.backend.then(vec![Step::text("Next."); places]);
        let send = || tokio::spawn(proxy.post(request(json!({}))).send());
        let first = send();
        until(|| proxy.backend.seen().len() == 1).await;

        let one_too_many = (0..=places).map(|_| send());
        let (refused, _, waiting) = futures_util::future::select_all(one_too_many).await;
        let refused = refused.unwrap().unwrap();
        assert!(refused.status() == 503 && refused.headers().contains_key("retry-after"));

        tap.say("First.");
        tap.finish();
        for request in waiting.into_iter().chain([first]) {
            assert_eq!(request.await.unwrap().unwrap().status(), 200);
        }
    }
}

#[tokio::test]
async fn metrics_count_what_happened_under_labels_that_nobody_can_multiply() {
    let proxy = Setup::new()
        .config("policy.allowed_tools = ['get_weather']")
        .flags("--log-format json")
        .start()
        .await;
    let steps =
        [Step::call("made_up", json!({})), Step::call("git_status", json!({})), Step::text(OSLO)];
    proxy.play(json!({}), &steps).await;
    for number in 0..140 {
        let name = format!("tool{number}");
        let tools = json!([{"type": "function", "function": {"name": name}}]);
        proxy
            .play(json!({"tools": tools}), &[Step::call(&name, json!({})), Step::text("No.")])
            .await;
    }
    proxy.get("/made_up").await;

    let metrics = proxy.get("/metrics").await.text().await.unwrap();

    for line in [
        "forge_retry_nudge_total{tool=\"git_status\"} 1\n",
        "forge_retry_nudge_total{tool=\"other\"} 14\n",
        "forge_step_enforcement_violations_total{rule=\"tool-not-allowed\"} 141\n",
        "forge_step_duration_seconds_count{step_type=\"reply\"} 141\n",
        "forge_plugin_rescues_total{plugin=\"tagged-json\"} 1\n",
        "forge_plugin_duration_seconds_count{plugin=\"policy\"}",
        "forge_context_compaction_ratio_count 0\n",
        "forge_vram_evict_total 0\n",
    ] {
        assert_has(&metrics, line);
    }
    assert!(!metrics.contains("made_up"));
    let logged: Value = serde_json::from_str(proxy.log().lines().next().unwrap()).unwrap();
    assert_eq!((&logged["outcome"], &logged["attempts"]), (&json!("retried"), &json!(3)));
}

#[tokio::test]
async fn a_relayed_answer_does_not_give_away_the_backends_key() {
    let proxy = Setup::new().flags("--backend-api-key hunter2hunter2").start().await;
    proxy.backend.tells("/v1/models", 401, "bad key hunter2hunter2");
    assert_eq!(proxy.get("/v1/models").await.text().await.unwrap(), "bad key ***");
}

#[tokio::test]
async fn a_stream_is_kept_alive_while_it_waits_its_turn() {
    let proxy = Setup::new().flags("--serialize --keep-alive 0.05").start().await;
    let _first = proxy.backend.tap();
    let send = async || proxy.post(request(json!({"stream": true}))).send().await.unwrap();
    let _held = send().await;
    until(|| proxy.backend.seen().len() == 1).await;
    let mut queued = send().await;
    assert_eq!(
        (queued.chunk().await.unwrap().unwrap(), proxy.backend.seen().len()),
        (": waiting\n\n".into(), 1)
    );
}
