//! Puts tools, calls and results into words, for a backend that knows none of them. The nudges write the words.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::json;

use super::PrepareError;
use crate::nudge::render;
use crate::{Attachment, Chain, LazyMessage, Message, Report, Request, Source};

/// Leaves a conversation with no calls as it is.
pub(super) async fn spell_out_steps(
    request: &mut Request,
    chain: &Chain,
    report: &mut Report,
) -> Result<(), PrepareError> {
    if !request.conversation.messages().any(Message::is_step) {
        return Ok(());
    }
    let original = Arc::new(request.clone());
    let mut write = async |kind, data| {
        let text = render(chain, kind, &data, &original, report).await;
        text.map(|(_, text)| text).ok_or(PrepareError::MissingPromptText(kind))
    };
    let (mut rewritten, mut names) = (Vec::<LazyMessage>::new(), HashMap::new());
    let is_result = |message: &LazyMessage| message.get().call_id.is_some();
    // Results join in one message, since many templates want the roles to alternate.
    for group in original.conversation.lazy_messages().chunk_by(|a, b| is_result(a) && is_result(b))
    {
        let Message { text, calls, .. } = group[0].get();
        rewritten.push(if is_result(&group[0]) {
            let (mut texts, mut attachments) = (Vec::new(), Vec::new());
            for result in group.iter().map(LazyMessage::get) {
                let name = result.call_id.as_ref().and_then(|id| names.get(id));
                texts.push(
                    write("past-result", json!({"name": name, "content": result.text})).await?,
                );
                // A client's result is text in this mode, since its backend may take nothing else.
                let images =
                    result.attachments.iter().filter(|part| matches!(part, Attachment::Image(_)));
                attachments.extend(images.cloned());
            }
            Message { attachments, ..Message::new(Source::Tool, texts.join("\n")) }.into()
        } else if calls.is_empty() {
            group[0].clone()
        } else {
            names.extend(calls.iter().map(|call| (&call.id, &call.name)));
            Message::new(
                Source::Model,
                write("past-call", json!({"content": text, "calls": calls})).await?,
            )
            .into()
        });
    }
    request.conversation.set_messages(rewritten.into_iter().collect());
    Ok(())
}

pub(super) async fn spell_out_tools(
    request: &mut Request,
    chain: &Chain,
    report: &mut Report,
) -> Result<(), PrepareError> {
    if request.allows_calls() {
        let text =
            render(chain, "tool-prompt", &json!({}), &Arc::new(request.clone()), report).await;
        let (_, tools) = text.ok_or(PrepareError::MissingPromptText("tool-prompt"))?;
        let messages = request.conversation.lazy_messages_mut();
        // Models are trained to find their tools in the system message, and templates allow only one.
        match messages.first_mut().filter(|first| first.get().source == Source::System) {
            Some(system) => {
                system.edit(|system| system.text = format!("{tools}\n\n{}", system.text))
            }
            None => messages.insert(0, Message::new(Source::System, tools).into()),
        }
    }
    request.tools = Arc::default();
    Ok(())
}
