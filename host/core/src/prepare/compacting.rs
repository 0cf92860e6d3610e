//! Shortens the history of a client that cannot do so itself.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::json;

use crate::compaction::decoded_size;
use crate::nudge::render;
use crate::{Chain, Conversation, Report, Request, Source};

/// Instructions are mostly prose. Results are often code, which takes more tokens.
const OPENING_BYTES_PER_TOKEN: usize = 4;
const HISTORY_BYTES_PER_TOKEN: usize = 3;
/// With less, a model could not go on.
const MIN_ROOM_BYTES: usize = 2048;

/// Says whether it has changed the request. `overflows` counts the times that the backend has found it too long.
pub(super) async fn compact(
    request: &mut Request,
    context_tokens: Option<u64>,
    overflows: u32,
    chain: &Chain,
    report: &mut Report,
) -> bool {
    let Some(start) =
        request.conversation.messages().position(|message| message.source == Source::Model)
    else {
        return false;
    };
    let (opening, history) = request.conversation.lazy_messages().split_at(start);
    let fixed = request.tools.bytes()
        + opening.iter().map(|message| decoded_size(message.get())).sum::<usize>();
    // An eighth is left for the reply.
    let estimate = context_tokens.map_or(usize::MAX, |tokens| {
        ((tokens - tokens / 8) as usize)
            .saturating_sub(fixed / OPENING_BYTES_PER_TOKEN)
            .saturating_mul(HISTORY_BYTES_PER_TOKEN)
    });
    let bytes: usize = history.iter().map(|message| decoded_size(message.get())).sum();
    let room = (0..overflows).fold(estimate.max(MIN_ROOM_BYTES), |room, _| room.min(bytes) * 3 / 5);
    if bytes <= room {
        return false;
    }

    let mut history: Conversation = history.iter().map(|message| message.get().clone()).collect();
    // The cut moves in strides, so that the prompt cache lasts for some turns.
    let stride = (room / 3).max(1);
    let saving = (bytes - room).next_multiple_of(stride);
    let old = history.prefix_of_at_least(0..history.middle(0, 1).end, saving + stride);
    if let Some(oldest) = history.thin_out(old, bytes.saturating_sub(saving))
        && let Some(count) = history.steps_in(oldest.clone())
    {
        let removed = history.lazy_messages()[oldest.clone()].iter().cloned().collect();
        let data =
            json!({"code": "steps-removed", "count": count, "tools": succeeded_tools(&removed)});
        let notice = render(chain, "notice", &data, &Arc::new(request.clone()), report).await;
        history.replace(oldest, count, notice.map_or_else(|| data.to_string(), |(_, text)| text));
    }
    history.clip_to(room);
    let messages = opening.iter().chain(history.lazy_messages()).cloned().collect();
    request.conversation.set_messages(messages);
    true
}

fn succeeded_tools(part: &Conversation) -> String {
    let steps = part.steps(None);
    let calls = steps.iter().flat_map(|step| &step.calls).filter(|past| past.succeeded);
    Vec::from_iter(calls.map(|past| &*past.call.name).collect::<BTreeSet<_>>()).join(", ")
}
