//! Writes a Responses answer. A whole one is the last event of the stream that it would have been.

use std::sync::Arc;

use forgeguard_core::{Call, Text};
use serde_json::{Value, json};

use super::tools::ToolKind;
use super::{Keeper, RequestEcho};
use crate::answer::{AnswerFormat, FinalAnswer, Passthrough, named_event};
use crate::chat::message::custom_input;
use crate::object::JsonObject;
use crate::{ApiError, fresh_id, unix_time};

/// The two kinds of item that hold text.
#[derive(Clone, Copy, PartialEq)]
enum TextItem {
    Message,
    Reasoning,
}

impl TextItem {
    /// The key of a part's index, and the stems of the events about the part and about its text.
    fn names(self) -> [&'static str; 3] {
        match self {
            Self::Message => ["content_index", "content_part", "output_text"],
            Self::Reasoning => {
                ["summary_index", "reasoning_summary_part", "reasoning_summary_text"]
            }
        }
    }

    fn item(self, id: &str, status: &str, parts: &Value) -> Value {
        match self {
            Self::Message => {
                json!({"type": "message", "id": id, "status": status, "role": "assistant", "content": parts})
            }
            Self::Reasoning => json!({"type": "reasoning", "id": id, "summary": parts}),
        }
    }

    fn part(self, text: &str) -> Value {
        match self {
            Self::Message => json!({"type": "output_text", "text": text, "annotations": []}),
            Self::Reasoning => json!({"type": "summary_text", "text": text}),
        }
    }
}

struct Open {
    kind: TextItem,
    id: String,
    text: String,
}

pub(crate) struct Answer {
    echo: Arc<RequestEcho>,
    id: String,
    created_at: u64,
    model: String,
    keeper: Option<Keeper>,
    output: Vec<Value>,
    open: Option<Open>,
    sequence: u64,
    /// `None` for an answer that is not streamed.
    events: Option<String>,
}

impl Answer {
    pub(crate) fn new(model: &str, echo: Arc<RequestEcho>, streams: bool) -> Self {
        Self {
            echo,
            id: fresh_id("resp_"),
            created_at: unix_time(),
            model: model.to_owned(),
            keeper: None,
            output: Vec::new(),
            open: None,
            sequence: 0,
            events: streams.then(String::new),
        }
    }

    fn response(&self, status: &str, members: &Value) -> JsonObject {
        let response = JsonObject::default().value("id", &*self.id).value("object", "response");
        let response = response.value("created_at", self.created_at).value("model", &*self.model);
        let response = response.value("store", self.keeper.is_some());
        let mut response = response.value("status", status).list("output", &self.output);
        for key in ["usage", "error", "incomplete_details"] {
            response = response.raw(key, &members[key]);
        }
        for (key, default) in
            [("tools", "[]"), ("tool_choice", "\"auto\""), ("parallel_tool_calls", "true")]
        {
            if self.echo.echoed.iter().all(|(echoed, _)| echoed != key) {
                response = response.raw(key, default);
            }
        }
        let echoed = self.echo.echoed.iter();
        echoed.fold(response, |response, (key, json)| {
            response.raw(key, String::from_utf8_lossy(json))
        })
    }

    fn emit(&mut self, name: &str, members: impl FnOnce(&Self) -> JsonObject) {
        if self.events.is_none() {
            return;
        }
        if self.sequence == 0 {
            let response = self.response("in_progress", &Value::Null);
            self.write("created", &JsonObject::default().raw("response", response));
        }
        self.write(name, &members(self));
    }

    fn write(&mut self, name: &str, members: &JsonObject) {
        let name = format!("response.{name}");
        let event = JsonObject::default()
            .value("type", &*name)
            .value("sequence_number", self.sequence)
            .and(members);
        // What is echoed may be pretty-printed, and a line break would end the event.
        let event = named_event(&name, event.to_string().replace(['\n', '\r'], " "));
        self.events.get_or_insert_default().push_str(&event);
        self.sequence += 1;
    }

    /// An event about the item that comes next in the output.
    fn emit_in_item(&mut self, name: &str, members: &Value) {
        self.emit(name, |this| {
            let start = JsonObject::default().value("output_index", this.output.len());
            members
                .as_object()
                .into_iter()
                .flatten()
                .fold(start, |all, (key, value)| all.raw(key, value))
        });
    }

    fn tell(&mut self, kind: TextItem, more: &str) {
        if more.is_empty() {
            return;
        }
        if self.open.as_ref().is_some_and(|open| open.kind != kind) {
            self.close("completed");
        }
        let [index, part_event, text_event] = kind.names();
        let mut open = self.open.take().unwrap_or_else(|| {
            let id = fresh_id(if kind == TextItem::Message { "msg_" } else { "rs_" });
            let item = kind.item(&id, "in_progress", &json!([]));
            self.emit_in_item("output_item.added", &json!({"item": item}));
            let part = json!({"item_id": id, index: 0, "part": kind.part("")});
            self.emit_in_item(&format!("{part_event}.added"), &part);
            Open { kind, id, text: String::new() }
        });
        let delta = json!({"item_id": open.id, index: 0, "delta": more, "logprobs": []});
        self.emit_in_item(&format!("{text_event}.delta"), &delta);
        open.text += more;
        self.open = Some(open);
    }

