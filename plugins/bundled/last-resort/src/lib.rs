//! Reads calls in formats that no other parser knows.
//!
//! It knows no dialect. It looks for an offered tool's name in markup, and for that tool's own argument names after it.
//! If all the text in between is accounted for, that is a call. Otherwise it is at most an attempt.

mod arguments;
mod block;
mod head;
mod tag;

use forgeguard_plugin::{About, Input, Marker, Parsed, Plugin, Span, StreamingParser, Turn};
use forgeguard_syntax::lead_in::answer_start;
use forgeguard_syntax::markup::{Fence, starts_line};
use forgeguard_syntax::{Tools, scattered};

use self::block::{Block, Reading};
use self::tag::Tag;

/// The calls and attempts in `input`. While a reply streams, it only says from where on to wait.
pub fn read(input: &Input, tools: &Tools<'_>) -> Parsed {
    let (text, mut from, mut spans) = (input.text.as_str(), input.start, Vec::new());
    let mut stray = None;
    while let Some(start) = next_start(text, from, input.complete) {
        let block = Block::read(text, start, tools);
        if input.complete {
            let reading;
            (reading, from) = block.judge(input.start);
            match reading {
                Reading::Text => {}
                Reading::Stray => stray = Some(start),
                // To deliver only the later calls might be to deliver part of a batch.
                Reading::Calls(start, _)
                    if stray.take().is_some_and(|at| at >= answer_start(&text[..start])) =>
                {
                    spans.push(Span::attempt(start..from, scattered()));
                }
                Reading::Calls(start, calls) => spans.push(Span::calls(start..from, calls)),
                Reading::Attempt(start, problem) => spans.push(Span::attempt(start..from, problem)),
            }
        } else if block.may_count() {
            let start = Fence::above(&text[..start]).map_or(start, |(at, _)| at);
            return Parsed::new(spans, start.max(input.start));
        } else {
            from = block.end();
        }
        from = text.ceil_char_boundary(from.max(start + 1));
    }
    Parsed::new(spans, text.len())
}

/// A call starts a line, unless it starts with a tag that ordinary text does not have.
fn next_start(text: &str, from: usize, complete: bool) -> Option<usize> {
    let mut may_start_line = true;
    let mut places =
        text[from..].char_indices().map(|(offset, character)| (from + offset, character));
    let starts = |&(at, character): &(usize, char)| {
        let is_first = may_start_line && !character.is_whitespace() && starts_line(&text[..at]);
        may_start_line = matches!(character, '\n' | '\r' | '>' | ']' | '▷' | '\u{feff}')
            || may_start_line && character.is_whitespace();
        is_first
            || match Tag::at(&text[at..]) {
                Some(tag) => tag.is_marker() && !tag.closes,
                None => !complete && Tag::is_unfinished(&text[at..]),
            }
    };
    places.find(starts).map(|(at, _)| at)
}

struct LastResort;

impl Plugin for LastResort {
    fn about() -> Result<About, String> {
        let tags = tag::openers().map(|opener| Marker::Anywhere(opener.into()));
        let labels = [
            "[",
            "tool",
            "function",
            "call",
            "invok",
            "action",
            "name:",
            "**tool",
            "**function",
            "**call",
        ]
        .map(|start| Marker::LineStart(start.into()));
        let emphasis = ["`", "**"].map(|start| Marker::ReplyStart(start.into()));
        let names =
            ["\"", "(", "{", " {", "\n", ": {"].map(|next| Marker::AfterToolName(next.into()));
        let about = forgeguard_plugin::about!().order(295).last_resort();
        Ok(tags.chain(labels).chain(emphasis).chain(names).fold(about, About::marker))
    }
}

impl StreamingParser for LastResort {
    fn parse_stream(input: &Input, turn: &Turn) -> Parsed {
        read(input, &Tools::of(turn))
    }
}

forgeguard_plugin::export!(LastResort: Parser);
