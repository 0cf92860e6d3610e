//! Lets prose through while a reply streams, and holds back whatever may become a call.
//!
//! The gate decides only how early the client sees text. The verdict comes from reading the
//! complete reply, so it is the same however the stream was cut. What the gate cannot know is that
//! a lone closing marker will turn the text before it into reasoning.

use std::sync::Arc;

use crate::layout::SpanResolver;
use crate::marker::MarkerFinder;
use crate::{Chain, ParseInput, Report, Request, Text};

/// How much of the text before a hold a parser gets to see.
const CONTEXT_BYTES: usize = 1024;
/// A hold longer than this is looked at again only once it has grown by a quarter, which keeps the
/// total work linear.
const EAGER_BYTES: usize = 256;

/// One parser's place in the stream.
#[derive(Clone, Default)]
struct ParserCursor {
    /// Where it has to read on, if it has anything to read.
    hold: Option<usize>,
    state: String,
    /// How long the text was when it last read.
    seen: usize,
}

impl ParserCursor {
    /// Where to read from, if that is worth doing now.
    fn due(&self, length: usize) -> Option<usize> {
        self.hold.filter(|&hold| {
            let held = self.seen.saturating_sub(hold);
            length > self.seen && (held <= EAGER_BYTES || length - self.seen >= held / 4)
        })
    }
}

pub(crate) struct Gate<'a> {
    chain: &'a Chain,
    finder: Arc<MarkerFinder>,
    cursors: Vec<ParserCursor>,
    layout: SpanResolver,
    scanned: usize,
    released: usize,
    /// From `released` to here the text is blank, and is not looked at again.
    blanks_end: usize,
    /// Set once nothing more may pass before the verdict.
    closed: bool,
}

impl<'a> Gate<'a> {
    pub(crate) fn new(chain: &'a Chain, request: &Request) -> Self {
        Self {
            chain,
            finder: chain.markers.finder(&request.tools),
            cursors: vec![ParserCursor::default(); chain.parsers.len()],
            layout: SpanResolver::default(),
            scanned: 0,
            released: 0,
            blanks_end: 0,
            closed: false,
        }
    }

    /// How many bytes of the content have been let through.
    pub(crate) fn released(&self) -> usize {
        self.released
    }

    /// Takes all the content so far, and returns what may newly be sent.
    pub(crate) async fn advance(
        &mut self,
        text: &str,
        request: &Arc<Request>,
        report: &mut Report,
    ) -> Text {
        if self.closed || text.len() == self.scanned {
            return Text::default();
        }
        for (parser, at) in self.finder.find(text, self.scanned) {
            let cursor = &mut self.cursors[parser];
            if cursor.state.is_empty() {
                cursor.hold = Some(cursor.hold.map_or(at, |hold| hold.min(at)));
            }
        }
        self.scanned = text.len();
        for parser in 0..self.cursors.len() {
            if self.consult(parser, text, request, report).await.is_none() {
                self.closed = true;
                return Text::default();
            }
        }
        // Blanks wait for what follows them: before a call they are dropped.
        let (known, frontier) = (self.blanks_end, self.frontier(text));
        let words = text.get(known..frontier).unwrap_or_default().trim_end();
        let end = if words.is_empty() { self.released } else { known + words.len() };
        self.blanks_end = known.max(frontier);
        let start = std::mem::replace(&mut self.released, end);
        self.layout.split(text, start..end)
    }

    async fn consult(
        &mut self,
        parser: usize,
        text: &str,
        request: &Arc<Request>,
        report: &mut Report,
    ) -> Option<()> {
        let (earlier, later) = self.cursors.split_at_mut(parser);
        let (cursor, is_last_resort) =
            (&mut later[0], self.chain.parsers[parser].about().last_resort);
        // While another parser holds the same text, a last resort has nothing to add.
        let is_held =
            |hold| earlier.iter().any(|other| other.hold.is_some_and(|held| held <= hold));
        let Some(hold) = cursor.due(text.len()).filter(|&hold| !is_last_resort || !is_held(hold))
        else {
            return Some(());
        };
        let base = text.floor_char_boundary(hold.saturating_sub(CONTEXT_BYTES));
        let input = ParseInput {
            text: &text[base..],
            start: hold - base,
            channel: "content",
            complete: false,
            state: &cursor.state,
        };
        let parsed = self.chain.parsers[parser].parse(input, request, report).await?.value;
        let settled = parsed.spans.into_iter().filter(|span| span.range.end <= parsed.hold_from);
        let settled = settled.map(|span| span.shifted(base));
        self.layout.add(parser, settled.filter(|span| span.anchor >= hold));
        let hold = base + parsed.hold_from;
        let is_busy = hold < text.len() || !parsed.state.is_empty();
        *cursor =
            ParserCursor { hold: is_busy.then_some(hold), state: parsed.state, seen: text.len() };
        Some(())
    }

    /// The end of the text about which every parser has made up its mind.
    fn frontier(&mut self, text: &str) -> usize {
        let holds = self.cursors.iter().filter_map(|cursor| cursor.hold);
        let mut frontier = holds.fold(self.finder.unfinished(text), usize::min);
        while let Some(parser) = self.layout.settle(text, frontier) {
            let hold = self.layout.end();
            self.cursors[parser] = ParserCursor { hold: Some(hold), ..ParserCursor::default() };
            frontier = frontier.min(hold);
        }
        let spans = self.layout.winners.iter().rev().map(|claim| &claim.span);
        let unseen = spans.take_while(|span| span.range.end > self.blanks_end);
        if let Some(first_call) = unseen.filter(|span| span.is_meant_as_call()).last() {
            self.closed = true;
            return frontier.min(first_call.range.start);
        }
        frontier
    }
}