    fn close(&mut self, status: &str) {
        let Some(Open { kind, id, text }) = self.open.take() else { return };
        let ([index, part_event, text_event], part) = (kind.names(), kind.part(&text));
        let done = json!({"item_id": id, index: 0, "text": text, "logprobs": []});
        self.emit_in_item(&format!("{text_event}.done"), &done);
        self.emit_in_item(
            &format!("{part_event}.done"),
            &json!({"item_id": id, index: 0, "part": part}),
        );
        self.finish_item(kind.item(&id, status, &json!([part])));
    }

    fn finish_item(&mut self, item: Value) {
        self.emit_in_item("output_item.done", &json!({"item": item}));
        self.output.push(item);
    }

    fn call(&mut self, call: &Call) {
        let known = self.echo.names.get(&call.name);
        let kind = known.map(|tool| tool.kind).unwrap_or_default();
        if kind == ToolKind::Search {
            let arguments: Value = serde_json::from_str(&call.arguments).unwrap_or_default();
            let item = json!({
                "type": "tool_search_call", "id": fresh_id("tsc_"), "call_id": call.id, "status": "completed",
                "execution": "client", "arguments": arguments,
            });
            self.emit_in_item("output_item.added", &json!({"item": item}));
            return self.finish_item(item);
        }
        let (kind, id, key, event, payload) = if kind == ToolKind::Custom {
            (
                "custom_tool_call",
                fresh_id("ctc_"),
                "input",
                "custom_tool_call_input",
                custom_input(call),
            )
        } else {
            (
                "function_call",
                fresh_id("fc_"),
                "arguments",
                "function_call_arguments",
                call.arguments.clone(),
            )
        };
        let name = known.map_or(&call.name, |tool| &tool.name).clone();
        let mut item = json!({"type": kind, "id": id, "call_id": call.id, "name": name, key: ""});
        item["status"] = "in_progress".into();
        if let Some(namespace) = known.and_then(|tool| tool.namespace.as_deref()) {
            item["namespace"] = namespace.into();
        }
        self.emit_in_item("output_item.added", &json!({"item": item}));
        self.emit_in_item(&format!("{event}.delta"), &json!({"item_id": id, "delta": payload}));
        self.emit_in_item(
            &format!("{event}.done"),
            &json!({"item_id": id, "name": name, key: payload}),
        );
        item[key] = payload.into();
        item["status"] = "completed".into();
        self.finish_item(item);
    }

    /// The status, and the finished response.
    fn finish(&mut self, ending: &FinalAnswer<'_>) -> (&'static str, JsonObject) {
        let cause = match &*ending.delivery.finish_reason {
            "length" => Some("max_output_tokens"),
            "content_filter" => Some("content_filter"),
            _ => None,
        };
        let status = if cause.is_some() { "incomplete" } else { "completed" };
        self.words(&ending.delivery.text);
        self.close(status);
        ending.delivery.calls.iter().for_each(|call| self.call(call));
        let [input, output] =
            ["/prompt_tokens", "/completion_tokens"].map(|pointer| ending.tokens(pointer));
        let usage = ending.with_retries(json!({
            "input_tokens": input,
            "input_tokens_details": {
                "cached_tokens": ending.tokens("/prompt_tokens_details/cached_tokens"),
                "cache_write_tokens": ending.tokens("/prompt_tokens_details/cache_write_tokens"),
            },
            "output_tokens": output,
            "output_tokens_details": {
                "reasoning_tokens": ending.tokens("/completion_tokens_details/reasoning_tokens"),
            },
            "total_tokens": input.saturating_add(output),
        }));
        let details = cause.map(|reason| json!({"reason": reason}));
        let response =
            self.response(status, &json!({"usage": usage, "incomplete_details": details}));
        if let Some(keeper) = self.keeper.take() {
            keeper.keep(&self.id, serde_json::to_string(&self.output).unwrap_or_default());
        }
        (status, response)
    }

    fn words(&mut self, text: &Text) {
        self.tell(TextItem::Reasoning, &text.reasoning);
        self.tell(TextItem::Message, &text.prose);
    }

    fn report(&mut self, name: &str, response: JsonObject) -> String {
        self.emit(name, |_| JsonObject::default().raw("response", response));
        self.take_events()
    }

    fn take_events(&mut self) -> String {
        self.events.as_mut().map(std::mem::take).unwrap_or_default()
    }
}

impl AnswerFormat for Answer {
    fn follow(&mut self, passthrough: Arc<Passthrough>) {
        if self.sequence == 0 {
            self.model.clone_from(&passthrough.model);
        }
    }

    fn keep_with(&mut self, keeper: Keeper) {
        self.keeper = Some(keeper).filter(|_| !self.echo.is_private);
    }

    fn whole(&mut self, ending: &FinalAnswer<'_>) -> String {
        self.finish(ending).1.to_string()
    }

    fn text(&mut self, text: &Text) -> String {
        self.words(text);
        self.take_events()
    }

    fn end(&mut self, ending: &FinalAnswer<'_>) -> String {
        let (status, response) = self.finish(ending);
        self.report(status, response)
    }

    fn error(&mut self, error: &ApiError) -> String {
        let error = json!({"error": {"code": error.code(), "message": error.message()}});
        self.report("failed", self.response("failed", &error))
    }

    /// Codex counts events, and not comments.
    fn keep_alive(&mut self) -> String {
        self.report("in_progress", self.response("in_progress", &Value::Null))
    }
}
