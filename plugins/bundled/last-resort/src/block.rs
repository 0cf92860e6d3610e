//! One or more calls in a row, and whether their place in the reply says that they are meant.

use forgeguard_plugin::{Call, Problem};
use forgeguard_syntax::grammar::{marked_json, unmarked_json};
use forgeguard_syntax::lead_in::{EXPLANATION_BYTES, LeadIn, explains_call};
use forgeguard_syntax::markup::{END_TOKENS, Fence, THINK_TAGS, starts_line};
use forgeguard_syntax::{Cursor, Miss, Tools, malformed, starts_with, truncated};

use super::arguments;
use super::head::{self, Head, MAX_HEAD_BYTES, Signs};
use super::tag::{Tag, is_word_char};

/// In a stream, markup is known to be no call once this much text follows it.
const LOOKAHEAD_BYTES: usize = 4;
/// Room for a label between a name and its arguments, such as `**Parameters:**`.
const LABEL_BYTES: usize = 24;
/// A reply with more is a model stuck in a loop.
const MAX_CALLS: usize = 512;

/// What a block stands for. A call or an attempt has the offset at which it starts.
pub(crate) enum Reading {
    Text,
    /// A sound call that may be meant, but has other text after it.
    Stray,
    Calls(usize, Vec<Call>),
    Attempt(usize, Problem),
}

pub(crate) struct Block<'a> {
    text: &'a str,
    start: usize,
    /// At the end of what was read.
    cursor: Cursor<'a>,
    signs: Signs,
    /// The tool that its first call names.
    name: Option<&'a str>,
    calls: Result<Vec<Call>, Miss>,
}

impl<'a> Block<'a> {
    pub(crate) fn read(text: &'a str, start: usize, tools: &'a Tools<'a>) -> Self {
        let cursor = Cursor::new(text, start, tools);
        let mut block = Self {
            text,
            start,
            cursor,
            signs: Signs::default(),
            name: None,
            calls: Ok(Vec::new()),
        };
        block.calls = block.calls_in_row();
        block
    }

    pub(crate) fn end(&self) -> usize {
        self.cursor.at
    }

    fn calls_in_row(&mut self) -> Result<Vec<Call>, Miss> {
        let mut calls = self.next_calls()?;
        loop {
            self.skip_closers();
            let end = self.cursor.at;
            let rest = self.cursor.rest().trim();
            let ends_reasoning = THINK_TAGS.iter().any(|(_, closer)| starts_with(rest, closer));
            if rest.is_empty() || ends_reasoning || self.cursor.sees_result() {
                return Ok(calls);
            }
            self.cursor.eat_after_blanks(&[",", ";"]);
            let is_markup = Tag::at(self.cursor.skip_blanks().rest()).is_some()
                || self.cursor.sees(&["{", "<"]);
            let more = if self.cursor.sees(&["{"]) { self.json() } else { self.next_calls() };
            match more {
                Ok(more) if calls.len() < MAX_CALLS => calls.extend(more),
                Err(Miss::Absent) if !is_markup => {
                    self.cursor.at = end;
                    return Ok(calls);
                }
                // To deliver the calls before one that is unreadable would be to deliver part of a reply.
                Err(miss @ (Miss::Cut | Miss::Broken(_))) => return Err(miss),
                _ => return Err(Miss::broken("one of the calls is in no known form")),
            }
        }
    }

    fn next_calls(&mut self) -> Result<Vec<Call>, Miss> {
        let start = self.cursor.at;
        match head::read(&mut self.cursor, &mut self.signs).ok_or(Miss::Absent)? {
            Head::Json => self.json(),
            Head::Name(name, tag) => {
                // Bare Python is another parser's.
                let before = &self.text[start..self.cursor.at];
                if start == self.start
                    && before.trim_start_matches(['[', ' ', '\n']) == name
                    && self.cursor.sees(&["("])
                {
                    return Err(Miss::Absent);
                }
                self.name.get_or_insert(name);
                arguments::read(&mut self.cursor, name, tag, &mut self.signs).map(|call| vec![call])
            }
        }
    }

