//! Captures, their folder and their replay.

use std::os::unix::fs::PermissionsExt;

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::{cancel_during_retry, captured, data};
use crate::support::{MESSAGES, OSLO, Proxy, Setup, Step, assert_has, history, request_for, until};

/// No bundled parser reads it, and the `arrows` guest does.
const ARROW: &str = "==> get_weather ~ city: Oslo <==";

async fn refuse(proxy: &Proxy) {
    proxy.play(json!({}), &[Step::call("launch", json!({})), Step::weather("Oslo")]).await;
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
        (&bodies["replies"][0]["calls"][0], &bodies["delivered"]["calls"][0]),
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
async fn a_cancelled_request_keeps_its_captures_with_or_without_the_dashboard() {
    for flags in ["", "--no-dashboard"] {
        let proxy = Setup::new().flags("--capture caught").flags(flags).start().await;
        cancel_during_retry(&proxy).await;
        assert_has(&std::fs::read_to_string(captured(&proxy, 1).await).unwrap(), "unknown-tool");
    }
}

#[tokio::test]
async fn streamed_prose_and_an_errors_words_are_redacted_too() {
    let setup = Setup::new().config("capture = 'caught'\n[secrets.PIN]").env("PIN", "open sesame");
    let proxy = setup.start().await;
    let first = Step::text(r#"It is open sesame. <tool_call>{"name": "launch"}</tool_call>"#);
    proxy.play(json!({"stream": true}), &[first, Step::refusal(400, "not open sesame")]).await;
    let bodies = data(&proxy, "/requests/1", "/bodies").await["bodies"].take();
    assert_eq!(
        [&bodies["delivered"]["text"], &bodies["error"]],
        ["It is [redacted].", "not [redacted]"]
    );
    assert!(!bodies.to_string().contains("sesame"), "{bodies}");
}

#[tokio::test]
async fn a_folder_that_is_removed_is_made_again() {
    let proxy = Setup::new().flags("--capture caught").start().await;
    let folder = proxy.setup.path("caught");
    for _ in 0..2 {
        std::fs::remove_dir_all(&folder).unwrap();
        refuse(&proxy).await;
        until(|| folder.exists()).await;
        captured(&proxy, 1).await;
        assert_eq!(folder.metadata().unwrap().permissions().mode() & 0o777, 0o700);
    }
}

#[tokio::test]
async fn old_days_are_removed_only_if_the_operator_asks_and_no_other_file_is() {
    let day = |age: i64| {
        format!(
            "caught/{}.jsonl",
            (Timestamp::now() - SignedDuration::from_hours(24 * age)).strftime("%F")
        )
    };
    // The day may change during the test, so the last that is kept is not among them.
    let (old, recent) = ([day(3), day(400)], day(1));
    let others = [&*recent, "caught/2001-01-01.txt", "caught/20010101.jsonl", "caught/mine.jsonl"];
    for (config, removes) in [("", false), ("capture_days = 3", true)] {
        let files = old.iter().map(String::as_str).chain(others);
        let setup = files.fold(Setup::new(), |setup, file| setup.file(file, ""));
        let proxy = setup.config(config).flags("--capture caught").start().await;
        let exists = |file: &str| proxy.setup.path(file).exists();
        assert!(old.iter().all(|file| exists(file) != removes) && others.into_iter().all(exists));

        std::fs::write(proxy.setup.path(&old[0]), "").unwrap();
        refuse(&proxy).await;
        until(|| exists(&day(0)) || exists(&day(1)) && day(1) != recent).await;
        assert_eq!(exists(&old[0]), !removes);
    }
    let (code, _, error) =
        Setup::new().run("proxy --capture-days 3 --backend-url http://127.0.0.1:9").await;
    assert_eq!(code, 2);
    assert_has(&error, "--capture-days needs --capture");
}
