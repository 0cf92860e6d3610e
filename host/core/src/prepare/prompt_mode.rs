//! Puts tools, calls and results into words, for a backend that knows none of them. The nudges write the words.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::json;

use super::PrepareError;
use crate::nudge::render;
use crate::{Attachment, Chain, LazyMessage, Message, Report, Request, Source};

pub(super) async fn rewrite(
    request: &mut Request,
    chain: &Chain,
    report: &mut Report,
) -> Result<(), PrepareError> {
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
    if original.allows_calls() {
        let tools = write("tool-prompt", json!({})).await?;
        // Models are trained to find their tools in the system message, and templates allow only one.
        match rewritten.first_mut().filter(|first| first.get().source == Source::System) {
            Some(system) => {
                system.edit(|system| system.text = format!("{tools}\n\n{}", system.text))
            }
            None => rewritten.insert(0, Message::new(Source::System, tools).into()),
        }
    }
    request.conversation.set_messages(rewritten.into_iter().collect());
    request.tools = Arc::default();
    Ok(())
}
