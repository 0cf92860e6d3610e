//! Reads a complete reply: what is prose, what is reasoning, and which calls it makes.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::layout::{ClaimedSpan, SpanResolver};
use crate::{
    Action, Call, Chain, Note, ParseInput, Problem, Reply, Report, Request, SpanKind, Text,
};

/// Parsers that keep misreading each other's spans may read this much again, or twice the text if
/// that is more. It keeps the time linear.
const REREAD_BYTES: usize = 256 << 10;

/// What the parsers made of a reply.
#[derive(Default)]
pub(crate) struct ParsedReply {
    layout: SpanResolver,
    pub(crate) calls: Vec<Call>,
    /// The calls in the text of a reply that also has native ones. They may be echoes of those.
    pub(crate) written_calls: Vec<Call>,
    /// Whether a parser failed, so that a call in the text may have gone unseen.
    pub(crate) is_unchecked: bool,
    /// What is wrong with the calls that were only attempted.
    pub(crate) problems: Vec<Problem>,
}

impl ParsedReply {
    /// The reply as the backend gave it, with no parser involved.
    pub(crate) fn verbatim(reply: &Reply) -> Self {
        Self { calls: reply.calls.clone(), ..Self::default() }
    }

    pub(crate) async fn of(
        reply: &Reply,
        chain: &Chain,
        request: &Arc<Request>,
        report: &mut Report,
    ) -> Self {
        let mut reader = Reader { chain, request, report, notes: Vec::new(), has_failed: false };
        let mut reading = Self::verbatim(reply);
        reading.layout = reader.lay_out(&reply.content, "content").await;
        if reply.calls.is_empty() {
            (reading.calls, reading.problems) = reader.collect(&reading.layout.winners);
        } else {
            (reading.written_calls, reading.problems) =
                reader.collect_beside(reply, &reading.layout);
        }
        if reading.is_prose() {
            let text = reading.text(&reply.content, 0);
            if text.prose.trim().is_empty() {
                let reasoning = [reply.reasoning.as_str(), &text.reasoning].concat();
                let layout = reader.lay_out(&reasoning, "reasoning").await;
                (reading.calls, reading.problems) =
                    reader.collect(closing_calls(&layout, &reasoning));
            }
        }
        reading.is_unchecked = reader.has_failed;
        // A parser has failed, so this prose may hide a call, and must not pass for an answer.
        if reading.is_unchecked && reading.is_prose() {
            let message = "The reply could not be read. Write it again, shorter if you can.";
            let problem = Problem::new("unreadable-reply", message);
            report.record("guard", Action::Rejected(problem.clone()));
            reading.problems.push(problem);
        }
        reading
    }

    /// Whether the reply neither makes nor attempts a call.
    pub(crate) fn is_prose(&self) -> bool {
        self.calls.is_empty() && self.problems.is_empty()
    }

    /// The text from `start` on, without the blanks that stood around removed markup.
    pub(crate) fn text(&self, content: &str, start: usize) -> Text {
        let mut text = self.layout.split(content, start..content.len());
        let spans = self.layout.winners.iter().map(|claim| &claim.span);
        let mut removed = spans.filter(|span| span.kind != SpanKind::Quoted);
        let (first, last) = (removed.clone().next(), removed.next_back());
        if last.is_some_and(|span| content[span.range.end..].trim().is_empty()) {
            text.prose.truncate(text.prose.trim_end().len());
        }
        let starts_with_markup =
            first.is_some_and(|span| content[..span.range.start].trim().is_empty());
        if starts_with_markup && self.layout.split(content, 0..start).prose.trim().is_empty() {
            text.prose = text.prose.trim_start().to_owned();
        }
        text
    }
}

/// The run of calls on which `text` ends.
fn closing_calls<'a>(layout: &'a SpanResolver, text: &str) -> &'a [ClaimedSpan] {
    let mut end = text.len();
    let closes = |claim: &&ClaimedSpan| {
        let is_last = text[claim.span.range.end..end].trim().is_empty();
        end = claim.span.range.start;
        is_last && (claim.span.is_meant_as_call() || claim.span.kind == SpanKind::Drop)
    };
    let count = layout.winners.iter().rev().take_while(closes).count();
    &layout.winners[layout.winners.len() - count..]
}

struct Reader<'a> {
    chain: &'a Chain,
    request: &'a Arc<Request>,
    report: &'a mut Report,
    /// Kept back until it is known whose spans count.
    notes: Vec<(usize, Note)>,
    has_failed: bool,
}

