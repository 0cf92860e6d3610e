//! Reads and writes the messages of a conversation.

use std::borrow::Cow;

use bytes::Bytes;
use forgeguard_core::{
    Attachment, Call, Detail, LazyMessage, Message, ROLE, ResultStatus, SIGNED_REASONING, Source,
};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::error_text::reads_as_error;
use super::message::{CALL_EXTRAS, Custom, Function, REASONING_KEY, wrap_input, write_call};
use super::tools::CUSTOM;
use crate::object::{JsonObject, Open, known, lossy_text};

/// The keys of `provider_data` that keep what a [`Message`] has no field for, in case it is edited.
const EXTRAS: &str = "extras";
const TEXT_PARTS: &str = "text_parts";

known! {
    struct Written<'a> {
        role: Option<&'a RawValue>,
        content: Option<&'a RawValue>,
        reasoning: Option<&'a RawValue>,
        reasoning_content: Option<&'a RawValue>,
        reasoning_text: Option<&'a RawValue>,
        reasoning_details: Option<&'a RawValue>,
        tool_calls: Option<&'a RawValue>,
        tool_call_id: Option<&'a RawValue>,
        is_error: Option<&'a RawValue>,
    }
}

known! {
    struct Part<'a> {
        r#type: Option<&'a RawValue>,
        text: Option<&'a RawValue>,
    }
}

known! {
    struct WrittenCall<'a> {
        id: Option<&'a RawValue>,
        r#type: Option<&'a RawValue>,
        function: Option<Function<'a>>,
        custom: Option<Custom<'a>>,
    }
}

/// A member that makes no sense is the backend's to refuse. It must not hide the other members from the plugins.
pub(crate) fn read_message(json: &Bytes, detail: Detail) -> Message {
    let text = simdutf8::basic::from_utf8(json).unwrap_or_default();
    let mut written: Open<'_, Written<'_>> = serde_json::from_str(text).unwrap_or_default();
    if detail == Detail::Outline {
        let Written { role, tool_calls, tool_call_id, .. } = written.known;
        written = Open::new(Written { role, tool_calls, tool_call_id, ..Written::default() });
    }
    let (known, mut message) = (&written.known, Message::default());
    let role = lossy_text(known.role);
    message.source = match &*role {
        "user" => Source::User,
        "assistant" => Source::Model,
        "tool" | "function" => Source::Tool,
        _ => Source::System,
    };
    read_content(known.content, json, &mut message);
    let data = &mut message.provider_data;
    data.extend(written.rest_value().map(|extras| (EXTRAS.to_owned(), extras)));
    data.extend(
        ["developer", "function"].contains(&&*role).then(|| (ROLE.to_owned(), json!(role))),
    );
    let details = known.reasoning_details.map(
        |details| json!({"reasoning_details": serde_json::from_str::<Value>(details.get()).ok()}),
    );
    data.extend(details.map(|details| (SIGNED_REASONING.to_owned(), details)));
    for (key, reasoning) in [
        ("reasoning_content", known.reasoning_content),
        ("reasoning", known.reasoning),
        ("reasoning_text", known.reasoning_text),
    ] {
        if reasoning.is_some() && message.reasoning.is_empty() {
            message.reasoning = lossy_text(reasoning);
            data.insert(REASONING_KEY.to_owned(), key.into());
        }
    }
    let calls = known.tool_calls.and_then(|calls| serde_json::from_str(calls.get()).ok());
    for written in calls.unwrap_or(Vec::<Open<'_, WrittenCall<'_>>>::new()) {
        let (id, extras) = (lossy_text(written.known.id), written.rest_value());
        if let Some(extras) = extras {
            data.entry(CALL_EXTRAS).or_insert(json!({}))[&id] = extras;
        }
        let custom = written.known.custom.and_then(Custom::into_function);
        let (is_custom, function) =
            (custom.is_some(), custom.or(written.known.function).unwrap_or_default());
        let arguments = function.arguments().into_owned();
        let mut call =
            Call { id, name: function.name.unwrap_or_default(), arguments, ..Call::default() };
        if is_custom {
            wrap_input(&mut call);
        }
        message.calls.push(call);
    }
    if role == "tool" {
        message.call_id = Some(lossy_text(known.tool_call_id));
        message.status = match known.is_error.map(RawValue::get) {
            Some("true") => ResultStatus::Failed,
            None if reads_as_error(&message.text) => ResultStatus::SeemsFailed,
            _ => ResultStatus::Succeeded,
        };
    }
    message
}

fn read_content(content: Option<&RawValue>, json: &Bytes, message: &mut Message) {
    let Some(list) = content.filter(|content| content.get().starts_with('[')) else {
        message.text = lossy_text(content);
        return;
    };
    let (mut texts, mut text_parts, mut has_extras) = (Vec::new(), Vec::new(), false);
    for encoded in serde_json::from_str::<Vec<&RawValue>>(list.get()).unwrap_or_default() {
        let part: Open<'_, Part<'_>> = serde_json::from_str(encoded.get()).unwrap_or_default();
        if part.known.text.is_none() {
            message.attachments.push(Attachment::Encoded(json.slice_ref(encoded.get().as_bytes())));
            continue;
        }
        texts.push(lossy_text(part.known.text));
        text_parts.push(encoded);
        has_extras |= !part.rest.is_empty();
    }
    message.text = texts.join("\n");
    if has_extras {
        message
            .provider_data
            .insert(TEXT_PARTS.to_owned(), serde_json::to_value(text_parts).unwrap_or_default());
    }
}

