//! Decides whether unmarked or fenced calls are meant.
//!
//! They are when they name an offered tool and end the reply on lines of their own, after a lead-in
//! that does not present them as an example. Only a short explanation may follow, and only if nothing but the
//! model's word that it acts stands before them.

use forgeguard_plugin::{Input, Span};

use crate::dialect::{Found, scattered, span};
use crate::lead_in::{
    EXPLANATION_BYTES, LeadIn, answer_start, ends_on_stray_call, explains_call, introduces_call,
};
use crate::markup::Fence;
use crate::{Cursor, Tools};

/// Room for the fence and the blank lines between a call and its explanation.
const FILLER_BYTES: usize = 32;

/// Moves past what may stand between and after closing calls. Also says if a fence was among it.
pub(crate) fn skip_filler(text: &str, from: usize, tools: &Tools<'_>) -> (usize, bool) {
    let mut cursor = Cursor::new(text, from, tools);
    let mut has_fence = false;
    loop {
        cursor.skip_end_tokens();
        if cursor.skip_blanks().sees_result() {
            return (text.len(), has_fence);
        }
        if let Some(fence) = Fence::at(cursor.rest()).filter(|fence| !fence.info.contains(' ')) {
            cursor.at += fence.length;
            has_fence = true;
        } else if !cursor.eat_any(&[";", ","]) {
            return (cursor.at, has_fence);
        }
    }
}

/// Takes the calls that end the reply out of `found`, as one span, if they need these rules and
/// meet them. The span starts at their fence, so that it wins over the quote that starts there.
pub(crate) fn take_ending(
    found: &mut Vec<Found>,
    input: &Input,
    tools: &Tools<'_>,
) -> Option<Span> {
    let text = &input.text;
    let explained = explanation_start(found, text, tools);
    let end = explained.unwrap_or(text.len());
    let (mut first, mut start, mut has_fence) = (found.len(), end, false);
    for candidate in found.iter().rev() {
        let (next, is_fenced) = skip_filler(text, candidate.range.end, tools);
        // Where a broken call ends is unknown, but it reaches the end if the reply ends like one.
        let runs_on =
            candidate.calls.is_err() && ends_like_a_call(&text[candidate.range.end..start]);
        let stands_alone =
            candidate.is_marked && found.get(first).is_some_and(|next| !next.is_marked);
        if next < start && !runs_on || stands_alone {
            break;
        }
        (first, start, has_fence) = (first - 1, candidate.range.start, has_fence || is_fenced);
    }
    let run = &found[first..];
    let fence = Fence::above(&text[..start])
        .filter(|(at, fence)| *at >= input.start && (has_fence || !fence.info.is_empty()));
    let names_a_tool = run.iter().any(|found| found.names_a_tool) || tools.facts().prompted;
    let is_page = fence.is_some_and(|(_, fence)| fence.holds_markdown());
    if run.last()?.is_marked && fence.is_none() || !names_a_tool || is_page {
        return None;
    }
    let start = fence.map_or(start, |(at, _)| at);
    let least = if explained.is_some() { LeadIn::Acts } else { LeadIn::Neutral };
    // What follows a call in an open fence is more code.
    let is_in_code = explained.is_some() && fence.is_some() != has_fence;
    if LeadIn::of(&text[..start]) < least || is_in_code {
        return None;
    }

    let answer_start = answer_start(&text[..start]);
    let is_rival = |earlier: &Found| {
        let before = text_before(earlier, text);
        !earlier.is_marked
            && earlier.names_a_tool
            && before.len() >= answer_start
            && introduces_call(before)
    };
    let follows_call = found[..first].last().is_some_and(|last| {
        last.is_marked && text[last.range.end.min(start)..start].trim().is_empty()
    });
    let has_rival = found[..first].iter().any(is_rival)
        || !follows_call && ends_on_stray_call(&text[..start], tools);
    let mut run = found.split_off(first);
    run.dedup_by(|next, last| next.range.start == last.range.end && next.calls == last.calls);
    let calls = match has_rival {
        true => Err(scattered()),
        false => run.into_iter().map(|found| found.calls).collect::<Result<Vec<_>, _>>(),
    };
    let (range, calls) = (start..end, calls.map(|calls| calls.concat()));
    Some(span(Found { range, calls, is_marked: false, names_a_tool: true, repairs: Vec::new() }))
}

/// Where the explanation starts that follows the last of `found`, if that is a sound call with no marker.
fn explanation_start(found: &[Found], text: &str, tools: &Tools<'_>) -> Option<usize> {
    let last = found.last().filter(|last| is_bare_call(last))?;
    let next = skip_filler(text, last.range.end, tools).0;
    let call = text[..next].trim_end();
    (!call.ends_with([',', ';']) && explains_call(&text[call.len()..])).then_some(next)
}

fn is_bare_call(found: &Found) -> bool {
    !found.is_marked && found.names_a_tool && found.calls.is_ok()
}

/// In a stream, the first of `found` that has to wait because the rest of the reply may only explain it.
pub(crate) fn may_be_explained(found: &[Found], text: &str) -> Option<usize> {
    found.last().filter(|last| text.len() - last.range.end <= EXPLANATION_BYTES + FILLER_BYTES)?;
    found.iter().position(|found| {
        is_bare_call(found) && LeadIn::of(text_before(found, text)) == LeadIn::Acts
    })
}

/// The text before `found`, and before the fence that it opens.
fn text_before<'a>(found: &Found, text: &'a str) -> &'a str {
    let before = &text[..found.range.start];
    Fence::above(before).map_or(before, |(at, _)| &before[..at])
}

fn ends_like_a_call(rest: &str) -> bool {
    let rest = rest.trim_end();
    rest.trim_end_matches('`').trim_end().ends_with(['}', ']', ')']) && !rest.contains("\n\n")
}
