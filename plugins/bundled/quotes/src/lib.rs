//! Marks the text in which a call is only a mention: code, block quotes and reasoning.

mod code;
mod reasoning;

use forgeguard_plugin::{About, Input, Marker, Parsed, Plugin, Span, StreamingParser, Turn};
use forgeguard_syntax::markup::starts_line;

use self::code::Bar;

/// A region that was still open when the text so far ended.
#[derive(Debug, Clone, PartialEq, Eq)]
enum Open {
    BlockQuote,
    /// With the bar that opened it.
    Fence(Bar),
    /// With its place in the table of think tags.
    Reasoning(usize),
}

impl Open {
    fn from_state(state: &str) -> Option<Self> {
        match state {
            "" => None,
            ">" => Some(Self::BlockQuote),
            _ => match state.split_once(' ') {
                Some((mark, length)) => Some(Self::Fence(Bar {
                    mark: mark.parse().ok()?,
                    length: length.parse().ok()?,
                })),
                None => state.parse().ok().map(Self::Reasoning),
            },
        }
    }

    fn into_state(self) -> String {
        match self {
            Self::BlockQuote => ">".to_owned(),
            Self::Fence(Bar { mark, length }) => format!("{mark} {length}"),
            Self::Reasoning(tags) => tags.to_string(),
        }
    }
}

/// Where reading goes on after a look at one place.
enum Step {
    To(usize),
    /// Only more text can tell what stands from here on.
    Hold(usize, Option<Open>),
}

struct Reader<'a> {
    text: &'a str,
    complete: bool,
    spans: Vec<Span>,
    /// The end of the paragraph last searched.
    paragraph_end: usize,
    /// Whether reasoning has been opened, once that has been looked up.
    has_opener: Option<bool>,
    /// The think tags, as bits, whose closer was looked for up to the end in vain.
    unclosed: u32,
}

impl Reader<'_> {
    fn quote(&mut self, start: usize, end: usize) {
        if start >= end {
            return;
        }
        // A long block quote is one span, and not one for each line.
        let joins = |last: &mut Span| {
            *last == Span::quoted(last.range())
                && self.text.get(last.range().end..start).is_some_and(|gap| gap.trim().is_empty())
                && self.text[start..].starts_with('>')
        };
        let start = self.spans.pop_if(joins).map_or(start, |last| last.range().start);
        self.spans.push(Span::quoted(start..end));
    }

    fn step(&mut self, at: usize) -> Step {
        match self.text.as_bytes()[at] {
            b'`' | b'~' => self.code(at),
            b'>' if starts_block(&self.text[..at]) => self.block_quote(at),
            b'>' => Step::To(at + 1),
            _ => self.think_marker(at),
        }
    }

    fn block_quote(&mut self, at: usize) -> Step {
        let line_end = self.text[at..].find('\n').map(|offset| at + offset);
        self.quote(at, line_end.unwrap_or(self.text.len()));
        line_end.map_or(Step::Hold(self.text.len(), Some(Open::BlockQuote)), Step::To)
    }
}

/// Whether what follows `before` is first on its line, or first in the item of a list.
fn starts_block(before: &str) -> bool {
    let bullet = |item: &str| {
        let number = item
            .strip_suffix('.')
            .map(|number| number.trim_end_matches(|c: char| c.is_ascii_digit()));
        item.strip_suffix(['-', '*']).or(number).is_some_and(starts_line)
    };
    starts_line(before) || before.strip_suffix(' ').is_some_and(bullet)
}

/// Where something may be quoted or a think tag stand. Comparing bytes spares decoding the rest.
fn next_sign(text: &str) -> Option<usize> {
    let is_sign = |(at, byte): (usize, u8)| match byte {
        b'`' | b'~' | b'>' | b'<' | b'[' => true,
        0xe2 => text[at..].starts_with('◁'),
        _ => false,
    };
    text.bytes().enumerate().position(is_sign)
}

/// The quoted and reasoning spans in `input`.
pub fn read(input: &Input) -> Parsed {
    let Input { text, start, complete, .. } = input;
    let mut reader = Reader {
        text,
        complete: *complete,
        spans: Vec::new(),
        paragraph_end: 0,
        has_opener: None,
        unclosed: 0,
    };
    let mut step = match Open::from_state(&input.state) {
        Some(Open::BlockQuote) => reader.block_quote(*start),
        Some(Open::Fence(bar)) => reader.fenced(*start, *start, bar, false),
        Some(Open::Reasoning(tags)) => reader.reasoning(*start, *start, tags),
        None => reader.reply_start(*start),
    };
    loop {
        step = match step {
            Step::To(at) => match next_sign(&text[at..]) {
                Some(offset) => reader.step(at + offset),
                None => Step::Hold(text.len(), None),
            },
            Step::Hold(hold_from, open) => {
                let mut parsed = Parsed::new(reader.spans, hold_from);
                parsed.state = open.map(Open::into_state).unwrap_or_default();
                return parsed;
            }
        };
    }
}

struct Quotes;

impl Plugin for Quotes {
    fn about() -> Result<About, String> {
        let quotes = [
            Marker::Anywhere("`".into()),
            Marker::Anywhere("~~~".into()),
            Marker::LineStart(">".into()),
            Marker::LineStart("- >".into()),
            Marker::LineStart("* >".into()),
            Marker::Anywhere(". >".into()),
        ];
        let about = forgeguard_plugin::about!().order(200).shield();
        Ok(quotes.into_iter().chain(reasoning::markers()).fold(about, About::marker))
    }
}

impl StreamingParser for Quotes {
    fn parse_stream(input: &Input, _: &Turn) -> Parsed {
        read(input)
    }
}

forgeguard_plugin::export!(Quotes: Parser);