impl Reader<'_> {
    async fn lay_out(&mut self, text: &str, channel: &'static str) -> SpanResolver {
        let mut layout = SpanResolver::default();
        if text.is_empty() {
            return layout;
        }
        let finder = self.chain.markers.finder(&self.request.tools);
        let (last_resorts, markers): (Vec<_>, Vec<_>) = finder
            .find(text, 0)
            .partition(|&(parser, _)| self.chain.parsers[parser].about().last_resort);
        let due = markers.into_iter().map(|(parser, _)| parser).collect();
        let mut is_read = self.read(due, &mut layout, text, channel).await;
        let unclaimed = last_resorts.into_iter().filter(|&(_, at)| !layout.has_call_at(at));
        let due: BTreeSet<_> = unclaimed.map(|(parser, _)| parser).collect();
        if is_read && !due.is_empty() {
            layout.reopen();
            is_read = self.read(due, &mut layout, text, channel).await;
        }
        if is_read { layout } else { SpanResolver::default() }
    }

    /// Adds the spans of the `due` parsers, and settles them. Returns false if none may be trusted.
    async fn read(
        &mut self,
        mut due: BTreeSet<usize>,
        layout: &mut SpanResolver,
        text: &str,
        channel: &'static str,
    ) -> bool {
        let mut allowance = REREAD_BYTES.max(2 * text.len());
        loop {
            let start = layout.end();
            let mut parsers = Vec::from_iter(std::mem::take(&mut due));
            parsers.sort_by_key(|&parser| self.chain.parsers[parser].about().shield);
            for parser in parsers {
                let entry = &self.chain.parsers[parser];
                // Whatever a shield marked would begin inside that call, and lose to it.
                if entry.about().shield && layout.is_all_one_call(text) {
                    break;
                }
                let input = ParseInput { text, start, channel, complete: true, state: "" };
                match entry.parse(input, self.request, self.report).await {
                    Some(answer) => {
                        self.notes.extend(answer.notes.into_iter().map(|note| (parser, note)));
                        let spans = answer.value.spans.into_iter();
                        layout.add(parser, spans.filter(|span| span.anchor >= start));
                    }
                    None => {
                        self.has_failed = true;
                        // Any call might be one that the shield would have covered.
                        if entry.about().shield {
                            return false;
                        }
                    }
                }
            }
            let Some(parser) = layout.settle(text, usize::MAX) else { return true };
            let Some(left) = allowance.checked_sub(text.len()) else {
                tracing::warn!("a reply's markup is too tangled to read, so nothing is rescued");
                self.has_failed = true;
                return false;
            };
            allowance = left;
            due.insert(parser);
        }
    }

    /// What the text adds to a reply's native calls. Servers often leave an echo of those in it, or
    /// scraps of their markup.
    fn collect_beside(
        &mut self,
        reply: &Reply,
        layout: &SpanResolver,
    ) -> (Vec<Call>, Vec<Problem>) {
        let tools = &self.request.tools;
        let names_tool = |claim: &ClaimedSpan| {
            let text = &reply.content[claim.span.range.clone()];
            tools.specs().any(|tool| text.contains(&tool.name))
        };
        let is_echo = |call: &Call| reply.calls.iter().any(|native| native.echoes(call));
        let adds = |claim: &&ClaimedSpan| match &claim.span.kind {
            SpanKind::Call(calls) => !calls.iter().all(is_echo),
            SpanKind::BrokenCall(_) => names_tool(claim),
            _ => false,
        };
        let claims: Vec<_> = layout.winners.iter().filter(adds).collect();
        let (calls, problems) = self.collect(claims);
        (calls, problems.into_iter().map(Problem::into_doubt).collect())
    }

    fn collect<'c>(
        &mut self,
        claims: impl IntoIterator<Item = &'c ClaimedSpan>,
    ) -> (Vec<Call>, Vec<Problem>) {
        let (mut calls, mut problems) = (Vec::new(), Vec::new());
        for claim in claims {
            let action = match &claim.span.kind {
                SpanKind::Call(found) => {
                    calls.extend_from_slice(found);
                    Action::Rescued(found.len())
                }
                SpanKind::BrokenCall(problem) if !problems.contains(problem) => {
                    problems.push(problem.clone());
                    Action::Rejected(problem.clone())
                }
                SpanKind::Quoted | SpanKind::Reasoning { .. } if claim.covers_call => {
                    Action::Shielded
                }
                _ => continue,
            };
            let entry = &self.chain.parsers[claim.parser];
            entry.record(action, self.report);
            let notes = self.notes.extract_if(.., |(parser, _)| *parser == claim.parser);
            entry.record_notes(notes.map(|(_, note)| note).collect(), self.report);
        }
        (calls, problems)
    }
}
