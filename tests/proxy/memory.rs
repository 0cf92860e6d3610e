//! The one budget for all requests and replies in flight.

use serde_json::{Value, json};
use tokio::io::AsyncReadExt;

use super::crowds::{HEAD, assert_serves, connect};
use crate::support::{Answer, Events, Proxy, Setup, Step, Tap, assert_has, request, weather};

/// Large requests may take 6 MiB together, and a reply 7 MiB.
async fn start() -> Proxy {
    Setup::new().flags("--max-body-mib 4 --max-in-flight-mib 8").start().await
}

fn padded(mib: usize) -> Value {
    request(json!({"stream": true, "padding": "x".repeat((mib << 20) - 65_536)}))
}

/// A request whose reply has begun.
async fn in_flight(proxy: &Proxy, body: Value) -> (Tap, Events) {
    let tap = proxy.backend.tap();
    tap.say("Once,");
    let mut events = Events::new(proxy.post(body).send().await.unwrap());
    events.until("Once").await;
    (tap, events)
}

fn assert_refused(answer: &Answer) {
    assert_eq!((answer.status, answer.header("retry-after")), (503, "5"));
    assert_has(answer.error_message(), "--max-in-flight-mib");
}

#[tokio::test]
async fn large_requests_wait_their_turn_and_small_ones_are_served_meanwhile() {
    let proxy = start().await;
    let (tap, events) = in_flight(&proxy, padded(4)).await;
    assert_refused(&proxy.chat(&padded(4)).await);
    let many_messages = vec![json!({}); 20_000];
    assert_refused(&proxy.chat(&request(json!({"messages": many_messages}))).await);
    assert_eq!(proxy.backend.seen().len(), 1);
    assert_serves(&proxy).await;

    tap.finish();
    events.finish().await;
    proxy.backend.script([Step::weather("Oslo")]);
    assert_eq!(proxy.chat(&padded(4)).await.calls, [weather("Oslo")]);
}

#[tokio::test]
async fn a_client_that_reads_only_after_its_upload_gets_the_refusal() {
    let proxy = start().await;
    let _held = in_flight(&proxy, padded(4)).await;
    let spaces = " ".repeat(4 << 20);
    for rest in [
        format!("Content-Length: {}\r\n\r\n{spaces}", spaces.len()),
        format!("Transfer-Encoding: chunked\r\n\r\n{:x}\r\n{spaces}\r\n0\r\n\r\n", spaces.len()),
    ] {
        let mut status = [0; 12];
        connect(&proxy, &format!("{HEAD}{rest}")).await.read_exact(&mut status).await.unwrap();
        assert_eq!(&status, b"HTTP/1.1 503");
    }
}

#[tokio::test]
async fn an_upload_that_stalls_early_holds_little() {
    let proxy = start().await;
    let start = format!("{HEAD}Content-Length: {}\r\n\r\n{}", 4 << 20, " ".repeat(100 << 10));
    let _stalled = [connect(&proxy, &start).await, connect(&proxy, &start).await];
    proxy.backend.script([Step::weather("Oslo")]);
    assert_eq!(proxy.chat(&padded(4)).await.calls, [weather("Oslo")]);
}

#[tokio::test]
async fn a_reply_shares_the_budget_with_the_requests() {
    let proxy = start().await;
    let reasoning = (0..200_000).map(|number| format!("{number} ")).collect::<String>();
    let message = json!({"content": "Hi.", "reasoning_content": reasoning});
    let reply = [Step::Reply { message, finish_reason: "stop".into() }];
    let (tap, events) = in_flight(&proxy, padded(4)).await;
    assert_refused(&proxy.play(json!({}), &reply).await);

    tap.finish();
    events.finish().await;
    assert_eq!(proxy.play(json!({}), &reply).await.text, "Hi.");
}

#[tokio::test]
async fn idle_connections_give_way_when_their_buffers_take_a_quarter_of_it() {
    let flags = "--max-body-mib 1 --max-in-flight-mib 2 --client-timeout 3600";
    let proxy = Setup::new().flags(flags).start().await;
    let (half_a_head, mut crowd) = (format!("{HEAD}X: {}", "x".repeat(60 << 10)), Vec::new());
    for _ in 0..12 {
        crowd.push(connect(&proxy, &half_a_head).await);
    }
    for mut socket in crowd.drain(..8) {
        assert_eq!(socket.read(&mut [0]).await.unwrap_or(0), 0);
    }
    assert_serves(&proxy).await;
}

#[tokio::test]
async fn a_budget_too_small_for_the_largest_body_stops_the_start() {
    let command = "proxy --port 0 --backend-url http://127.0.0.1:9 --max-in-flight-mib 127";
    let (code, _, error) = Setup::new().run(command).await;
    assert_eq!(code, 2);
    assert_has(&error, "at least twice --max-body-mib, which is 64");
}
