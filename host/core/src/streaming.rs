//! Sends a client the text of the first reply while the model is still writing it.

use std::sync::Arc;

use crate::delivery::Streamed;
use crate::gate::Gate;
use crate::judge::JudgedReply;
use crate::watch::Seen;
use crate::{Listener, Model, Progress, Reply, Report, Request, Text, Watch};

/// Reads the reply, and sends on what `gate` lets through. With no gate, all text goes through.
pub(crate) async fn stream<M: Model>(
    mut gate: Option<Gate<'_>>,
    watch: Option<&Watch<'_>>,
    model: &mut M,
    listener: &mut impl Listener,
    streamed: &mut Streamed,
    request: &Arc<Request>,
    report: &mut Report,
) -> Result<Reply, M::Error> {
    let (mut reply, mut seen) = (Reply::default(), Seen::default());
    while model.read(&mut reply).await? == Progress::Streaming {
        if let Some(watch) = watch
            && watch.stops(&reply, &mut seen).await
        {
            break;
        }
        let mut text = match &mut gate {
            Some(gate) => gate.advance(&reply.content, request, report).await,
            None => {
                Text { prose: reply.content[streamed.content_bytes..].into(), ..Text::default() }
            }
        };
        text.reasoning.insert_str(0, &reply.reasoning[streamed.reasoning_bytes..]);
        streamed.content_bytes = gate.as_ref().map_or(reply.content.len(), Gate::released);
        streamed.reasoning_bytes = reply.reasoning.len();
        streamed.prose.push_str(&text.prose);
        if !text.is_empty() {
            listener.send_text(text).await;
        }
    }
    Ok(reply)
}

/// Sends the rest of a refused reply's words if their start has gone out, so that they do not break off.
pub(crate) async fn finish_prose(
    judged: &JudgedReply,
    listener: &mut impl Listener,
    streamed: &mut Streamed,
) {
    if streamed.prose.is_empty() {
        return;
    }
    let rest = judged.words(streamed).text;
    streamed.prose.push_str(&rest.prose);
    streamed.content_bytes = judged.reply.content.len();
    streamed.reasoning_bytes = judged.reply.reasoning.len();
    if !rest.is_empty() {
        listener.send_text(rest).await;
    }
}
