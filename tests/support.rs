//! The harness: a scripted backend, the proxy as a child process, and a client.

mod answer;
mod backend;
mod guests;
mod proxy;

use serde_json::{Value, json};

pub(crate) use self::answer::{Answer, Events};
pub(crate) use self::backend::{Backend, Step};
pub(crate) use self::guests::guest;
pub(crate) use self::proxy::{Proxy, Setup};

/// A valid call as Hermes models write it.
pub(crate) const OSLO: &str =
    r#"<tool_call>{"name": "get_weather", "arguments": {"city": "Oslo"}}</tool_call>"#;

pub(crate) fn tools() -> Value {
    serde_json::from_str(include_str!("fixtures/tools.json")).unwrap()
}

/// A request that offers the fixture's tools, with the members of `extra` on top.
pub(crate) fn request(extra: Value) -> Value {
    let messages = json!([{"role": "user", "content": "Go ahead."}]);
    let mut request = json!({"model": "small", "messages": messages, "tools": tools()});
    request.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
    request
}

/// A call in the form of [`Answer::calls`].
pub(crate) fn weather(city: &str) -> Value {
    json!({"name": "get_weather", "arguments": {"city": city}})
}

#[track_caller]
pub(crate) fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in: {text}");
}
