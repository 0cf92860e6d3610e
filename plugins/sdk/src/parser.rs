//! The parser role.

use std::ops::Range;

use crate::bindings::{convert_all, parsing};
use crate::{Call, Plugin, Problem, Turn};

/// Finds calls in a finished reply. The host discards those that stand in quotes or reasoning.
///
/// A streamed reply is held back from the parser's marker to its end. To let it flow on,
/// implement [`StreamingParser`] instead.
pub trait Parser: Plugin {
    /// Offsets are bytes of `text`.
    fn parse(text: &str, turn: &Turn) -> Vec<Span>;
}

/// A parser that also says, while a reply streams, how much of it the client may see.
pub trait StreamingParser: Plugin {
    /// Called as text arrives, and once more with the complete text, which alone decides.
    fn parse_stream(input: &Input, turn: &Turn) -> Parsed;
}

impl<P: Parser> StreamingParser for P {
    fn parse_stream(input: &Input, turn: &Turn) -> Parsed {
        let start = input.start;
        let spans = if input.complete { P::parse(&input.text[start..], turn) } else { Vec::new() };
        let shift = |Span { range, anchor, kind }| Span {
            range: range.start + start..range.end + start,
            anchor: anchor + start,
            kind,
        };
        Parsed::new(spans.into_iter().map(shift).collect(), start)
    }
}

/// Text to read.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Input {
    /// The reply, or while it streams, its latest part.
    pub text: String,
    /// Where to begin; what comes before is context.
    pub start: usize,
    /// `"content"` or `"reasoning"`.
    pub channel: String,
    /// Whether the reply has ended.
    pub complete: bool,
    /// The state of the previous answer in this stream.
    pub state: String,
}

impl Input {
    /// A complete reply, for tests.
    pub fn new(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            start: 0,
            channel: "content".into(),
            complete: true,
            state: String::new(),
        }
    }
}

impl From<parsing::Input> for Input {
    fn from(parsing::Input { text, start, channel, complete, state }: parsing::Input) -> Self {
        Self { text, start: start as usize, channel, complete, state }
    }
}

/// What a parser found.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Parsed {
    /// While streaming, only those that end at or before `hold_from` count.
    pub spans: Vec<Span>,
    /// While streaming, the client must not see the text from here on.
    pub hold_from: usize,
    /// While streaming, up to 4 KiB to get back. While it is not empty, the parser is called for
    /// all new text.
    pub state: String,
}

impl Parsed {
    /// An answer with no state.
    pub fn new(spans: Vec<Span>, hold_from: usize) -> Self {
        Self { spans, hold_from, state: String::new() }
    }
}

impl From<Parsed> for parsing::Parsed {
    fn from(Parsed { spans, hold_from, state }: Parsed) -> Self {
        Self { spans: convert_all(spans), hold_from: offset(hold_from), state }
    }
}

/// A stretch of the text, and what it stands for.
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub struct Span {
    range: Range<usize>,
    anchor: usize,
    kind: Kind,
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum Kind {
    Calls(Vec<Call>),
    Attempt(Problem),
    Reasoning { opener: usize, closer: usize },
    Quoted,
    Drop,
}

impl Span {
    fn new(range: Range<usize>, kind: Kind) -> Self {
        Self { anchor: range.start, range, kind }
    }

    /// Stands for at least one call, and is taken out of the text.
    pub fn calls(range: Range<usize>, calls: impl IntoIterator<Item = Call>) -> Self {
        Self::new(range, Kind::Calls(calls.into_iter().collect()))
    }

    /// Was meant as a call, so the model is asked again.
    pub fn attempt(range: Range<usize>, problem: Problem) -> Self {
        Self::new(range, Kind::Attempt(problem))
    }

    /// Reasoning: `body`, with markup in the rest of `range`. Needs [`About::shield`](crate::About::shield).
    pub fn reasoning(range: Range<usize>, body: Range<usize>) -> Self {
        let (opener, closer) =
            (body.start.saturating_sub(range.start), range.end.saturating_sub(body.end));
        Self::new(range, Kind::Reasoning { opener, closer })
    }

    /// Stays in the text, and holds no call. Needs [`About::shield`](crate::About::shield).
    pub fn quoted(range: Range<usize>) -> Self {
        Self::new(range, Kind::Quoted)
    }

    /// Is taken out of the text.
    pub fn dropped(range: Range<usize>) -> Self {
        Self::new(range, Kind::Drop)
    }

    /// Says where the marker stands, if not at the start. Overlaps are settled by it.
    pub fn anchored_at(self, anchor: usize) -> Self {
        Self { anchor, ..self }
    }

    /// The bytes that it covers.
    pub fn range(&self) -> Range<usize> {
        self.range.clone()
    }
}

impl From<Span> for parsing::Span {
    fn from(span: Span) -> Self {
        let (mut calls, mut problem, mut meta) = (Vec::new(), None, String::new());
        let kind = match span.kind {
            Kind::Calls(found) => {
                calls = convert_all(found);
                "call"
            }
            Kind::Attempt(found) => {
                problem = Some(found.into());
                "attempt"
            }
            Kind::Reasoning { opener, closer } => {
                meta = format!(r#"{{"opener":{opener},"closer":{closer}}}"#);
                "reasoning"
            }
            Kind::Quoted => "quoted",
            Kind::Drop => "drop",
        };
        let [start, end, anchor] = [span.range.start, span.range.end, span.anchor].map(offset);
        Self { start, end, anchor, kind: kind.to_owned(), calls, problem, meta }
    }
}

/// An offset that is too large stays too large, for the host to refuse.
fn offset(bytes: usize) -> u32 {
    u32::try_from(bytes).unwrap_or(u32::MAX)
}
