//! Many clients, and slow ones.

use std::time::Duration;

use futures_util::future::join_all;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::support::process::allow_many_sockets;
use crate::support::{Events, Proxy, Setup, Step, Tap, assert_has, request, weather};

pub(super) const HEAD: &str = "POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\n";

pub(super) async fn connect(proxy: &Proxy, sent: &str) -> TcpStream {
    let mut socket = TcpStream::connect(proxy.url.trim_start_matches("http://")).await.unwrap();
    socket.write_all(sent.as_bytes()).await.unwrap();
    socket
}

/// Nothing, half a head, and half a body.
fn stalled() -> [String; 3] {
    [String::new(), HEAD.into(), format!("{HEAD}Content-Length: 100\r\n\r\n{{")]
}

pub(super) async fn assert_serves(proxy: &Proxy) {
    assert_eq!(proxy.play(json!({}), &[Step::weather("Oslo")]).await.calls, [weather("Oslo")]);
}

/// A stream that has begun, and whose backend has more to say.
async fn begun(proxy: &Proxy) -> (Tap, Events) {
    let tap = proxy.backend.tap();
    tap.say("Once,");
    let mut events =
        Events::new(proxy.post(request(json!({"stream": true}))).send().await.unwrap());
    events.until("Once").await;
    (tap, events)
}

#[tokio::test]
async fn two_thousand_streams_at_once_each_get_their_own_words() {
    allow_many_sockets();
    let proxy = Setup::new().under("prlimit --nofile=1024:").start().await;
    let tool = json!([{"function": {"name": "ping"}}]);
    let mut streams = Vec::new();
    for number in 0..2000 {
        let tap = proxy.backend.tap();
        tap.say(&format!("Stream {number}"));
        let response = proxy.post(request(json!({"stream": true, "tools": tool}))).send().await;
        streams.push((number, tap, Events::new(response.unwrap())));
    }
    let endings =
        streams.into_iter().rev().map(|(number, tap, events)| {
            tap.say(&format!(" is {number}."));
            tap.finish();
            async move {
                assert_eq!(events.finish().await.text, format!("Stream {number} is {number}."))
            }
        });
    join_all(endings).await;
}

#[tokio::test]
async fn past_the_limit_a_request_is_told_to_come_back() {
    let proxy = Setup::new().flags("--max-requests 2").start().await;
    let ((tap, events), _second) = (begun(&proxy).await, begun(&proxy).await);

    let refused = proxy.chat(&request(json!({}))).await;
    assert_eq!((refused.status, refused.header("retry-after")), (503, "5"));
    assert_has(refused.error_message(), "--max-requests");
    assert_eq!(proxy.backend.seen().len(), 2);
    let health = proxy.client.get(format!("{}/forge/health", proxy.url)).send().await.unwrap();
    assert_eq!(health.status(), 200);

    // A large upload is refused before its end, and so is never held.
    let start = format!("{HEAD}Content-Length: {}\r\n\r\n{}", 60 << 20, " ".repeat((1 << 20) + 1));
    let mut status = [0; 12];
    connect(&proxy, &start).await.read_exact(&mut status).await.unwrap();
    assert_eq!(&status, b"HTTP/1.1 503");

    tap.finish();
    events.finish().await;
    assert_serves(&proxy).await;
}

#[tokio::test]
async fn a_client_that_stalls_in_its_request_holds_no_place_and_is_dropped() {
    let proxy = Setup::new().flags("--max-requests 1 --client-timeout 1").start().await;
    let sockets = join_all(stalled().iter().map(|sent| connect(&proxy, sent))).await;
    assert_serves(&proxy).await;

    let mut answers = [const { String::new() }; 3];
    for (mut socket, answer) in sockets.into_iter().zip(&mut answers) {
        socket.read_to_string(answer).await.unwrap();
    }
    assert_eq!(answers[..2], ["", ""]);
    assert_has(&answers[2], "408 Request Timeout");
    assert_has(&answers[2], "within 2s; --client-timeout");
}

#[tokio::test]
async fn a_client_that_does_not_read_loses_its_place() {
    let proxy = Setup::new().flags("--max-requests 1 --client-timeout 1").start().await;
    let (tap, body) = (proxy.backend.tap(), json!({"messages": [], "stream": true}).to_string());
    // Far more than the sockets between them hold.
    let words = "word ".repeat(200_000);
    (0..40).for_each(|_| tap.say(&words));
    let _deaf =
        connect(&proxy, &format!("{HEAD}Content-Length: {}\r\n\r\n{body}", body.len())).await;

    tap.closed().await;
    assert_serves(&proxy).await;
}

#[tokio::test]
async fn idle_connections_give_way_when_descriptors_run_short_and_busy_ones_stay() {
    allow_many_sockets();
    let setup = Setup::new().under("prlimit --nofile=200").flags("--client-timeout 3600");
    let proxy = setup.start().await;
    assert_has(&proxy.log(), "only 24 requests can be in progress at once");
    let (tap, events) = begun(&proxy).await;
    let mut idle = Vec::new();
    for sent in stalled().iter().cycle().take(210) {
        idle.push(connect(&proxy, sent).await);
    }

    assert_serves(&proxy).await;
    tap.say(" more.");
    tap.finish();
    assert_eq!(events.finish().await.text, "Once, more.");
    assert!(!proxy.log().contains("cannot accept"), "{}", proxy.log());
}

#[tokio::test]
async fn a_client_that_is_reading_a_large_answer_does_not_give_way() {
    let proxy = Setup::new().under("prlimit --nofile=200").start().await;
    proxy.backend.script([Step::raw(200, &(" ".repeat((60 << 20) - 2) + "{}"))]);
    let post = proxy.client.post(format!("{}/v1/embeddings", proxy.url)).body("{}");
    let (mut answer, mut bytes) = (post.send().await.unwrap(), 0);
    let mut crowd = join_all((0..60).map(|_| connect(&proxy, ""))).await;
    let mut byte = [0];
    // A piece at a time until the idle ones have been shed, and then the rest.
    loop {
        bytes += answer.chunk().await.unwrap().map_or(0, |piece| piece.len());
        if timeout(Duration::from_millis(30), crowd[0].read(&mut byte)).await.is_ok() {
            break;
        }
    }
    assert_eq!(bytes + answer.bytes().await.unwrap().len(), 60 << 20);
}
