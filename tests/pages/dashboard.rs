//! The dashboard, as an operator uses it.

mod detail;
mod following;

use serde_json::json;

use super::MARKUP;
use super::browser::Page;
use crate::proxy::dashboard::with_callers;
use crate::support::{OSLO, Proxy, Setup, Step, request};

async fn open(proxy: &Proxy) -> Page {
    Page::open(format!("{}/forge/ui", proxy.url)).await
}

async fn sign_in(page: &mut Page, key: &str) {
    page.call("fill", json!({"selector": "#key", "value": key})).await;
    page.click("#login button").await;
}

#[tokio::test]
#[ignore = "needs Chromium and the playwright package"]
async fn it_tells_at_a_glance_what_the_guard_does() {
    let proxy = Setup::new().flags("--capture caught").start().await;
    let (oslo, status) = (Step::weather("Oslo"), Step::call("git_status", json!({})));
    let read =
        r#"<tool_call>{"name": "read_file", "arguments": {"path": "src/main.rs"}}</tool_call>"#;
    let sloppy = "I will look it up.\n[TOOL_CALLS]GetWeather[ARGS]{city: 'Oslo', unit: 'Celsius',}";
    let empty = Step::call("get_weather", json!({}));
    for (times, model, steps) in [
        (6, "coder", vec![status]),
        (1, "tiny", vec![empty.clone(); 4]),
        (3, "coder", vec![oslo.clone()]),
        (4, "tiny", vec![Step::text(read)]),
        (1, "coder", vec![Step::refusal(429, "busy")]),
        (2, "tiny", vec![empty, oslo.clone()]),
        (1, "coder", vec![Step::call("launch", json!({})), oslo]),
        (2, "tiny", vec![Step::text(sloppy)]),
    ] {
        for _ in 0..times {
            proxy.play(json!({"model": model, "stream": true}), &steps).await;
        }
    }
    let mut page = open(&proxy).await;
    page.sees(".delivered", r#"get_weather({"city":"Oslo","unit":"celsius"})"#).await;
    page.look("dashboard").await;
    assert_eq!(
        page.texts("#figures > div").await[..4],
        [
            "Requests 20 and 0 running",
            "Fixed 45% 9 requests put right",
            "Failed 10% 1 exhausted, 1 error",
            "Inferences saved 6 mended with no retry"
        ]
    );
    assert_eq!(page.texts("#models tbody tr").await, ["coder 11 9%", "tiny 9 89%"]);
    assert_eq!(
        page.texts("#tools tbody tr").await,
        ["get_weather 9 56%", "git_status 6 0%", "read_file 4 100%"]
    );
    let faults = page.texts("#faults tbody tr").await;
    assert_eq!(faults[..2], ["call written as text mended 6", "invalid arguments refused 3"]);
    assert!(faults.contains(&"unknown tool refused 1".into()), "{faults:?}");

    for (span, periods) in [("hours", 48), ("minutes", 60)] {
        page.call("select_option", json!({"selector": "#span", "value": span})).await;
        let legend = page.texts("#legend span").await;
        assert_eq!(legend, ["9 passed", "6 repaired", "3 retried", "1 exhausted", "1 error"]);
        let columns =
            "[...document.querySelectorAll('#timeline > *')].map(one => one.offsetHeight)";
        let heights: Vec<u32> = serde_json::from_value(page.evaluate(columns).await).unwrap();
        assert_eq!((heights.len(), heights[0]), (periods, 0));
        assert!(heights.iter().any(|&height| height > 50), "{heights:?}");
    }
}

#[tokio::test]
#[ignore = "needs Chromium and the playwright package"]
async fn names_and_replies_stay_text_and_fit_the_page() {
    let proxy = Setup::new().flags("--capture caught").start().await;
    let mut page = open(&proxy).await;
    page.sees("#empty", "None yet.").await;
    let steps = [Step::call(MARKUP, json!({})), Step::text(MARKUP)];
    for model in ["__proto__", &"long".repeat(99), MARKUP] {
        proxy.play(json!({"model": model}), &steps).await;
    }
    page.sees("#models", "__proto__").await;
    for place in ["#models", "#detail > p", ".raw", ".delivered"] {
        page.sees(place, MARKUP).await;
    }
    page.has_only_its_own_markup().await;
    page.look("dashboard-odd-names").await;
}

#[tokio::test]
#[ignore = "needs Chromium and the playwright package"]
async fn a_caller_sees_only_its_own_requests_and_can_sign_out() {
    let proxy = with_callers().start().await;
    proxy.backend.model(|_| Step::weather("Oslo"));
    for (caller, times) in [("ann", 1), ("bob", 201), ("ann", 1)] {
        for _ in 0..times {
            let post = proxy.post(request(json!({"model": format!("model-of-{caller}")})));
            post.bearer_auth(format!("key-of-{caller}")).send().await.unwrap();
        }
    }
    let mut page = open(&proxy).await;
    sign_in(&mut page, "wrong").await;
    page.sees("#status", "That key is unknown.").await;
    sign_in(&mut page, "key-of-ann").await;
    page.sees("#status", "Live · ann").await;
    page.sees("#detail h2", "Request 2 ").await;
    assert_eq!(page.texts("#requests button").await.len(), 2);
    assert_eq!(page.texts("#models tbody tr").await, ["model-of-ann 2 0%"]);

    page.click("#logout").await;
    let locked = json!({"selector": "#status:text('This proxy needs a key.')"});
    page.call("wait_for_selector", locked).await;
    let traces = "[sessionStorage.length, key.value, main.textContent.includes('model-of-ann')]";
    assert_eq!(page.evaluate(traces).await, json!([0, "", false]));
    sign_in(&mut page, "key-of-bob").await;
    page.sees("#detail h2", "Request 201 ").await;
}

#[tokio::test]
#[ignore = "needs Chromium and the playwright package"]
async fn plugins_that_fault_are_disabled_or_do_not_load_are_in_sight() {
    let setup = Setup::new().guest("editor").config("plugins.loops.enabled = false");
    let proxy = setup.start().await;
    for tools in [crate::support::tools(), json!([])] {
        proxy.play(json!({"edits": "@preparer trap", "tools": tools}), &[Step::text(OSLO)]).await;
    }
    std::fs::write(proxy.setup.path("plugins/broken.wasm"), "not a component").unwrap();
    let mut page = open(&proxy).await;
    page.sees("#plugins", "plugins/broken.wasm not loaded The file is not WebAssembly.").await;
    page.sees("#figures", "Plugin faults 2 and 1 file not loaded").await;
    page.sees("#plugins", "loops disabled 0").await;
    page.sees("#plugins", "editor enabled 2").await;
    assert_eq!(page.texts("#plugins tr").await.len(), 3);
    page.click("#all-plugins").await;
    page.sees("#plugins", "repair enabled 0 validator none").await;
    page.look("dashboard-plugins").await;
}