    fn json(&mut self) -> Result<Vec<Call>, Miss> {
        let read = if self.signs.is_marked { marked_json } else { unmarked_json };
        match read(&mut self.cursor) {
            calls if self.cursor.names_a_tool => calls,
            _ => Err(Miss::Absent),
        }
    }

    /// Moves past the markup that ends a call.
    fn skip_closers(&mut self) {
        loop {
            let end = self.cursor.at;
            self.cursor.skip_blanks();
            let rest = self.cursor.rest();
            let ends_turn = END_TOKENS.iter().any(|token| starts_with(rest, token));
            let ends = |tag: &Tag<'_>| {
                tag.closes
                    || ends_turn
                    || rest[tag.length..].trim().is_empty() && tag.is_token
                    || tag.is_namespace
                        && Tag::at(&rest[tag.length..]).is_some_and(|next| next.closes)
            };
            if let Some(tag) = Tag::at(rest).filter(ends) {
                self.signs.note(&tag);
                self.cursor.at += tag.length;
            } else if self.closes_inner_fence() {
                self.cursor.eat("```");
            } else if self.cursor.at > end
                || self.cursor.sees(&["```"])
                || !self.cursor.eat_any(&["]", "|", "*", "`"])
            {
                self.cursor.at = end;
                return;
            }
        }
    }

    fn closes_inner_fence(&self) -> bool {
        self.signs.is_marked
            && self.cursor.sees(&["```"])
            && self.head().contains("```")
            && Tag::at(self.cursor.rest()[3..].trim_start()).is_some()
    }

    fn head(&self) -> &'a str {
        &self.text[self.start..self.text.floor_char_boundary(self.start + MAX_HEAD_BYTES)]
    }

    /// The fence that opens right above it, and what the words before both say.
    fn setting(&self) -> (Option<(usize, Fence<'a>)>, LeadIn) {
        let before = &self.text[..self.start];
        let is_closed = self.cursor.rest().trim_start().starts_with(['`', '~']);
        let fence = Fence::above(before).filter(|(_, fence)| is_closed || !fence.info.is_empty());
        (fence, LeadIn::of(fence.map_or(before, |(at, _)| &before[..at])))
    }

    /// In a stream, whether more text may make this a call or an attempt.
    pub(crate) fn may_count(&self) -> bool {
        let left = self.cursor.rest().trim_start().len();
        match self.calls {
            Ok(_) => {
                (left <= EXPLANATION_BYTES || self.cursor.sees_result())
                    && self.setting().1 != LeadIn::Shows
            }
            Err(_) if self.is_attempt() => self.setting().1 != LeadIn::Shows,
            // Ordinary words must not wait, and only the host's markers hold the start of a name.
            Err(_) => {
                let has_markup = self.signs.has_tag
                    || self.signs.is_labelled
                    || self.name.is_some()
                    || !self.head().starts_with(is_word_char);
                let awaits_label = self.signs.is_labelled && self.name.is_some();
                let lookahead = if awaits_label { LABEL_BYTES } else { LOOKAHEAD_BYTES };
                let is_open = left < lookahead || Tag::is_unfinished(self.cursor.rest());
                is_open && has_markup && self.cursor.at - self.start < MAX_HEAD_BYTES
            }
        }
    }

    /// What it stands for, and where to read on. Nothing before `floor` can be claimed.
    pub(crate) fn judge(mut self, floor: usize) -> (Reading, usize) {
        if self.calls.is_err() && !self.is_attempt() {
            return (Reading::Text, self.end());
        }
        let (fence, lead_in) = self.setting();
        let start = fence.map_or(self.start, |(at, _)| at);
        if start < floor
            || fence.is_some_and(|(_, fence)| !may_hold_call(&fence))
            || lead_in == LeadIn::Shows
        {
            return (Reading::Text, self.end());
        }
        let is_own_block = fence.is_none() && starts_line(&self.text[..start]);
        let calls = match std::mem::replace(&mut self.calls, Ok(Vec::new())) {
            Err(miss) if is_own_block && self.runs_to_end(&miss) => {
                return (Reading::Attempt(start, problem(&miss)), self.text.len());
            }
            Ok(calls) if !self.only_names(&calls) => calls,
            _ => return (Reading::Text, self.end()),
        };
        if let Some((_, fence)) = fence {
            self.cursor.eat_after_blanks(&[fence.bar]);
        }
        let is_last = self.cursor.sees_result() || self.cursor.rest().trim().is_empty();
        let is_explained = !is_last && is_own_block && explains_call(self.cursor.rest());
        // The less its markup proves, the more the words before it must.
        let is_plain = self.signs.has_tag
            && (is_own_block || fence.is_none() && self.signs.says_use)
            && !self.head().starts_with('`');
        let is_meant = lead_in == LeadIn::Acts || is_plain && (is_last || self.signs.is_marked);
        let end = if is_last { self.text.len() } else { self.end() };
        match is_meant && (is_last || is_explained) {
            true => (Reading::Calls(start, calls), end),
            false if is_plain => (Reading::Stray, end),
            false => (Reading::Text, end),
        }
    }

    /// Whether what could not be read goes on to the end of the reply.
    fn runs_to_end(&self, miss: &Miss) -> bool {
        let inside = self.text.trim_end().strip_suffix(['>', ']', '}', ')', '▷', '⟧', '】']);
        match miss {
            Miss::Cut => true,
            // A section of a config file may be named after a tool, but is never closed.
            Miss::Absent if !self.signs.is_marked => inside
                .zip(self.name)
                .and_then(|(inside, name)| inside.strip_suffix(name))
                .is_some_and(|before| before.ends_with('/')),
            _ => inside.is_some(),
        }
    }

    /// Whether it is only a list of tools, as in `<tool>git_status</tool>`.
    fn only_names(&self, calls: &[Call]) -> bool {
        let is_list = self.signs.is_marked && !self.signs.says_use;
        calls.iter().all(|call| is_list && call.arguments == "{}")
    }

    /// Whether what could not be read has a tool's name in markup all the same.
    fn is_attempt(&self) -> bool {
        let has_arguments = !matches!(self.calls, Err(Miss::Absent | Miss::Foreign));
        // A plain word may be any element, and a name such as `read_file` is the tool's.
        let is_distinctive =
            |name: &str| name.contains(['_', '.']) || name.chars().skip(1).any(char::is_uppercase);
        let names_tool = || {
            self.head().split(|c| !is_word_char(c)).any(|word| self.cursor.tools.is_offered(word))
        };
        let has_colon =
            || self.head().split(['(', '{']).next().is_some_and(|label| label.contains(':'));
        let is_block = || {
            starts_line(&self.text[..self.start])
                && Tag::at(self.head())
                    .is_some_and(|tag| !self.head()[tag.length..].starts_with([' ', '(', ':']))
        };
        match self.name {
            // With no colon, `function f(…) {` is code.
            _ if has_arguments => self.signs.has_tag || self.signs.is_labelled && has_colon(),
            Some(name) if is_distinctive(name) => is_block(),
            _ => self.signs.is_marked && is_block() && names_tool(),
        }
    }
}

/// A fence in any other language holds code or a page.
fn may_hold_call(fence: &Fence<'_>) -> bool {
    !fence.holds_markdown()
        && (["", "json", "text", "xml"].contains(&fence.info) || fence.info.starts_with("tool"))
}

fn problem(miss: &Miss) -> Problem {
    match miss {
        Miss::Cut => truncated(),
        Miss::Broken(reason) => malformed(reason),
        Miss::Absent | Miss::Foreign => malformed("it is not in the format for tool calls"),
    }
}
