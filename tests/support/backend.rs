//! A model server that follows a script.

use std::collections::{HashMap, VecDeque};
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use futures_util::stream;
use http::{HeaderMap, Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::mpsc;

const CHUNK_CHARACTERS: usize = 3;

/// The answer to one request.
#[derive(Clone)]
pub(crate) enum Step {
    /// A completion, whole or streamed as the request asks.
    Reply {
        message: Value,
        finish_reason: String,
    },
    Raw(Response<String>),
    /// Closes the connection with no answer.
    HangUp,
}

impl Step {
    pub(crate) fn text(content: &str) -> Self {
        Self::Reply { message: json!({"content": content}), finish_reason: "stop".into() }
    }

    pub(crate) fn calls(calls: &[(&str, &str)]) -> Self {
        let call = |(index, (name, arguments)): (usize, &(&str, &str))| json!({"id": format!("call_{index}"), "function": {"name": name, "arguments": arguments}});
        let message = json!({"tool_calls": calls.iter().enumerate().map(call).collect::<Value>()});
        Self::Reply { message, finish_reason: "tool_calls".into() }
    }

    pub(crate) fn weather(city: &str) -> Self {
        Self::calls(&[("get_weather", &json!({"city": city}).to_string())])
    }

    pub(crate) fn call(name: &str, arguments: Value) -> Self {
        Self::calls(&[(name, &arguments.to_string())])
    }

    pub(crate) fn respond(message: &str) -> Self {
        Self::call("respond", json!({"message": message}))
    }

    pub(crate) fn refusal(status: u16, message: &str) -> Self {
        Self::raw(status, &json!({"error": {"message": message}}).to_string())
    }

    /// What llama-server says to a prompt that is too long.
    pub(crate) fn overflow(tokens: usize, context: usize) -> Self {
        let message = format!(
            "request ({tokens} tokens) exceeds the available context size ({context} tokens)"
        );
        let error =
            json!({"code": 400, "message": message, "n_prompt_tokens": tokens, "n_ctx": context});
        Self::raw(400, &json!({"error": error}).to_string())
    }

    pub(crate) fn raw(status: u16, body: &str) -> Self {
        Self::Raw(Response::builder().status(status).body(body.to_owned()).unwrap())
    }
}

/// Feeds a streamed reply by hand. Dropping it ends the stream.
pub(crate) struct Tap(mpsc::UnboundedSender<String>);

impl Tap {
    pub(crate) fn say(&self, content: &str) {
        self.0.send(event(json!({"content": content}), None)).unwrap();
    }

    pub(crate) fn think(&self, reasoning: &str) {
        self.0.send(event(json!({"reasoning_content": reasoning}), None)).unwrap();
    }

    pub(crate) fn finish(self) {
        self.0.send(event(json!({}), Some("stop")) + "data: [DONE]\n\n").unwrap();
    }

    /// Waits until the proxy has hung up.
    pub(crate) async fn closed(&self) {
        self.0.closed().await;
    }
}

/// A request that the backend got.
#[derive(Clone)]
pub(crate) struct Seen {
    pub(crate) target: String,
    pub(crate) headers: HeaderMap,
    pub(crate) text: String,
    pub(crate) json: Value,
}

impl Seen {
    /// A token for every four bytes of the request.
    pub(crate) fn tokens(&self) -> usize {
        self.text.len() / 4
    }

    pub(crate) fn messages(&self) -> &[Value] {
        self.json["messages"].as_array().unwrap()
    }
}

enum Planned {
    Step(Step),
    Tapped(mpsc::UnboundedReceiver<String>),
}

type Model = dyn FnMut(&Seen) -> Step + Send;

#[derive(Default)]
struct State {
    script: VecDeque<Planned>,
    seen: Vec<Seen>,
    /// Answers once the script has ended.
    model: Option<Box<Model>>,
}

#[derive(Clone)]
pub(crate) struct Backend {
    pub(crate) address: SocketAddr,
    state: Arc<Mutex<State>>,
    metadata: Arc<Mutex<Metadata>>,
}

/// What the server tells of itself. The proxy asks for it at moments that no script can foresee.
#[derive(Default)]
struct Metadata {
    answers: HashMap<String, (u16, String)>,
    asked: Vec<String>,
}

const METADATA_ROUTES: [&str; 4] = ["/props", "/v1/models", "/api/show", "/api/ps"];

type Body = UnsyncBoxBody<Bytes, Infallible>;

impl Backend {
    pub(crate) async fn start() -> Self {
        Self::start_on(0).await
    }

    pub(crate) async fn start_on(port: u16) -> Self {
        let listener = TcpListener::bind(("127.0.0.1", port)).await.unwrap();
        let backend = Self {
            address: listener.local_addr().unwrap(),
            state: Arc::default(),
            metadata: Arc::default(),
        };
        let served = backend.clone();
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                socket.set_nodelay(true).unwrap();
                let backend = served.clone();
                let service = service_fn(move |request| backend.clone().answer(request));
                tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
            }
        });
        backend
    }

    /// Replaces the script, and forgets the requests so far.
    pub(crate) fn script(&self, steps: impl IntoIterator<Item = Step>) {
        let script = steps.into_iter().map(Planned::Step).collect();
        *self.state.lock().unwrap() = State { script, ..State::default() };
    }

    /// Adds to the script.
    pub(crate) fn then(&self, steps: impl IntoIterator<Item = Step>) {
        self.state.lock().unwrap().script.extend(steps.into_iter().map(Planned::Step));
    }

    /// Has `model` answer each request, and count its tokens as [`Seen::tokens`] does.
    pub(crate) fn model(&self, model: impl FnMut(&Seen) -> Step + Send + 'static) {
        *self.state.lock().unwrap() = State { model: Some(Box::new(model)), ..State::default() };
    }

    /// Has it answer for one of its routes of metadata, which are otherwise missing.
    pub(crate) fn tells(&self, target: &str, status: u16, body: impl ToString) {
        self.metadata.lock().unwrap().answers.insert(target.into(), (status, body.to_string()));
    }

    /// The same for the size of a llama-server's context.
    pub(crate) fn has_context(&self, tokens: usize) {
        self.tells("/props", 200, json!({"default_generation_settings": {"n_ctx": tokens}}));
    }

    /// The routes of metadata that it has been asked for.
    pub(crate) fn asked(&self) -> Vec<String> {
        self.metadata.lock().unwrap().asked.clone()
    }

    pub(crate) fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Adds a reply to the script that the test writes as it goes.
    pub(crate) fn tap(&self) -> Tap {
        let (sender, receiver) = mpsc::unbounded_channel();
        self.state.lock().unwrap().script.push_back(Planned::Tapped(receiver));
        Tap(sender)
    }

    pub(crate) fn seen(&self) -> Vec<Seen> {
        self.state.lock().unwrap().seen.clone()
    }

    /// The content of the last message of the last request: the nudge, after a retry.
    pub(crate) fn last_heard(&self) -> String {
        let request = self.seen().pop().unwrap().json;
        request["messages"].as_array().unwrap().last().unwrap()["content"].as_str().unwrap().into()
    }

    async fn answer(self, request: Request<Incoming>) -> anyhow::Result<Response<Body>> {
        let (head, body) = request.into_parts();
        let text = String::from_utf8(body.collect().await?.to_bytes().into()).unwrap();
        let json: Value = serde_json::from_str(&text).unwrap_or_default();
        let streams = json["stream"] == true;
        let mut state = self.state.lock().unwrap();
        let seen = Seen { target: head.uri.to_string(), headers: head.headers, text, json };
        if METADATA_ROUTES.iter().any(|route| seen.target.starts_with(route)) {
            let mut metadata = self.metadata.lock().unwrap();
            let (status, body) =
                metadata.answers.get(&seen.target).cloned().unwrap_or((404, String::new()));
            metadata.asked.push(seen.target);
            return Ok(Response::builder().status(status).body(Full::from(body).boxed_unsync())?);
        }
        let planned = state
            .script
            .pop_front()
            .or_else(|| state.model.as_mut().map(|model| Planned::Step(model(&seen))));
        let tokens =
            if state.model.is_some() { seen.tokens() } else { 100 * (state.seen.len() + 1) };
        state.seen.push(seen);
        let usage =
            json!({"prompt_tokens": tokens, "completion_tokens": 10, "total_tokens": tokens + 10});
        let whole = |body: String| Full::from(body).boxed_unsync();
        Ok(match planned {
            None => {
                Response::builder().status(500).body(whole("the script has ended".into())).unwrap()
            }
            Some(Planned::Step(Step::Raw(response))) => response.map(whole),
            Some(Planned::Step(Step::HangUp)) => anyhow::bail!("hung up"),
            Some(Planned::Tapped(receiver)) => events(receiver),
            Some(Planned::Step(Step::Reply { message, finish_reason })) if streams => {
                let (sender, receiver) = mpsc::unbounded_channel();
                let deltas = deltas(&message).into_iter().map(|delta| event(delta, None));
                let usage = format!("data: {}\n\n", json!({"choices": [], "usage": usage}));
                let last =
                    [event(json!({}), Some(&finish_reason)), usage, "data: [DONE]\n\n".into()];
                deltas.chain(last).for_each(|event| sender.send(event).unwrap());
                events(receiver)
            }
            Some(Planned::Step(Step::Reply { message, finish_reason })) => {
                let choice = json!({"message": message, "finish_reason": finish_reason});
                Response::new(whole(json!({"choices": [choice], "usage": usage}).to_string()))
            }
        })
    }
}

