//! The Chat Completions side of checking replies that the caller has fetched itself.

use forgeguard_core::{CheckOutcome, Delivery, Message, Reply, Report, ToolSet};
use serde_json::{Value, json};

use super::decode::{DecodeError, Envelope};
use super::history::write_message;
use super::tools;
use crate::ApiError;

/// More than any sensible `--max-retries` allows.
const MAX_REPLIES: usize = 64;

/// Reads a list of tools.
pub fn read_tools(tools: &Value) -> Result<ToolSet, ApiError> {
    tools::read_tools(&tools.to_string())
}

/// Reads a completion, one of its choices, or just the message.
pub fn read_reply(reply: &Value) -> Result<Reply, ApiError> {
    let completion = match reply {
        _ if reply.get("choices").is_some() => reply.clone(),
        _ if reply.get("message").is_some() => json!({"choices": [reply]}),
        _ if ["role", "content", "tool_calls"].iter().any(|key| reply.get(key).is_some()) => {
            json!({"choices": [{"message": reply}]})
        }
        _ => Value::Null,
    };
    let (mut envelope, mut reply) = (Envelope::default(), Reply::default());
    let cause = match envelope.absorb(&completion.to_string(), "", &mut reply) {
        Ok(()) if envelope.has_choice => {
            envelope.finish(&mut reply);
            return Ok(Reply { provider_data: envelope.provider_data(&reply), ..reply });
        }
        Err(DecodeError::Malformed(cause)) => cause.to_string(),
        _ => "it has no choice".to_owned(),
    };
    Err(ApiError::invalid_request(format_args!(
        "a reply must be a completion, a choice or a message: {cause}"
    )))
}

/// Reads the `replies` of a request to `/forge/check`.
pub fn read_replies(replies: &[Value]) -> Result<Vec<Reply>, ApiError> {
    if !(1..=MAX_REPLIES).contains(&replies.len()) {
        return Err(ApiError::invalid_request(format_args!(
            "`replies` must hold the model's 1 to {MAX_REPLIES} attempts at this turn"
        )));
    }
    replies.iter().map(read_reply).collect()
}

/// A message as the API has it.
pub fn message_json(message: &Message) -> Value {
    write_message(message).to_value().unwrap_or_default()
}

/// The assistant's message for an accepted reply.
pub fn accepted_json(Delivery { text, calls, .. }: &Delivery) -> Value {
    let mut message = message_json(&Message::model(&text.prose, calls.clone()));
    if !text.reasoning.is_empty() {
        message["reasoning_content"] = text.reasoning.clone().into();
    }
    message
}

/// The answer of `/forge/check`.
pub fn write_answer(checked: &CheckOutcome, report: &Report) -> Value {
    let problems = report
        .last_problems()
        .map(|problem| json!({"code": problem.code, "message": problem.message}));
    let problems: Value = problems.collect();
    match checked {
        CheckOutcome::Accepted(delivery) => {
            let action = if delivery.calls.is_empty() { "answer" } else { "execute" };
            json!({"action": action, "message": accepted_json(delivery)})
        }
        CheckOutcome::Retry(messages) => {
            json!({"action": "retry", "append": messages.iter().map(message_json).collect::<Value>(), "problems": problems})
        }
        CheckOutcome::Exhausted => json!({"action": "fatal", "problems": problems}),
    }
}
