//! One attempt on its way to a backend. A provider writes its body from this.

use std::sync::Arc;

use bytes::Bytes;
use forgeguard_core::{Attempt, LazyMessage, Meta, Parameters, Request, ToolSpec};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::chat::ReasoningReplay;
use crate::chat::history::write_messages;
use crate::chat::tools::write_tool;
use crate::object::JsonObject;
use crate::{ClientRequest, RequestBody};

/// The parameters that a backend must not get without any tools.
const TOOL_PARAMETERS: [&str; 3] = ["tools", "tool_choice", "parallel_tool_calls"];

pub(crate) struct Outgoing<'a> {
    pub(crate) attempt: Attempt<'a>,
    /// What the client sent. The parts that `attempt` still shares with it are forwarded as they came.
    pub(crate) client: &'a ClientRequest,
    /// Whether the backend speaks the client's protocol.
    pub(crate) is_native: bool,
    pub(crate) model: &'a str,
    /// For the parameters that the request leaves out.
    pub(crate) defaults: &'a Parameters,
    pub(crate) reasoning_replay: Option<ReasoningReplay>,
    /// The keys that lead to the parameter which turns thinking on or off.
    pub(crate) thinking_switch: &'static [&'static str],
    /// The size of the context, if it is known.
    pub(crate) window: Option<u64>,
    pub(crate) hides_tools_under_none: bool,
}

/// The name of a tool, in Chat Completions' form or in a flat one.
#[derive(Deserialize)]
struct Named {
    name: Option<String>,
    #[serde(alias = "custom")]
    function: Option<Box<Named>>,
}

