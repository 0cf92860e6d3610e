//! What the dashboard tells of one request.

use serde_json::json;

use super::open;
use crate::proxy::dashboard::{cancel_during_retry, captured};
use crate::support::{OSLO, Proxy, Setup, Step};

async fn capturing() -> Proxy {
    Setup::new().flags("--capture caught").start().await
}

#[tokio::test]
#[ignore = "needs Chromium and the playwright package"]
async fn delivered_has_the_prose_that_was_streamed() {
    let proxy = capturing().await;
    let steps = [Step::text(&format!("I will look it up.\n{OSLO}"))];
    let answer = proxy.play(json!({"stream": true}), &steps).await;
    let mut page = open(&proxy).await;
    page.sees(".delivered", "get_weather").await;
    assert_eq!(
        page.texts(".delivered pre").await,
        [&answer.text, r#"get_weather({"city":"Oslo"})"#]
    );
    assert_eq!(answer.text, "I will look it up.");
}

#[tokio::test]
#[ignore = "needs Chromium and the playwright package"]
async fn long_reasoning_does_not_hide_the_refused_call() {
    let proxy = capturing().await;
    let thoughts: String = (0..1500).map(|number| format!("Thought {}. ", number * 7919)).collect();
    let call = json!({"id": "a", "function": {"name": "launch", "arguments": "{}"}});
    let written = r#"<tool_call>{"name": "launch", "arguments": {}}</tool_call>"#;
    let mut page = open(&proxy).await;
    for (id, message) in (1..).zip([
        json!({"reasoning_content": thoughts, "tool_calls": [call]}),
        json!({"content": format!("<think>{thoughts}</think>{written}")}),
    ]) {
        let refused = Step::Reply { message, finish_reason: "stop".into() };
        proxy.play(json!({}), &[refused, Step::weather("Oslo")]).await;
        page.sees("#detail h2", &format!("Request {id} retried")).await;
        page.sees(".raw > pre", "launch").await;
        let scrolls = "[...document.querySelectorAll('.raw > pre')].some(pre => pre.scrollHeight > pre.clientHeight)";
        assert_eq!(page.evaluate(scrolls).await, false);
        assert!(!page.texts(".raw").await[0].contains("Thought 0."));
    }
    page.look("dashboard-reasoning").await;
    page.click(".raw summary").await;
    page.sees(".raw details", "Thought 0.").await;
}

#[tokio::test]
#[ignore = "needs Chromium and the playwright package"]
async fn an_error_shows_its_reason_and_with_capture_the_backends_words() {
    for flags in ["", "--capture caught"] {
        let proxy = Setup::new().flags(flags).start().await;
        proxy.play(json!({}), &[Step::refusal(429, "No more questions about Oslo.")]).await;
        let mut page = open(&proxy).await;
        page.sees(".cause", "Status 429: the backend answered 429 Too Many Requests.").await;
        page.sees("#requests", "error 429: the backend answered").await;
        if flags.is_empty() {
            assert!(!page.texts("main").await[0].contains("Oslo"));
        } else {
            page.sees(".message", "No more questions about Oslo.").await;
        }
    }
}

#[tokio::test]
#[ignore = "needs Chromium and the playwright package"]
async fn a_cancelled_request_shows_how_far_it_got() {
    let proxy = capturing().await;
    cancel_during_retry(&proxy).await;
    let mut page = open(&proxy).await;
    page.sees(".cause", "The client hung up after").await;
    page.sees(".raw", "launch").await;
    page.sees(".delivered", "One moment.").await;
    page.sees("#detail ol", "call-check rejected unknown-tool").await;
    captured(&proxy, 1).await;
    page.look("dashboard-cancelled").await;
}