fn event(delta: Value, finish_reason: Option<&str>) -> String {
    format!("data: {}\n\n", json!({"choices": [{"delta": delta, "finish_reason": finish_reason}]}))
}

fn events(mut receiver: mpsc::UnboundedReceiver<String>) -> Response<Body> {
    let frames = stream::poll_fn(move |context| {
        receiver.poll_recv(context).map(|event| event.map(|event| Ok(Frame::data(event.into()))))
    });
    let response = Response::builder().header("content-type", "text/event-stream");
    response.body(StreamBody::new(frames).boxed_unsync()).unwrap()
}

fn deltas(message: &Value) -> Vec<Value> {
    let pieces = |text: &Value| -> Vec<String> {
        let characters: Vec<_> = text.as_str().unwrap_or_default().chars().collect();
        characters.chunks(CHUNK_CHARACTERS).map(String::from_iter).collect()
    };
    let mut deltas = Vec::new();
    for key in ["reasoning_content", "content"] {
        deltas.extend(pieces(&message[key]).into_iter().map(|piece| json!({key: piece})));
    }
    for (index, call) in message["tool_calls"].as_array().into_iter().flatten().enumerate() {
        let function = &call["function"];
        let opening =
            json!({"index": index, "id": call["id"], "function": {"name": function["name"]}});
        let rest = pieces(&function["arguments"]).into_iter();
        let rest = rest.map(|piece| json!({"index": index, "function": {"arguments": piece}}));
        deltas.extend(
            std::iter::once(opening).chain(rest).map(|piece| json!({"tool_calls": [piece]})),
        );
    }
    deltas
}
