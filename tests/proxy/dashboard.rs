//! The dashboard's data, captures and their replay, and the pages in a real browser.

use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::process::Command;

use crate::support::{
    MESSAGES, OSLO, Proxy, Setup, Step, assert_has, history, request, request_for, until,
};

const CALLERS: &str = "[callers.ann]\nkey_env = 'ANN'\n[callers.bob]\nkey_env = 'BOB'";
/// No bundled parser reads it, and the `arrows` guest does.
const ARROW: &str = "==> get_weather ~ city: Oslo <==";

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
    assert_eq!(
        state["totals"],
        json!({"running": 0, "outcomes": outcomes, "retries": 5, "faults": {"unruly": 1}, "escalations": {}, "tokens": tokens})
    );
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
    let proxy = Setup::new()
        .config(CALLERS)
        .env("ANN", "key-of-ann")
        .env("BOB", "key-of-bob")
        .start()
        .await;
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
async fn a_captured_reply_is_redacted_and_its_replay_shows_what_a_new_plugin_changes() {
    let setup = Setup::new().config("capture = 'caught'\n[secrets.PIN]").env("PIN", "open sesame");
    let proxy = setup.start().await;
    let unread = Step::text(&format!("{ARROW} open sesame"));
    proxy.play(json!({"tool_choice": "required"}), &[unread, Step::weather("Oslo")]).await;
    proxy.play(json!({}), &[Step::text(OSLO)]).await;
    proxy.backend.script([
        Step::call("get_weather", json!({})),
        Step::weather(&format!("open sesame\nghp_{}", "Ab1".repeat(12))),
    ]);
    let body = request_for(MESSAGES, json!({"stream": true}));
    proxy
        .client
        .post(format!("{}{MESSAGES}", proxy.url))
        .body(body.to_string())
        .send()
        .await
        .unwrap()
        .text()
        .await
        .unwrap();

    let bodies = &data(&proxy, "/requests/3", "/bodies").await["bodies"];
    assert_eq!(
        (&bodies["replies"][0], &bodies["delivered"]),
        (&json!("get_weather({})"), &json!(r#"get_weather({"city":"[redacted]\n[redacted]"})"#))
    );
    let file = captured(&proxy, 2).await;
    let text = std::fs::read_to_string(&file).unwrap();
    assert!(
        text.contains("<== [redacted]") && !text.contains("sesame") && !text.contains("Go ahead"),
        "{text}"
    );
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);

    let today = Setup::new().file("cases.jsonl", &text);
    assert_eq!(today.run("replay cases.jsonl").await.1, "0 changed, 2 unchanged\n");
    let (code, printed, _) = today.guest("arrows").run("replay cases.jsonl").await;
    assert_eq!(code, 1);
    for part in ["-  \"retry\": true", "\"city\": \"Oslo\"", "1 changed, 1 unchanged"] {
        assert_has(&printed, part);
    }
}

#[tokio::test]
async fn a_capture_has_the_earlier_calls_only_if_its_verdict_needs_them() {
    let proxy = Setup::new().flags("--capture caught").start().await;
    let step = ("get_weather", r#"{"city":"Oslo"}"#, "private result");
    proxy
        .play(
            json!({"messages": history(&[step, step])}),
            &[Step::weather("Oslo"), Step::text("Rain.")],
        )
        .await;
    let text = std::fs::read_to_string(captured(&proxy, 1).await).unwrap();
    assert!(text.contains("tool_call_id") && !text.contains("private"), "{text}");
    assert_eq!(Setup::new().file("a", text).run("replay a").await.1, "0 changed, 1 unchanged\n");

    let unredacted = Setup::new().config("plugins.redact.enabled = false");
    assert_has(
        &unredacted.run("proxy --capture caught --backend-url http://127.0.0.1:9").await.2,
        "needs the plugin `redact`",
    );
}

#[tokio::test]
async fn replay_reads_stored_captures_and_the_test_set() {
    let fixtures = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures");
    let files =
        ["stored/capture-1.jsonl", "replies.jsonl"].map(|file| format!("{fixtures}/{file}"));
    let (_, printed, log) =
        Setup::new().run_with("replay", &files.each_ref().map(String::as_str)).await;
    assert_eq!(printed, "0 changed, 178 unchanged\n", "{log}");
}

#[tokio::test]
#[ignore = "needs Chromium and the playwright package"]
async fn the_pages_work_in_a_browser() {
    let setup = Setup::new()
        .config(&format!("capture = 'caught'\n{CALLERS}"))
        .env("ANN", "key-of-ann")
        .env("BOB", "key-of-bob");
    let proxy = setup.start().await;
    // The model says what the page's test asks it to, and mends its ways when it is nudged.
    proxy.backend.model(|seen| match seen.messages() {
        [only] => Step::text(only["content"].as_str().unwrap()),
        _ => Step::weather("Oslo"),
    });
    let report = Setup::new()
        .file("eval-results.jsonl", include_str!("../fixtures/stored/eval-results-1.jsonl"));
    report.run("eval --report --html report.html").await;
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/proxy/dashboard/pages.py");
    let shots = concat!(env!("CARGO_TARGET_TMPDIR"), "/screenshots");
    let output = Command::new("python3")
        .args([script, &proxy.url, shots])
        .arg(report.path("report.html"))
        .output()
        .await
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
