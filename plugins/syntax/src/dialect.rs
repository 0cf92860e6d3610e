//! One way of writing a call, and how to read one occurrence of it.

use std::ops::Range;

use forgeguard_plugin::{About, Call, Marker, Problem, Span};

use crate::cursor::starts_with;
use crate::lead_in::introduces_call;
use crate::markup::{CALL_CLOSERS, starts_line};
use crate::{Cursor, Miss, Tools};

/// Reads one payload. It is called again for as long as a wrapper holds more of them.
pub type Body = fn(&mut Cursor<'_>) -> Result<Vec<Call>, Miss>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Form {
    /// The marker comes before the payloads. A block of it with none is an attempt.
    Wrapper,
    /// The same, but another parser or plain text may be the marker's owner.
    SharedWrapper,
    /// The marker is the start of the payload.
    Inline,
    /// The payload starts with the tool's name, and the marker follows it.
    AfterName,
    /// No marker: the payload starts a line, and only its place in the reply makes it a call.
    Unmarked,
}

/// One way of writing a call.
#[derive(Clone, Copy)]
pub struct Dialect {
    pub(crate) marker: &'static str,
    pub(crate) form: Form,
    closers: &'static [&'static str],
    body: Body,
}

impl Dialect {
    /// Payloads after `opener`, up to one of `closers` if any follows.
    pub const fn wrapped(
        opener: &'static str,
        closers: &'static [&'static str],
        body: Body,
    ) -> Self {
        Self { marker: opener, form: Form::Wrapper, closers, body }
    }

    /// For a wrapper that may rightly hold something else, which is then not an attempt.
    pub const fn shared(self) -> Self {
        Self { form: Form::SharedWrapper, ..self }
    }

    /// A payload that begins with `start`.
    pub const fn inline(start: &'static str, body: Body) -> Self {
        Self { marker: start, form: Form::Inline, closers: &[], body }
    }

    /// A payload that begins with a name and then `marker`.
    pub const fn after_name(marker: &'static str, body: Body) -> Self {
        Self { form: Form::AfterName, ..Self::inline(marker, body) }
    }

    /// A payload that starts a line with `start`, or with a tool's name if `start` is `"("`.
    pub const fn unmarked(start: &'static str, body: Body) -> Self {
        Self { form: Form::Unmarked, closers: &["```"], ..Self::inline(start, body) }
    }

    pub(crate) fn begins_with_name(&self) -> bool {
        self.form == Form::AfterName || self.marker == "("
    }

    fn is_wrapper(&self) -> bool {
        matches!(self.form, Form::Wrapper | Form::SharedWrapper)
    }
}

/// Declares the markers of `dialects`.
pub fn with_markers(mut about: About, dialects: &[Dialect]) -> About {
    for dialect in dialects {
        let marker = dialect.marker.to_owned();
        if dialect.begins_with_name() {
            about = about.marker(Marker::AfterToolName(marker.clone()));
        }
        if dialect.form != Form::Unmarked {
            about = about.marker(Marker::Anywhere(marker));
        } else if !dialect.begins_with_name() {
            // The host's lines do not start after reasoning.
            for gap in ["think>", "think> ", "think]", "<channel|>"] {
                about = about.marker(Marker::Anywhere(format!("{gap}{marker}")));
            }
            about = about.marker(Marker::LineStart(marker));
        }
    }
    about
}

/// A call, or an attempt at one.
pub(crate) struct Found {
    pub(crate) range: Range<usize>,
    pub(crate) calls: Result<Vec<Call>, Problem>,
    pub(crate) is_marked: bool,
    pub(crate) names_a_tool: bool,
    pub(crate) repairs: Vec<&'static str>,
}

impl Found {
    /// A marked call that makes no sense.
    pub(crate) fn unreadable(range: Range<usize>, reason: &str) -> Self {
        let calls = Err(malformed(reason));
        Self { range, calls, is_marked: true, names_a_tool: false, repairs: Vec::new() }
    }
}