/// For a message that a protocol sends in the user's role, though `source` has written it.
pub(crate) fn read_in_users_role(json: &Bytes, detail: Detail, source: Source) -> Message {
    let mut message = Message { source, ..read_message(json, detail) };
    message.provider_data.insert(ROLE.to_owned(), "user".into());
    message
}

pub(crate) fn write_message(message: &Message) -> JsonObject {
    let Message { reasoning, calls, provider_data: data, .. } = message;
    let mut json =
        JsonObject::default().value("role", message.role()).raw("content", write_content(message));
    // Servers refuse a member that they do not know, so reasoning goes only under the key that it came with.
    if let Some(key) = data.get(REASONING_KEY).and_then(Value::as_str) {
        json = json.value(key, &**reasoning);
    }
    if !calls.is_empty() {
        let extras = |call: &Call| data.get(CALL_EXTRAS)?.get(&call.id);
        json = json.list(
            "tool_calls",
            calls.iter().map(|call| write_call(call, call.meta == CUSTOM).extended(extras(call))),
        );
    }
    message
        .call_id
        .iter()
        .fold(json, |json, id| json.value("tool_call_id", &**id))
        .extended(data.get(SIGNED_REASONING))
        .extended(data.get(EXTRAS))
}

/// A plain string if it can be, since some servers and templates take nothing else.
fn write_content(Message { text, attachments, provider_data, .. }: &Message) -> String {
    // Parts that have more than text, such as a mark for the cache, stay as long as the text still ends with theirs.
    let kept = provider_data.get(TEXT_PARTS).and_then(Value::as_array).and_then(|parts| {
        let texts: Vec<_> = parts.iter().filter_map(|part| part["text"].as_str()).collect();
        Some((text.strip_suffix(&texts.join("\n"))?, &parts[..]))
    });
    let (text, kept) = kept.unwrap_or((text, &[]));
    if kept.is_empty() && attachments.is_empty() {
        return json!(text).to_string();
    }
    let attachments = attachments.iter().map(|attachment| match attachment {
        Attachment::Image(url) => {
            json!({"type": "image_url", "image_url": {"url": url}}).to_string()
        }
        Attachment::Encoded(json) => String::from_utf8_lossy(json).into_owned(),
    });
    let first = (!text.is_empty()).then(|| json!({"type": "text", "text": text}));
    let parts: Vec<_> = first.iter().chain(kept).map(Value::to_string).chain(attachments).collect();
    format!("[{}]", parts.join(","))
}

/// The JSON of each message to send, with the message that it was written from if there is one.
pub(crate) fn write_messages(messages: &[LazyMessage]) -> Vec<(Bytes, Option<&LazyMessage>)> {
    let is_users_text = |message: &LazyMessage| {
        let is_plain =
            |message: &Message| message.attachments.is_empty() && message.provider_data.is_empty();
        message.encoded().is_none() && message.get().role() == "user" && is_plain(message.get())
    };
    // Many templates want the roles to alternate, so a notice joins the text before it.
    let mut groups = messages.chunk_by(|a, b| is_users_text(a) && is_users_text(b)).peekable();
    let (mut written, mut images) = (Vec::new(), Message::new(Source::Tool, ""));
    while let Some(group @ [first, ..]) = groups.next() {
        let json = first.encoded().cloned().unwrap_or_else(|| {
            let mut message = Cow::Borrowed(first.get());
            if group.len() > 1 {
                let texts: Vec<_> = group.iter().map(|message| &*message.get().text).collect();
                message.to_mut().text = texts.join("\n\n");
            } else if message.call_id.is_some() && !message.attachments.is_empty() {
                images.attachments.append(&mut message.to_mut().attachments);
            }
            write_message(&message).to_string().into()
        });
        written.push((json, Some(first)));
        // A result can hold only text, so its images follow the step's last result in a user's message.
        if !images.attachments.is_empty()
            && groups.peek().is_none_or(|next| next[0].get().call_id.is_none())
        {
            written.push((write_message(&images).to_string().into(), None));
            images.attachments.clear();
        }
    }
    written
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use forgeguard_core::Conversation;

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
        let read = |json: &Value| LazyMessage::new(json.to_string().into(), Arc::new(read_message));
        let history: Conversation = messages.iter().map(read).collect();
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

    #[test]
    fn a_decoded_message_is_written_back_whole() {
        let call = json!({"id": "a", "type": "function", "function": {"name": "f", "arguments": "{}"}, "extra_content": {"signature": "s"}});
        let marked = json!({"type": "text", "text": "hi", "cache_control": {}});
        for message in [
            json!({"role": "developer", "content": "Be brief.", "name": "ops"}),
            json!({"role": "user", "content": [marked, {"type": "input_audio", "input_audio": {}}]}),
            json!({"role": "assistant", "content": "", "reasoning": "Hm.", "tool_calls": [call]}),
            json!({"role": "tool", "content": "ok", "tool_call_id": "a"}),
        ] {
            let written = write_message(&read_message(&message.to_string().into(), Detail::Whole))
                .to_string();
            assert_eq!(serde_json::from_str::<Value>(&written).unwrap(), message);
        }
    }

    #[test]
    fn a_broken_member_hides_no_text() {
        let json = r#"{"role": "user", "content": "x", "content": "a \ud83d b", "tool_calls": 7}"#;
        let message = read_message(&json.into(), Detail::Whole);
        assert_eq!(
            (message.source, message.text.replace('\u{fffd}', "")),
            (Source::User, "a  b".into())
        );
    }
}
