//! Decides whether unmarked or fenced calls are meant.
//!
//! They are when they name an offered tool and end the reply on lines of their own, after a lead-in
//! that does not present them as an example.

use forgeguard_plugin::{Input, Span};

use crate::dialect::{Found, malformed};
use crate::markup::{Fence, THINK_TAGS, ends_reasoning};
use crate::{Cursor, Tools, scan};

/// How much of the lead-in's last paragraph is searched for cues.
const LEAD_IN_BYTES: usize = 400;

/// Words that show a call without making it. A false alarm costs a call; a miss runs an example.
const EXAMPLE_CUES: &[&str] = &[
    "example",
    "examples",
    "e.g.",
    "for instance",
    "such as",
    "sample",
    "illustration",
    "illustrate",
    "illustrates",
    "hypothetical",
    "hypothetically",
    "look like",
    "looks like",
    "looked like",
    "like this",
    "like so",
    "the format",
    "this format",
    "following format",
    "format is",
    "syntax",
    "template",
    "would",
    "you can",
    "you could",
    "you might",
    "you may",
    "you should",
    "if you",
    "yourself",
    "here is how",
    "here's how",
    "for reference",
    "i won't",
    "i will not",
    "i cannot",
    "i can't",
    "not going to",
    "do not run",
    "don't run",
    "never run",
    "not run",
    "not call",
    "i sent",
    "i called",
    "i made",
    "i used",
    "ejemplo",
    "exemple",
    "exemplo",
    "esempio",
    "beispiel",
    "например",
    "пример",
    "例如",
    "示例",
    "例子",
    "比如",
    "例えば",
    "예를 들",
    "예시",
];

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
    let (mut first, mut start, mut has_fence) = (found.len(), text.len(), false);
    for candidate in found.iter().rev() {
        let (next, is_fenced) = skip_filler(text, candidate.range.end, tools);
        // Where a broken call ends is unknown, but it reaches the end if the reply ends like one.
        let runs_on =
            candidate.calls.is_err() && ends_like_a_call(&text[candidate.range.end..start]);
        if next < start && !runs_on {
            break;
        }
        (first, start, has_fence) = (first - 1, candidate.range.start, has_fence || is_fenced);
    }
    let run = &found[first..];
    let fence = Fence::above(&text[..start])
        .filter(|(at, fence)| *at >= input.start && (has_fence || !fence.info.is_empty()));
    let names_a_tool = tools.facts.prompted || run.iter().any(|found| found.names_a_tool);
    if run.last()?.is_marked && fence.is_none() || !names_a_tool {
        return None;
    }
    let start = fence.map_or(start, |(at, _)| at);
    if !introduces_call(&text[..start]) {
        return None;
    }

    let answer_start = answer_start(&text[..start]);
    let is_rival = |earlier: &Found| {
        let before = &text[..earlier.range.start];
        let before = Fence::above(before).map_or(before, |(at, _)| &before[..at]);
        !earlier.is_marked
            && earlier.names_a_tool
            && before.len() >= answer_start
            && introduces_call(before)
    };
    let has_rival = found[..first].iter().any(is_rival);
    let mut run = found.split_off(first);
    run.dedup_by(|next, last| next.range.start == last.range.end && next.calls == last.calls);
    let calls = match has_rival {
        true => Err(malformed("text stands between the calls, so it is unclear which are meant")),
        false => run.into_iter().map(|found| found.calls).collect::<Result<Vec<_>, _>>(),
    };
    let (range, calls) = (start..text.len(), calls.map(|calls| calls.concat()));
    Some(scan::span(Found {
        range,
        calls,
        is_marked: false,
        names_a_tool: true,
        repairs: Vec::new(),
    }))
}

fn ends_like_a_call(rest: &str) -> bool {
    let rest = rest.trim_end();
    rest.trim_end_matches('`').trim_end().ends_with(['}', ']', ')']) && !rest.contains("\n\n")
}

/// Where the answer begins in `before`: after the last reasoning.
fn answer_start(before: &str) -> usize {
    let ends =
        THINK_TAGS.iter().filter_map(|(_, closer)| Some(before.rfind(closer)? + closer.len()));
    ends.max().unwrap_or(0)
}

/// Whether a call that follows `before` is meant to be made.
fn introduces_call(before: &str) -> bool {
    let before = before.trim_end();
    let tail = &before[before.ceil_char_boundary(before.len().saturating_sub(LEAD_IN_BYTES))..];
    if ends_reasoning(tail) {
        return true;
    }
    // It is part of larger JSON, or stands among another dialect's markup.
    if tail.ends_with(['[', '{', '(', '>', '=']) || tail.ends_with("\":") || tail.ends_with("},") {
        return false;
    }
    let tail = tail[answer_start(tail)..].replace('\r', "").replace('’', "'").to_lowercase();
    let paragraph = tail.rsplit("\n\n").next().unwrap_or_default();
    !EXAMPLE_CUES.iter().any(|cue| has_word(paragraph, cue))
}

/// Whether `cue` stands as words of their own, and not in a name such as `example.com`.
fn has_word(text: &str, cue: &str) -> bool {
    let joins = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '/' | '@' | '`');
    text.match_indices(cue).any(|(at, _)| {
        let after = &text[at + cue.len()..];
        let is_joined = text[..at].ends_with(joins)
            || after.strip_prefix('.').unwrap_or(after).starts_with(joins);
        !cue.is_ascii() || !is_joined
    })
}