/// What stands at a marker.
pub(crate) enum Reading {
    Found(Found),
    /// No call, judging by the text up to here.
    Nothing {
        read_to: usize,
    },
    /// No call, whatever follows. Reading goes on from here.
    Foreign {
        read_to: usize,
    },
}

/// The problem of a call that cannot be read, for this reason.
pub fn malformed(reason: &str) -> Problem {
    Problem::new("malformed-call", format!("The tool call could not be read: {reason}."))
        .with("constrain", true)
}

/// Whether the unmarked call from `start` on has only lost its opener, or leads a row of marked ones.
fn is_beside_markup(cursor: &mut Cursor<'_>, start: usize) -> bool {
    let leads = |cursor: &Cursor<'_>| {
        starts_with(cursor.rest().trim_start(), "<tool_call>")
            && introduces_call(&cursor.before()[..start])
    };
    cursor.names_a_tool && (cursor.eat_after_blanks(&CALL_CLOSERS) || leads(cursor))
}

/// The problem of calls with text between them.
pub fn scattered() -> Problem {
    malformed("text stands between the calls, so it is unclear which are meant")
}

/// The problem of a call that ends too early.
pub fn truncated() -> Problem {
    Problem::new(
        "truncated",
        "The tool call was cut off before its end. Send all of it, shorter if need be.",
    )
}

impl Dialect {
    /// Reads the occurrence at `start`.
    pub(crate) fn read(
        &self,
        text: &str,
        start: usize,
        complete: bool,
        tools: &Tools<'_>,
    ) -> Reading {
        let mut cursor = Cursor::new(text, start, tools);
        // A template that ends on the opener makes some models write it again.
        while self.is_wrapper() && cursor.eat_after_blanks(&[self.marker]) {}
        let payload = cursor.at;
        cursor.closers = self.closers;
        let calls = match self.payloads(&mut cursor) {
            // As in `functools[]`, which is code and not a way of making no call.
            Ok(calls) if calls.is_empty() && self.form == Form::Inline => {
                return Reading::Foreign { read_to: cursor.at };
            }
            Ok(calls) => self.close(&mut cursor).map(|()| calls),
            Err(Miss::Absent) if self.holds_wrappers(&cursor) => Ok(Vec::new()),
            Err(Miss::Absent) => {
                match self.without_payload(&mut cursor, start..payload, complete) {
                    Some(problem) => Err(problem),
                    None => return Reading::Nothing { read_to: cursor.at },
                }
            }
            Err(Miss::Foreign) => return Reading::Foreign { read_to: cursor.at },
            Err(Miss::Cut) => Err(truncated()),
            Err(Miss::Broken(reason)) => {
                cursor.at = self.closer_ahead(text, cursor.at).unwrap_or(cursor.at);
                Err(malformed(&reason))
            }
        };
        let is_marked = self.form != Form::Unmarked || is_beside_markup(&mut cursor, start);
        if cursor.sees_result() {
            cursor.repaired("a made-up result");
            cursor.at = text.len();
        }
        let Cursor { at, names_a_tool, repairs, .. } = cursor;
        Reading::Found(Found { range: start..at, calls, is_marked, names_a_tool, repairs })
    }

    /// As in `<tool_calls><tool_call>`, where the outer tag is mere markup.
    fn holds_wrappers(&self, cursor: &Cursor<'_>) -> bool {
        self.form == Form::Wrapper && cursor.sees(&["<tool_call>"])
    }

    fn payloads(&self, cursor: &mut Cursor<'_>) -> Result<Vec<Call>, Miss> {
        let is_fenced = self.is_wrapper() && !self.closers.contains(&"```") && cursor.open_fence();
        let mut calls = (self.body)(cursor)?;
        cursor.skip_surplus_brackets();
        let mut glued = 0;
        while self.is_wrapper() {
            let end = cursor.at;
            cursor.eat_after_blanks(&[",", ";"]);
            let is_glued = cursor.at == end && cursor.sees(&["{"]);
            match (self.body)(cursor) {
                Ok(more) if is_glued && calls[glued..] == more => {
                    cursor.repaired("a repeated call")
                }
                Ok(more) => {
                    glued = calls.len();
                    calls.extend(more);
                }
                Err(Miss::Absent | Miss::Foreign) => {
                    cursor.at = end;
                    break;
                }
                Err(miss) => return Err(miss),
            }
            cursor.skip_surplus_brackets();
        }
        if is_fenced {
            cursor.eat_after_blanks(&["```"]);
        }
        Ok(calls)
    }

