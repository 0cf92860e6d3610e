//! What the client sees while a reply is still being written.

use serde_json::json;

use crate::support::{Events, OSLO, Proxy, Setup, Step, assert_has, request, weather};

async fn open(proxy: &Proxy) -> Events {
    Events::new(proxy.post(request(json!({"stream": true}))).send().await.unwrap())
}

#[tokio::test]
async fn prose_flows_and_a_possible_call_is_held() {
    let proxy = Proxy::start().await;
    let tap = proxy.backend.tap();
    let (start, end) = OSLO.split_at(6);

    tap.say(&format!("Checking.\n{start}"));
    let mut events = open(&proxy).await;
    assert_eq!(events.until("Checking.").await, "Checking.");
    tap.say(end);
    tap.finish();

    let answer = events.finish().await;
    assert_eq!((answer.calls, &*answer.text), (vec![weather("Oslo")], "Checking."));
}

#[tokio::test]
async fn what_only_looked_like_a_call_flows_on_before_the_reply_ends() {
    let proxy = Proxy::start().await;
    let filler = "and it goes on for long enough to tell that this is no call at all.";
    for opening in [
        "```python\nprint(1)\n# ",
        "{\"answer\": \"",
        "A <tool_call> tag, ",
        "[1] ",
        "<think>Hm.</think>",
    ] {
        let tap = proxy.backend.tap();
        tap.say(&format!("{opening}Here it is, {filler}"));
        open(&proxy).await.until("Here it is").await;
    }
}

#[tokio::test]
async fn a_simple_drop_in_holds_the_reply_from_its_marker_on() {
    let proxy = Setup::new().guest("arrows").start().await;
    let tap = proxy.backend.tap();
    tap.say("So ==> it follows");
    let mut events = open(&proxy).await;
    assert_eq!(events.until("So").await, "So");
    tap.finish();
    assert_eq!(events.finish().await.text, "So ==> it follows");
}

#[tokio::test]
async fn a_retry_does_not_glue_two_lead_ins_together() {
    let proxy = Proxy::start().await;
    let steps = [
        Step::text("Checking.\n<tool_call>{\"name\": \"nothing\"}"),
        Step::text(&format!("Sorry.\n{OSLO}")),
    ];
    let answer = proxy.play(json!({"stream": true}), &steps).await;
    assert_eq!((answer.calls, &*answer.text), (vec![weather("Oslo")], "Checking."));
}

#[tokio::test]
async fn a_stream_that_breaks_ends_in_an_error_and_no_call() {
    let proxy = Proxy::start().await;
    let tap = proxy.backend.tap();
    tap.say(&format!("Checking.\n{OSLO}"));
    let events = open(&proxy).await;
    drop(tap);

    let answer = events.finish().await;
    assert!(answer.calls.is_empty());
    assert_has(answer.error_message(), "the stream ended before the reply did");
}

#[tokio::test]
async fn a_client_that_hangs_up_stops_the_generation_and_frees_the_turn() {
    let proxy = Setup::new().flags("--serialize").start().await;
    proxy.backend.script([]);
    let (first, second) = (proxy.backend.tap(), proxy.backend.tap());
    first.say("First");
    second.say("Second");
    let events = open(&proxy).await;
    let queued = tokio::spawn(proxy.post(request(json!({"stream": true}))).send());
    tokio::time::sleep(std::time::Duration::from_millis(300)).await;
    assert_eq!(proxy.backend.seen().len(), 1);

    drop(events);

    first.closed().await;
    Events::new(queued.await.unwrap().unwrap()).until("Second").await;
}

#[tokio::test]
async fn blanks_wait_for_the_words_after_them() {
    let proxy = Proxy::start().await;
    let blanks = "\n \u{a0}".repeat(50);
    let text = format!("One{blanks}two{blanks}");
    let answer = proxy.play(json!({"stream": true}), &[Step::text(&format!("{text}{OSLO}"))]).await;
    assert_eq!((answer.calls, &*answer.text), (vec![weather("Oslo")], text.trim_end()));
}
