//! Stretches of a reply that a parser has recognised.

use std::ops::Range;

use crate::{Call, Problem};

/// What a span stands for.
#[derive(Debug, Clone, PartialEq)]
pub enum SpanKind {
    /// Calls written as text.
    Call(Vec<Call>),
    /// Something meant as a call that cannot be delivered.
    BrokenCall(Problem),
    /// Reasoning, between this many bytes of markup.
    Reasoning {
        /// Bytes of markup at the start.
        opener: usize,
        /// Bytes of markup at the end.
        closer: usize,
    },
    /// Text in which nothing is a call.
    Quoted,
    /// Markup that the client has no use for.
    Drop,
}

/// A stretch of text and its meaning.
#[derive(Debug, Clone, PartialEq)]
pub struct Span {
    /// Byte offsets.
    pub range: Range<usize>,
    /// Where its marker stands.
    pub anchor: usize,
    /// What it stands for.
    pub kind: SpanKind,
}

impl Span {
    pub(crate) fn is_meant_as_call(&self) -> bool {
        matches!(self.kind, SpanKind::Call(_) | SpanKind::BrokenCall(_))
    }

    /// The reasoning without its markup.
    pub(crate) fn reasoning(&self) -> Option<Range<usize>> {
        let SpanKind::Reasoning { opener, closer } = self.kind else {
            return None;
        };
        Some(self.range.start.saturating_add(opener)..self.range.end.saturating_sub(closer))
    }

    /// Plugins are not trusted to stay inside `text`.
    pub(crate) fn check(&self, text: &str, shield: bool) -> Result<(), &'static str> {
        if text.get(self.range.clone()).is_none() || !self.range.contains(&self.anchor) {
            return Err("a span is empty, lies outside the text or splits a character");
        }
        if self.reasoning().is_some_and(|body| text.get(body).is_none()) {
            return Err("a span's `opener` and `closer` do not fit in it");
        }
        match &self.kind {
            SpanKind::Call(calls) if calls.is_empty() => Err("a call span has no calls"),
            SpanKind::Quoted | SpanKind::Reasoning { .. } if !shield => {
                Err("it marked quotes or reasoning without declaring `shield`")
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn shifted(mut self, by: usize) -> Self {
        self.range = self.range.start + by..self.range.end + by;
        self.anchor += by;
        self
    }
}