    /// Moves past the end of the call. If more of it seems to follow, the payload ended too early.
    fn close(&self, cursor: &mut Cursor<'_>) -> Result<(), Problem> {
        if self.form == Form::Unmarked {
            return Ok(());
        }
        while cursor.eat_after_blanks(&["}", "]"]) {
            cursor.repaired("a surplus closing bracket");
        }
        let end = cursor.at;
        let is_closed = cursor.eat_after_blanks(self.closers);
        cursor.skip_end_tokens();
        if cursor.at > end {
            // After a closed block, backticks open the next one.
            if !is_closed || !self.closers.contains(&"```") {
                cursor.eat_after_blanks(self.closers);
            }
            return Ok(());
        }
        let rest = cursor.rest();
        let goes_on = rest.starts_with('"')
            || rest
                .trim_start()
                .strip_prefix(',')
                .is_some_and(|rest| rest.trim_start().starts_with(['"', '\'']));
        let closer = self.closer_ahead(rest, 0);
        if !goes_on && closer.is_none() {
            return Ok(());
        }
        cursor.at += closer.unwrap_or(0);
        Err(malformed("text follows its arguments"))
    }

    /// A wrapper that stands as a block, or on which the reply was cut off, is an attempt whatever
    /// it holds. One that a sentence names is text.
    fn without_payload(
        &self,
        cursor: &mut Cursor<'_>,
        marker: Range<usize>,
        complete: bool,
    ) -> Option<Problem> {
        if self.form == Form::Unmarked {
            return None;
        }
        let is_named_block =
            complete && cursor.names_a_tool && starts_line(&cursor.before()[..marker.start]);
        if cursor.at_end() && (is_named_block || cursor.tools.facts().was_cut_off()) {
            return Some(truncated());
        }
        let line = || cursor.rest().lines().next().unwrap_or_default().trim_end();
        if is_named_block && self.form == Form::Inline && line().ends_with('>') {
            cursor.at += line().len();
            return Some(malformed("its arguments are in no known form"));
        }
        let read_to = std::mem::replace(&mut cursor.at, marker.start);
        if self.form == Form::Wrapper && starts_line(cursor.before()) {
            cursor.at = marker.end;
            let inside = cursor.rest();
            let ends_line = |rest: &str| {
                rest.trim_start_matches([' ', '\t', '\r']).chars().next().is_none_or(|c| c == '\n')
            };
            let closer = self.closer_ahead(inside, 0);
            if ends_line(inside) || closer.is_some_and(|end| ends_line(&inside[end..])) {
                cursor.at += closer.unwrap_or(0);
                return Some(malformed("the markers hold no call"));
            }
            if !complete && !inside.contains('\n') {
                cursor.cut();
                return None;
            }
        }
        cursor.at = read_to;
        None
    }

    /// The end of the next closer, unless the wrapper opens again first.
    fn closer_ahead(&self, text: &str, from: usize) -> Option<usize> {
        let first = self.closers.first().filter(|_| self.is_wrapper())?.chars().next()?;
        for (offset, _) in text[from..].match_indices(|c| c == first || self.marker.starts_with(c))
        {
            let rest = &text[from + offset..];
            if starts_with(rest, self.marker) {
                break;
            }
            if let Some(closer) = self.closers.iter().find(|closer| starts_with(rest, closer)) {
                return Some(from + offset + closer.len());
            }
        }
        None
    }
}

pub(crate) fn span(found: Found) -> Span {
    match found.calls {
        // An empty list is a model's way of making no call.
        Ok(calls) if calls.is_empty() => Span::dropped(found.range),
        Ok(calls) => Span::calls(found.range, calls),
        Err(problem) => Span::attempt(found.range, problem),
    }
}
