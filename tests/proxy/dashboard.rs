//! The dashboard's data. `pages` has the tests of the page itself.

mod captures;
mod delivered;

use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{
    Events, MESSAGES, OSLO, Proxy, Setup, Step, assert_has, request, request_for, until,
};

/// Ann and Bob, whose keys are `key-of-NAME`.
pub(crate) fn with_callers() -> Setup {
    let setup =
        Setup::new().config("[callers.ann]\nkey_env = 'ANN'\n[callers.bob]\nkey_env = 'BOB'");
    setup.env("ANN", "key-of-ann").env("BOB", "key-of-bob")
}

/// The client hangs up after some prose and a refused call.
pub(crate) async fn cancel_during_retry(proxy: &Proxy) {
    let refused = r#"One moment. <tool_call>{"name": "launch", "arguments": {}}</tool_call>"#;
    proxy.backend.script([Step::text(refused)]);
    let retry = proxy.backend.tap();
    let mut events =
        Events::new(proxy.post(request(json!({"stream": true}))).send().await.unwrap());
    events.until("One moment.").await;
    until(|| proxy.backend.seen().len() == 2).await;
    drop(events);
    retry.closed().await;
}

async fn get(proxy: &Proxy, path: &str, key: &str) -> (u16, String) {
    let response = proxy
        .client
        .get(format!("{}/forge/ui{path}", proxy.url))
        .bearer_auth(key)
        .send()
        .await
        .unwrap();
    (response.status().as_u16(), response.text().await.unwrap())
}

