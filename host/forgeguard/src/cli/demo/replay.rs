//! A backend that gives prepared replies in order, whatever it is asked.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, PoisonError};

use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::TcpListener;

/// One choice of a completion.
#[derive(Clone)]
pub(super) struct Reply {
    pub(super) message: Value,
    finish_reason: &'static str,
}

impl Reply {
    pub(super) fn text(content: &str) -> Self {
        Self { message: json!({"role": "assistant", "content": content}), finish_reason: "stop" }
    }

    pub(super) fn call(name: &str, arguments: &str) -> Self {
        let call = json!({"id": "1", "type": "function", "function": {"name": name, "arguments": arguments}});
        Self {
            message: json!({"role": "assistant", "tool_calls": [call]}),
            finish_reason: "tool_calls",
        }
    }

    pub(super) fn cut_off(self) -> Self {
        Self { finish_reason: "length", ..self }
    }
}

type Script = Arc<Mutex<VecDeque<Reply>>>;

/// Serves on a free loopback port for as long as the program runs.
pub(super) async fn start(replies: VecDeque<Reply>) -> std::io::Result<SocketAddr> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    let script = Script::new(replies.into());
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let script = Arc::clone(&script);
            let service = service_fn(move |request| answer(request, Arc::clone(&script)));
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
        }
    });
    Ok(address)
}

async fn answer(
    request: http::Request<Incoming>,
    script: Script,
) -> hyper::Result<http::Response<String>> {
    let is_chat = request.method() == http::Method::POST;
    request.into_body().collect().await?;
    let reply = script.lock().unwrap_or_else(PoisonError::into_inner).pop_front_if(|_| is_chat);
    let choice =
        |reply: Reply| json!({"message": reply.message, "finish_reason": reply.finish_reason});
    Ok(http::Response::new(json!({"choices": Vec::from_iter(reply.map(choice))}).to_string()))
}
