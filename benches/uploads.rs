//! The proxy's memory for one large body in each protocol, and under a flood of them. It fails if that passes 1 GiB.

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    reason = "they fail the benchmark"
)]

#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../tests"]
mod tests {
    pub(crate) mod support;
}

use std::cell::Cell;
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::time::sleep;

use self::tests::support::process::{peak_mib, resident_mib};
use self::tests::support::{MESSAGES, Proxy, RESPONSES, Setup, request, request_for, weather};

const CHAT: &str = "/v1/chat/completions";
const CLIENTS: usize = 200;
const ROUNDS: usize = 3;
const MODEL_TIME: Duration = Duration::from_millis(500);
const LINE: &str = "12\tlog(\"part {}\", rows[12]); // and so it goes on, in Oslo\n";

#[tokio::main]
async fn main() {
    // A call that names a city has `grounding` read the whole conversation.
    for (reply, message) in [
        ("prose", json!({"content": "Hello."})),
        ("a call", json!({"tool_calls": [{"id": "1", "function": weather("Oslo")}]})),
    ] {
        let backend = backend(message).await;
        for route in [CHAT, MESSAGES, RESPONSES] {
            for messages in [1, 3001] {
                let proxy = start(&backend).await;
                let (before, body) = (resident_mib(&proxy.child), body(route, 30, messages));
                assert_eq!(post(&proxy, route, &body).await, 200);
                let times = (peak_mib(&proxy.child) - before) / 30.0;
                println!("{route:21} 30 MiB in {messages:4} messages, {reply}: {times:.1} times");
            }
        }
        flood(&start(&backend).await).await;
    }
}

async fn flood(proxy: &Proxy) {
    let bodies = [CHAT, MESSAGES, RESPONSES].map(|route| (route, body(route, 60, 1)));
    let (is_over, mut statuses, mut served) = (Cell::new(false), BTreeMap::<_, u32>::new(), 0);
    let large = async {
        for round in 0..ROUNDS {
            let uploads = bodies.iter().cycle().skip(round).take(CLIENTS);
            for status in join_all(uploads.map(|(route, body)| post(proxy, route, body))).await {
                *statuses.entry(status).or_default() += 1;
            }
        }
        is_over.set(true);
    };
    let small = async {
        while !is_over.get() {
            assert_eq!(post(proxy, CHAT, &request(json!({})).to_string().into()).await, 200);
            served += 1;
        }
    };
    tokio::join!(large, small);
    let peak = peak_mib(&proxy.child);
    sleep(Duration::from_secs(30)).await;
    println!(
        "{ROUNDS} times {CLIENTS} bodies of 60 MiB: {statuses:?}, {served} small requests served, \
         at most {peak:.0} MiB, and {:.0} MiB after 30 s",
        resident_mib(&proxy.child)
    );
    assert!(peak < 1024.0 && statuses.keys().eq(&[200, 503]));
}

async fn start(backend: &str) -> Proxy {
    let command = format!("proxy --port 0 --backend-url {backend}");
    // The first start may compile the plugins, which would count towards the peak.
    Setup::new().start_as(&command).await;
    Setup::new().start_as(&command).await
}

fn body(route: &str, mib: usize, messages: usize) -> Bytes {
    let text = LINE.repeat((mib << 20) / messages / (json!(LINE).to_string().len() - 2));
    let message = |role| json!({"role": role, "content": text});
    let all: Value =
        ["user", "assistant"].into_iter().cycle().take(messages).map(message).collect();
    let body = match route {
        CHAT => request(json!({"messages": all})),
        MESSAGES => request_for(route, json!({"messages": all})),
        _ => request_for(route, json!({"input": all})),
    };
    body.to_string().into()
}

async fn post(proxy: &Proxy, route: &str, body: &Bytes) -> u16 {
    let post = proxy.client.post(format!("{}{route}", proxy.url)).body(body.clone());
    post.send().await.unwrap().status().as_u16()
}

/// The URL of a model that keeps nothing of a request, and always replies with `message`.
async fn backend(message: Value) -> String {
    let reply = json!({"choices": [{"message": message, "finish_reason": "stop"}]}).to_string();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let answer = move |mut request: http::Request<Incoming>| {
        let reply = Full::<Bytes>::from(reply.clone());
        async move {
            while let Some(Ok(_)) = request.frame().await {}
            sleep(MODEL_TIME).await;
            Ok::<_, Infallible>(http::Response::new(reply))
        }
    };
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let service = service_fn(answer.clone());
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
        }
    });
    url
}