/// Asks until the data at `path` has a value at `pointer`.
pub(crate) async fn data(proxy: &Proxy, path: &str, pointer: &str) -> Value {
    for _ in 0..10_000 {
        let data: Value = serde_json::from_str(&get(proxy, path, "").await.1).unwrap();
        if data.pointer(pointer).is_some_and(|value| !value.is_null()) {
            return data;
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    panic!("{path} never had {pointer}");
}

/// The one file, once it has this many cases.
pub(crate) async fn captured(proxy: &Proxy, count: usize) -> std::path::PathBuf {
    let file = || Some(proxy.setup.path("caught").read_dir().unwrap().next()?.unwrap().path());
    until(|| {
        file().is_some_and(|path| {
            std::fs::read_to_string(path).unwrap().matches('\n').count() == count
        })
    })
    .await;
    file().unwrap()
}

#[tokio::test]
async fn it_counts_outcomes_and_faults_and_holds_no_bodies_without_capture() {
    let setup = Setup::new()
        .guest("unruly")
        .file("data/a", "")
        .config("plugins.unruly.allow_read = ['data']");
    let proxy = setup.start().await;
    let unknown = Step::call("launch", json!({"code": "hunter2"}));
    for steps in [
        vec![Step::weather("Oslo")],
        vec![Step::text(OSLO)],
        vec![unknown.clone(), Step::weather("Oslo")],
        vec![unknown; 4],
        vec![Step::raw(429, "")],
        vec![Step::text("@parser overreach"), Step::weather("Oslo")],
    ] {
        proxy.play(json!({}), &steps).await;
    }
    let tap = proxy.backend.tap();
    let (stream, ()) = tokio::join!(proxy.post(request(json!({"stream": true}))).send(), async {
        tap.say("Hello there. ")
    });
    assert_eq!(data(&proxy, "/state", "/requests/6").await["requests"][0]["outcome"], "running");
    drop(stream);

    let state = data(&proxy, "/state", "/totals/outcomes/cancelled").await;
    let outcomes = json!({"passed": 1, "repaired": 1, "retried": 2, "exhausted": 1, "error": 1, "cancelled": 1});
    let tokens = json!({"default": {"prompt": 1800, "completion": 100}});
    let expected = json!({
        "running": 0, "outcomes": outcomes, "retries": 5, "faults": {"unruly": 1}, "escalations": {}, "tokens": tokens,
        "models": {"small": outcomes}, "tools": {"get_weather": {"passed": 1, "repaired": 1, "retried": 2}},
        "repairs": {"call-as-text": 1}, "refusals": {"unknown-tool": 2, "unreadable-reply": 1},
    });
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(&state["totals"][key], value, "{key}");
    }
    let plugin = state["plugins"]
        .as_array()
        .unwrap()
        .iter()
        .find(|plugin| plugin["name"] == "unruly")
        .unwrap();
    assert!(plugin["grants"][0].as_str().unwrap().ends_with("/data"));

    let detail = data(&proxy, "/requests/3", "/steps/0").await;
    assert_eq!(
        detail["steps"][0],
        json!({"attempt": 1, "plugin": "call-check", "action": "rejected unknown-tool"})
    );
    assert!(
        detail["bodies"].is_null() && detail["added_us"].as_u64() <= detail["total_us"].as_u64()
    );
    assert!(
        !format!("{state}{detail}").contains("hunter2")
            && !format!("{state}{detail}").contains("Oslo")
    );

    proxy.backend.model(|_| Step::weather("Oslo"));
    for _ in 0..200 {
        proxy.chat(&request(json!({}))).await;
    }
    assert_eq!(data(&proxy, "/state", "").await["requests"].as_array().unwrap().len(), 200);
    assert_eq!(
        (get(&proxy, "/requests/7", "").await.0, get(&proxy, "/requests/8", "").await.0),
        (404, 200)
    );
}

#[tokio::test]
async fn it_needs_a_key_if_the_proxy_does_and_shows_a_caller_only_its_own() {
    let proxy = with_callers().start().await;
    proxy.backend.script([Step::weather("Oslo")]);
    proxy.post(request(json!({}))).bearer_auth("key-of-ann").send().await.unwrap();
    for (path, statuses) in
        [("", [401, 200, 200]), ("/state", [401, 200, 200]), ("/requests/1", [401, 200, 404])]
    {
        for (key, status) in ["wrong", "key-of-ann", "key-of-bob"].into_iter().zip(statuses) {
            let (actual, body) = get(&proxy, path, key).await;
            assert_eq!(
                (actual, body.contains("get_weather")),
                (status, key == "key-of-ann" && !path.is_empty()),
                "{path} {key}"
            );
        }
    }
    assert_eq!(get(&Setup::new().flags("--no-dashboard").start().await, "", "").await.0, 404);
}

#[tokio::test]
async fn one_caller_neither_pushes_out_nor_can_count_the_requests_of_another() {
    let proxy = with_callers().start().await;
    proxy.backend.model(|_| Step::text(OSLO));
    let ask = async |key| proxy.post(request(json!({}))).bearer_auth(key).send().await.unwrap();
    let state_of_ann = async || {
        let mut state: Value =
            serde_json::from_str(&get(&proxy, "/state", "key-of-ann").await.1).unwrap();
        state["now_ms"].take();
        state
    };
    ask("key-of-ann").await;
    let before = state_of_ann().await;
    for _ in 0..201 {
        ask("key-of-bob").await;
    }
    assert_eq!(state_of_ann().await, before);
    ask("key-of-ann").await;
    let requests = state_of_ann().await["requests"].take();
    assert_eq!([&requests[0]["id"], &requests[1]["id"]], [2, 1]);
}

#[tokio::test]
async fn an_error_has_a_reason_that_quotes_neither_the_backend_nor_a_plugin() {
    let setup = Setup::new().guest("unruly").guest("editor").flags("--on-exhausted error");
    let proxy = setup.start().await;
    for (extra, steps, reason) in [
        (json!({}), vec![Step::refusal(401, "hunter2 is no key")], "the backend answered 401"),
        (json!({}), vec![Step::overflow(9000, 8000)], "longer than the model's context"),
        (
            json!({}),
            vec![Step::raw(200, r#"{"choices": "hunter2"}"#)],
            "not a whole chat completion",
        ),
        (json!({}), vec![Step::HangUp; 2], "the connection to the backend failed"),
        (json!({}), vec![Step::call("hunter2", json!({})); 4], "the model gave no valid reply"),
        (json!({}), vec![Step::weather("@validator trap")], "validator `unruly` trapped"),
        (json!({"edits": "@preparer trap"}), vec![], "preparer `editor` trapped"),
    ] {
        proxy.play(extra, &steps).await;
        let state = data(&proxy, "/state", "/requests/0/reason").await;
        let detail = data(&proxy, &format!("/requests/{}", state["requests"][0]["id"]), "").await;
        assert_has(detail["reason"].as_str().unwrap(), reason);
        let all = format!("{state}{detail}");
        assert!(!all.contains("hunter2") && !all.contains("as asked"), "{all}");
    }
}

#[tokio::test]
async fn a_fault_counts_wherever_a_plugin_has_it() {
    let config = "plugins.redact.memory_mib = 4\ncapture = 'caught'";
    let proxy = Setup::new().guest("unruly").guest("editor").config(config).start().await;
    let unguarded = request(json!({"edits": "@preparer trap", "tools": []}));
    assert_eq!(proxy.chat(&unguarded).await.status, 500);
    let messages = json!([{"role": "user", "content": "Hi"}]);
    let counted = request_for(MESSAGES, json!({"edits": "@preparer trap", "messages": messages}));
    proxy.post_to("/v1/messages/count_tokens", counted).send().await.unwrap();
    let replies = json!([{"role": "assistant", "content": "@parser overreach"}]);
    proxy.post_to("/forge/check", request(json!({"replies": replies}))).send().await.unwrap();

    proxy.backend.script([Step::text("@parser overreach")]);
    let _retry = proxy.backend.tap();
    tokio::select! {
        _ = proxy.post(request(json!({}))).send() => panic!("the retry has no end"),
        () = until(|| proxy.backend.seen().len() == 2) => {}
    }
    let faults =
        data(&proxy, "/state", "/totals/outcomes/cancelled").await["totals"]["faults"].take();
    assert_eq!([&faults["editor"], &faults["unruly"]], [2, 2]);

    proxy.play(json!({}), &[Step::text(&"x".repeat(3 << 20))]).await;
    data(&proxy, "/state", "/totals/faults/redact").await;
}

#[tokio::test]
async fn an_observer_tells_which_end_has_hung_up() {
    let proxy = Setup::new().flags("--observe").start().await;
    for outcome in ["cancelled", "error"] {
        let tap = proxy.backend.tap();
        tap.say("Once,");
        let mut events =
            Events::new(proxy.post(request(json!({"stream": true}))).send().await.unwrap());
        events.until("Once,").await;
        if outcome == "cancelled" {
            drop(events)
        } else {
            drop(tap)
        }
        let state = data(&proxy, "/state", &format!("/totals/outcomes/{outcome}")).await;
        assert_eq!(state["requests"][0]["outcome"], outcome);
    }
}

#[tokio::test]
async fn names_take_bounded_memory() {
    let proxy = Proxy::start().await;
    for number in 0..130 {
        let name = format!("tool_{number}");
        let tools = json!([{"type": "function", "function": {"name": name, "parameters": {}}}]);
        let model = format!("{number:03}{}", "é".repeat(999));
        proxy.play(json!({"model": model, "tools": tools}), &[Step::call(&name, json!({}))]).await;
    }
    let totals = data(&proxy, "/state", "").await["totals"].take();
    for tally in ["models", "tools"].map(|key| totals[key].as_object().unwrap()) {
        assert_eq!((tally.len(), &tally["(others)"]), (129, &json!({"passed": 2})));
        assert!(tally.keys().all(|name| name.len() <= 80));
    }
}