impl Outgoing<'_> {
    /// The client's body, if the backend speaks its protocol.
    pub(crate) fn native_body(&self) -> Option<&Bytes> {
        self.client.body.as_ref().filter(|_| self.is_native)
    }

    /// The same, if there is nothing to change in it either.
    pub(crate) fn unchanged_body(&self) -> Option<Bytes> {
        let (Attempt { request, appended, constraint, .. }, own) =
            (self.attempt, &self.client.request);
        let is_unchanged = !self.has_edited_messages()
            && !self.has_edited_tools()
            && Arc::ptr_eq(&request.extra, &own.extra)
            && self.model == own.facts.model
            && self.defaults.keys().all(|name| request.has_parameter(name))
            && (appended.len(), constraint, self.reasoning_replay) == (0, None, None);
        self.native_body().filter(|_| is_unchanged).cloned()
    }

    fn has_edited_messages(&self) -> bool {
        !self.attempt.request.conversation.is_same(&self.client.request.conversation)
    }

    fn has_edited_tools(&self) -> bool {
        !Arc::ptr_eq(&self.attempt.request.tools, &self.client.request.tools)
    }

    /// The parameters that differ from the client's. A removed one is null.
    pub(crate) fn edited_parameters(&self) -> Meta {
        let (now, before) = (&self.attempt.request.extra, &self.client.request.extra);
        let edited =
            now.keys().chain(before.keys()).filter(|name| now.get(*name) != before.get(*name));
        edited.map(|name| (name.clone(), now.get(name).map(decode).unwrap_or_default())).collect()
    }

    /// The client's `list` of tools with the edits made, if there are any. An unchanged tool keeps its JSON.
    pub(crate) fn edited_tools(
        &self,
        list: Option<&[u8]>,
        write: impl Fn(&ToolSpec) -> JsonObject,
    ) -> Option<String> {
        let (now, before) = (&self.attempt.request.tools, &self.client.request.tools);
        let list = self
            .has_edited_tools()
            .then(|| serde_json::from_slice::<Vec<&RawValue>>(list?).ok())?;
        let kept = list.into_iter().flatten().filter_map(|json| {
            let named = serde_json::from_str::<Named>(json.get()).ok();
            let name =
                named.and_then(|tool| tool.function.map_or(tool.name, |function| function.name));
            match name.map(|name| (before.get(&name), now.get(&name))) {
                Some((Some(old), Some(new))) if old.is("custom") && !new.is("custom") => {
                    Some(write(new).to_string())
                }
                Some((old, new)) if old != new => new.map(|tool| patched(json, &write(tool))),
                _ => Some(json.get().to_owned()),
            }
        });
        let added =
            now.specs().filter(|tool| before.get(&tool.name).is_none() && !tool.is("deferred"));
        let tools: Vec<_> = kept.chain(added.map(|tool| write(tool).to_string())).collect();
        Some(format!("[{}]", tools.join(",")))
    }

    /// The members of the Chat Completions request, all but `messages`.
    fn parameters(&self) -> Parameters {
        let Attempt { request, constraint, .. } = self.attempt;
        let mut parameters = Parameters::clone(&request.extra);
        parameters.insert("model".into(), Value::from(self.model).to_string().into());
        let defaults = self.defaults.iter().filter(|(name, _)| !request.has_parameter(name));
        parameters.extend(defaults.map(|(name, json)| (name.clone(), json.clone())));
        match self.edited_tools(request.extra.get("tools").map(|json| &json[..]), write_tool) {
            Some(tools) if tools == "[]" || request.facts.prompted => {
                parameters.retain(|name, _| !TOOL_PARAMETERS.contains(&&**name))
            }
            tools => parameters.extend(tools.map(|json| ("tools".into(), json.into()))),
        }
        if let Some((name, keys)) =
            self.thinking_switch.split_first().filter(|_| self.attempt.stops_thinking)
        {
            let mut switch =
                parameters.get(*name).map(decode).filter(Value::is_object).unwrap_or_default();
            *keys.iter().fold(&mut switch, |value, key| &mut value[key]) = false.into();
            parameters.insert((*name).to_owned(), switch.to_string().into());
        }
        if let Some(schema) = constraint {
            let format = format!(
                r#"{{"type":"json_schema","json_schema":{{"name":"tool_calls","schema":{schema}}}}}"#
            );
            parameters.insert("response_format".into(), format.into());
            // The tools stay in the prompt, and the server's own grammar for calls is off.
            if !request.tools.is_empty() {
                let choice = if self.hides_tools_under_none { "\"auto\"" } else { "\"none\"" };
                parameters.insert("tool_choice".into(), choice.into());
            }
        }
        parameters
    }

    /// The same, decoded.
    pub(crate) fn parameter_values(&self) -> Meta {
        self.parameters().into_iter().map(|(name, json)| (name, decode(&json))).collect()
    }

    /// The JSON of each message, with the message that it was written from if there is one.
    pub(crate) fn messages(&self) -> Vec<(Bytes, Option<&LazyMessage>)> {
        let Attempt { request, appended, .. } = self.attempt;
        let (mut messages, mut retries) =
            (write_messages(request.conversation.lazy_messages()), write_messages(appended));
        // Apart, so that a retry leaves the messages before it as they were.
        for part in [&mut messages, &mut retries] {
            self.reasoning_replay
                .inspect(|replay| replay.trim_history(part.iter_mut().map(|(json, _)| json)));
        }
        messages.append(&mut retries);
        messages
    }

    /// The attempt as a Chat Completions request.
    pub(crate) fn chat_body(&self) -> RequestBody {
        let mut pieces = vec![Bytes::from("{")];
        for (name, json) in self.parameters() {
            pieces.extend([format!("{}:", Value::from(name)).into(), json, ",".into()]);
        }
        pieces.push("\"messages\":[".into());
        for (index, (json, _)) in self.messages().into_iter().enumerate() {
            pieces.extend((index > 0).then(|| ",".into()));
            pieces.push(json);
        }
        pieces.push("]}".into());
        pieces.into()
    }
}

/// A tool's JSON with the members of `fresh` in it, and its others, such as `strict`, as they were.
fn patched(original: &RawValue, fresh: &JsonObject) -> String {
    let mut tool: Value = serde_json::from_str(original.get()).unwrap_or_default();
    let (place, fresh) =
        (if tool["function"].is_object() { "/function" } else { "" }, fresh.to_value());
    if let Some((Value::Object(own), Value::Object(fresh))) =
        tool.pointer_mut(place).zip(fresh.as_ref().and_then(|fresh| fresh.pointer(place)))
    {
        own.extend(fresh.clone());
    }
    tool.to_string()
}

fn decode(json: &Bytes) -> Value {
    serde_json::from_slice(json).unwrap_or_default()
}

/// The Chat Completions request for `prepared`, which is an edited copy of the client's, with no backend's defaults.
pub fn chat_body(client: &ClientRequest, prepared: &Request) -> Value {
    let outgoing = Outgoing {
        attempt: Attempt::first(prepared),
        client,
        is_native: true,
        model: &prepared.facts.model,
        defaults: &Parameters::new(),
        reasoning_replay: None,
        thinking_switch: &[],
        window: None,
        hides_tools_under_none: false,
    };
    decode(&outgoing.chat_body().joined())
}
