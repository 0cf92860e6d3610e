//! Reads earlier calls and their results out of a request's messages.

use bytes::Bytes;
use forgeguard_core::{Call, History, Message, PastCall, Step};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::conventions::{forbids_calls, reads_as_error};
use super::message::{Function, text_of};

/// Each message as the client wrote it.
pub(crate) struct Messages(pub(super) Vec<Bytes>);

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Past<'a> {
    pub(crate) role: String,
    #[serde(borrow)]
    content: Option<&'a RawValue>,
    #[serde(borrow)]
    tool_calls: Option<Vec<WrittenCall<'a>>>,
    tool_call_id: Option<String>,
    is_error: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WrittenCall<'a> {
    id: Option<String>,
    #[serde(borrow)]
    function: Function<'a>,
}

impl<'a> Past<'a> {
    /// A message that makes no sense is the backend's to refuse, and here says nothing.
    pub(crate) fn read(json: &'a [u8]) -> Self {
        serde_json::from_slice(json).unwrap_or_default()
    }

    pub(crate) fn as_tool_message(&self) -> Option<Message> {
        if self.role == "tool" {
            let call_id = self.tool_call_id.clone().unwrap_or_default();
            return Some(Message::Result { call_id, content: self.text() });
        }
        let calls = self.calls();
        (!calls.is_empty()).then(|| Message::Assistant { content: self.text(), calls })
    }

    fn text(&self) -> String {
        self.content.and_then(|content| text_of(content).ok()).unwrap_or_default().into_owned()
    }

    fn calls(&self) -> Vec<Call> {
        let call = |written: &WrittenCall<'_>| Call {
            id: written.id.clone().unwrap_or_default(),
            name: written.function.name.clone().unwrap_or_default(),
            arguments: written.function.arguments().into_owned(),
            meta: String::new(),
        };
        self.tool_calls.iter().flatten().map(call).collect()
    }
}

impl Messages {
    fn newest_first(&self) -> impl Iterator<Item = Past<'_>> {
        self.0.iter().rev().map(|json| Past::read(json))
    }

    /// Whether the user has spoken since the last call.
    pub(crate) fn after_user(&self) -> bool {
        let is_step = |past: &Past<'_>| past.role == "tool" || !past.calls().is_empty();
        self.newest_first().take_while(|past| !is_step(past)).any(|past| past.role == "user")
    }
}

impl History for Messages {
    fn asks_for_prose(&self) -> bool {
        let latest = self.newest_first().take_while(|past| past.role != "assistant");
        latest.filter(|past| past.role == "user").any(|past| forbids_calls(&past.text()))
    }
    fn steps(&self, last: Option<usize>) -> Vec<Step> {
        let mut steps: Vec<Step> = Vec::new();
        let mut results = Vec::new();
        for past in self.newest_first() {
            let calls = past.calls();
            if past.role == "user" {
                steps.last_mut().into_iter().for_each(|step| step.after_user = true);
            } else if past.role != "tool" && calls.is_empty() {
                continue;
            } else if Some(steps.len()) == last {
                break;
            } else if past.role == "tool" {
                results.push(past);
            } else {
                let calls = calls.into_iter().map(|call| answered(call, &mut results)).collect();
                steps.push(Step { after_user: false, calls });
                results.clear();
            }
        }
        steps.reverse();
        steps
    }
}

/// Takes the call's result from `results`, which are newest first.
fn answered(call: Call, results: &mut Vec<Past<'_>>) -> PastCall {
    let answers = |past: &Past<'_>| past.tool_call_id.as_ref().is_none_or(|id| *id == call.id);
    let result = results.iter().rposition(answers).map(|index| results.remove(index));
    let (is_error, result) = result.map(|past| (past.is_error, past.text())).unzip();
    let succeeded = result
        .as_ref()
        .is_some_and(|text| !is_error.flatten().unwrap_or_else(|| reads_as_error(text)));
    PastCall { call, result, succeeded }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn calling(id: &str) -> Value {
        json!({"role": "assistant", "tool_calls": [{"id": id, "function": {"name": id, "arguments": {}}}]})
    }

    #[test]
    fn results_are_paired_with_their_calls() {
        let messages = [
            json!({"role": "user", "content": "go"}),
            calling("a"),
            json!({"role": "tool", "tool_call_id": "a", "content": [{"type": "text", "text": "ok"}]}),
            calling("b"),
            json!({"role": "tool", "tool_call_id": "b", "content": "no", "is_error": true}),
            json!({"role": "user", "content": "again"}),
            calling("c"),
        ];
        let history = Messages(messages.iter().map(|json| json.to_string().into()).collect());
        let steps = history.steps(None);
        let summary = steps.iter().map(|step| {
            (step.after_user, step.calls[0].result.as_deref(), step.calls[0].succeeded)
        });
        let expected = [(true, Some("ok"), true), (false, Some("no"), false), (true, None, false)];
        assert_eq!(summary.collect::<Vec<_>>(), expected);
        assert_eq!(history.steps(Some(2)), steps[1..]);
        assert_eq!(steps[0].calls[0].call.arguments, "{}");
        assert!(!history.after_user());
    }
}
