//! Settles which of the parsers' overlapping spans count, by their kinds alone.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use crate::{Span, SpanKind, Text};

/// A span and the index of the parser that returned it.
#[derive(Debug)]
pub(crate) struct ClaimedSpan {
    pub(crate) span: Span,
    pub(crate) parser: usize,
    /// Whether a call was discarded because it stood inside this one.
    pub(crate) covers_call: bool,
}

/// The anchor, the kind's rank, the length and the parser. The least wins an overlap.
type Precedence = (usize, u8, Reverse<usize>, usize);

impl ClaimedSpan {
    fn is_call(&self) -> bool {
        matches!(self.span.kind, SpanKind::Call(_))
    }

    fn precedence(&self) -> Precedence {
        let rank = match self.span.kind {
            SpanKind::Call(_) => 0,
            SpanKind::BrokenCall(_) => 1,
            _ => 2,
        };
        (self.span.anchor, rank, Reverse(self.span.range.len()), self.parser)
    }
}

/// Collects the parsers' spans for one text, and keeps those that win their overlaps.
#[derive(Debug, Default)]
pub(crate) struct SpanResolver {
    /// In the order of the text, with no overlaps.
    pub(crate) winners: Vec<ClaimedSpan>,
    /// The next to settle is first.
    waiting: BTreeMap<Precedence, ClaimedSpan>,
    /// The calls that had won before [`Self::reopen`], in order.
    fixed_calls: Vec<Range<usize>>,
}

impl SpanResolver {
    pub(crate) fn add(&mut self, parser: usize, spans: impl IntoIterator<Item = Span>) {
        let is_free = |span: &Span| {
            let next = self.fixed_calls.partition_point(|call| call.end <= span.range.start);
            self.fixed_calls.get(next).is_none_or(|call| call.start >= span.range.end)
        };
        let claims = spans.into_iter().filter(is_free).map(|span| ClaimedSpan {
            span,
            parser,
            covers_call: false,
        });
        self.waiting.extend(claims.map(|claim| (claim.precedence(), claim)));
    }

    /// Whether a winning call covers this byte.
    pub(crate) fn has_call_at(&self, at: usize) -> bool {
        let next = self.winners.partition_point(|claim| claim.span.range.end <= at);
        self.winners.get(next).is_some_and(|claim| claim.is_call() && claim.span.range.start <= at)
    }

    /// Whether the next span to settle is a call that takes all of `text`.
    pub(crate) fn is_all_one_call(&self, text: &str) -> bool {
        self.waiting.values().next().is_some_and(|claim| {
            claim.is_call()
                && claim.span.anchor == 0
                && claim.span.range.end >= text.trim_end().len()
        })
    }

    /// Lets further spans compete with the winners, except with those that are calls.
    pub(crate) fn reopen(&mut self) {
        let calls = self.winners.iter().filter(|claim| claim.is_call());
        self.fixed_calls = calls.map(|claim| claim.span.range.clone()).collect();
        self.waiting.extend(self.winners.drain(..).map(|claim| (claim.precedence(), claim)));
    }

    /// Where the last winner ends.
    pub(crate) fn end(&self) -> usize {
        self.winners.last().map_or(0, |claim| claim.span.range.end)
    }

    /// Settles the spans anchored before `frontier`.
    ///
    /// Stops early at a discarded span that runs past the winner, and returns its parser. That
    /// parser misread what follows, so its other spans are forgotten and it must read again from
    /// [`Self::end`].
    pub(crate) fn settle(&mut self, text: &str, frontier: usize) -> Option<usize> {
        while let Some(next) =
            self.waiting.first_entry().filter(|next| next.get().span.anchor < frontier)
        {
            let claim = next.remove();
            let end = self.end();
            if claim.span.anchor >= end {
                self.place(claim);
                continue;
            }
            if let Some(winner) = self.winners.last_mut() {
                winner.covers_call |= claim.span.is_meant_as_call();
            }
            if text.get(end..claim.span.range.end).is_some_and(|past| !past.trim_start().is_empty())
            {
                self.waiting.retain(|_, other| other.parser != claim.parser);
                return Some(claim.parser);
            }
        }
        None
    }

