//! The harness: a scripted backend, the proxy as a child process, and a client.

mod answer;
mod backend;
mod guests;
mod in_process;
mod library;
mod nginx;
mod person;
pub(crate) mod process;
mod protocols;
mod proxy;

pub(crate) use forgeguard_sandbox::digest as sha256;
use serde_json::{Value, json};

pub(crate) use self::answer::{Answer, Events};
pub(crate) use self::backend::{Backend, Seen, Step, Tap};
pub(crate) use self::guests::{guest, rival};
pub(crate) use self::in_process::{Verdict, judge, text_reply};
pub(crate) use self::library::{Bench, counting, until};
pub(crate) use self::nginx::Nginx;
pub(crate) use self::person::{Person, Terminal};
pub(crate) use self::protocols::{MESSAGES, RESPONSES, assemble, calls_in, request_for};
pub(crate) use self::proxy::{Proxy, Setup};

/// A valid call as Hermes models write it.
pub(crate) const OSLO: &str =
    r#"<tool_call>{"name": "get_weather", "arguments": {"city": "Oslo"}}</tool_call>"#;

pub(crate) fn tools() -> Value {
    serde_json::from_str(include_str!("fixtures/tools.json")).unwrap()
}

/// Each reply of the test set, with its id and what is expected of it. They are model-written and
/// model-labelled, after failure shapes in public bug reports.
pub(crate) fn corpus() -> impl Iterator<Item = (Step, Value)> {
    let files = [
        include_str!("fixtures/replies.jsonl"),
        include_str!("fixtures/harder-replies.jsonl"),
        include_str!("fixtures/unknown-formats.jsonl"),
    ];
    files.into_iter().flat_map(str::lines).map(|line| {
        let case: Value = serde_json::from_str(line).unwrap();
        let finish_reason = case["finish_reason"].as_str().unwrap().to_owned();
        (Step::Reply { message: case["message"].clone(), finish_reason }, case)
    })
}

/// The user's words. They give the values that scripted replies use, so that none of those is doubted.
pub(crate) const TASK: &str =
    "Go ahead with Oslo, Bergen, Paris, Tokyo, Rival, Again and Second Try.";

/// A request that offers the fixture's tools, with the members of `extra` on top.
pub(crate) fn request(extra: Value) -> Value {
    let messages = json!([{"role": "user", "content": TASK}]);
    let mut request = json!({"model": "small", "messages": messages, "tools": tools()});
    request.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
    request
}

/// A call in the form of [`Answer::calls`].
pub(crate) fn weather(city: &str) -> Value {
    json!({"name": "get_weather", "arguments": {"city": city}})
}

/// A conversation in which each of `steps`, a tool with its arguments and result, has been run.
pub(crate) fn history(steps: &[(&str, &str, &str)]) -> Value {
    let mut messages = vec![json!({"role": "user", "content": TASK})];
    for (id, (name, arguments, result)) in steps.iter().enumerate() {
        let call =
            json!({"id": id.to_string(), "function": {"name": name, "arguments": arguments}});
        messages.push(json!({"role": "assistant", "tool_calls": [call]}));
        messages.push(json!({"role": "tool", "tool_call_id": id.to_string(), "content": result}));
    }
    messages.into()
}

#[track_caller]
pub(crate) fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in: {text}");
}