    fn place(&mut self, mut claim: ClaimedSpan) {
        let mut start = claim.span.range.start;
        let body = claim.span.reasoning();
        if body.is_some() {
            let taken_in =
                |c: &mut ClaimedSpan| c.span.range.end > start && c.span.reasoning().is_none();
            let mut first = start;
            while let Some(inner) = self.winners.pop_if(taken_in) {
                claim.covers_call |= inner.span.is_meant_as_call();
                first = first.min(inner.span.range.start);
            }
            start = first;
        }
        start = start.max(self.end());
        claim.span.range.start = start;
        if let (SpanKind::Reasoning { opener, closer }, Some(body)) = (&mut claim.span.kind, body) {
            *opener = body.start.saturating_sub(start);
            *closer = claim.span.range.end - body.end.max(start);
        }
        self.winners.push(claim);
    }

    /// The prose and the reasoning in one part of `text`.
    pub(crate) fn split(&self, text: &str, part: Range<usize>) -> Text {
        let clip = |range: Range<usize>| {
            text.get(range.start.max(part.start)..range.end.min(part.end)).unwrap_or_default()
        };
        let first = self.winners.partition_point(|claim| claim.span.range.end <= part.start);
        let spans = self.winners[first..].iter().map(|claim| &claim.span);
        let spans = spans.take_while(|span| span.range.start < part.end);
        let mut split = Text::default();
        let mut at = part.start;
        for span in spans.filter(|span| span.kind != SpanKind::Quoted) {
            split.prose.push_str(clip(at..span.range.start));
            split.reasoning.push_str(span.reasoning().map_or("", clip));
            at = span.range.end;
        }
        split.prose.push_str(clip(at..part.end));
        split
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Call, Problem};

    const TEXT: &str = "0123456789";

    fn span(range: Range<usize>, kind: SpanKind) -> Span {
        Span { anchor: range.start, range, kind }
    }

    fn call(range: Range<usize>) -> Span {
        span(range, SpanKind::Call(vec![Call::default()]))
    }

    /// Each span comes from a parser of its own.
    fn layout(spans: Vec<Span>) -> SpanResolver {
        let mut layout = SpanResolver::default();
        for (parser, span) in spans.into_iter().enumerate() {
            layout.add(parser, [span]);
        }
        layout
    }

    fn winners(spans: Vec<Span>) -> Vec<usize> {
        let mut layout = layout(spans);
        while layout.settle(TEXT, usize::MAX).is_some() {}
        layout.winners.iter().map(|claim| claim.parser).collect()
    }

    #[test]
    fn the_span_anchored_first_wins() {
        assert_eq!(winners(vec![call(2..4), span(1..5, SpanKind::Quoted), call(5..7)]), [1, 2]);
        assert_eq!(winners(vec![span(2..4, SpanKind::Quoted), call(1..5)]), [1]);
    }

    #[test]
    fn a_tie_goes_to_the_call_then_the_longer_then_the_earlier_parser() {
        let attempt = span(0..9, SpanKind::BrokenCall(Problem::new("", "")));
        assert_eq!(winners(vec![attempt, call(0..3)]), [1]);
        assert_eq!(winners(vec![call(0..3), call(0..4)]), [1]);
        assert_eq!(winners(vec![call(0..3), call(0..3)]), [0]);
    }

    #[test]
    fn a_parser_whose_discarded_span_ran_on_must_read_again() {
        let mut layout = layout(vec![span(0..3, SpanKind::Quoted), call(1..9)]);
        assert_eq!((layout.settle(TEXT, usize::MAX), layout.end()), (Some(1), 3));
    }

    #[test]
    fn reasoning_closed_by_a_lone_marker_takes_in_what_came_before() {
        let lone = Span { anchor: 5, ..span(0..7, SpanKind::Reasoning { opener: 0, closer: 2 }) };
        let mut layout = layout(vec![call(1..3), lone]);
        layout.settle(TEXT, usize::MAX);
        let expected = Text { prose: "789".into(), reasoning: "01234".into() };
        assert_eq!(layout.split(TEXT, 0..10), expected);
        assert_eq!(layout.winners.len(), 1);
    }
}
