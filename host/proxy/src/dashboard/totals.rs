//! What a caller's requests add up to, in bounded memory.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use forgeguard_core::{Action, Report, Tokens};
use serde::Serialize;

use super::clipped;
use super::record::End;

const MAX_NAMES: usize = 128;
const OTHERS: &str = "(others)";
const MINUTE_MS: u64 = 60_000;

/// Requests by outcome.
type Outcomes = BTreeMap<&'static str, u64>;

#[derive(Default, Serialize)]
pub(super) struct Totals {
    pub(super) running: u64,
    outcomes: Outcomes,
    retries: u64,
    minutes: Timeline<MINUTE_MS, 60>,
    hours: Timeline<{ 60 * MINUTE_MS }, 48>,
    models: Tally<Outcomes>,
    tools: Tally<Outcomes>,
    /// Requests in which a reply was mended, by the kind of repair.
    repairs: Tally<u64>,
    /// Requests in which a reply was refused, by the problem's code.
    refusals: Tally<u64>,
    /// The turns that went to a stronger model, by cause.
    escalations: Tally<u64>,
    /// By plugin.
    faults: Tally<u64>,
    /// By backend.
    tokens: BTreeMap<Arc<str>, Tokens>,
}

/// Values by name. Once it is full, all new names share one.
#[derive(Default, Serialize)]
struct Tally<T>(BTreeMap<String, T>);

/// The latest periods in which a request has ended, oldest first, each with its start.
#[derive(Default, Serialize)]
struct Timeline<const PERIOD_MS: u64, const LENGTH: usize>(VecDeque<(u64, Outcomes)>);

impl Totals {
    pub(super) fn add(&mut self, end: &End<'_>, now_ms: u64) {
        let (report, outcome) = (end.report, end.outcome());
        let count_outcome = |outcomes: &mut Outcomes| *outcomes.entry(outcome).or_default() += 1;
        count_outcome(&mut self.outcomes);
        self.minutes.update(now_ms, count_outcome);
        self.hours.update(now_ms, count_outcome);
        self.models.update(&end.request.facts.model, count_outcome);
        distinct(tools(end)).for_each(|tool| self.tools.update(tool, count_outcome));
        distinct(repairs(report)).for_each(|kind| self.repairs.count(kind));
        distinct(refusals(report)).for_each(|code| self.refusals.count(code));
        report.escalation().inspect(|cause| self.escalations.count(cause));
        faulty_plugins(report).for_each(|plugin| self.count_fault(plugin));
        self.retries += u64::from(report.attempts.saturating_sub(1));
        for (backend, tokens) in &report.backends {
            *self.tokens.entry(Arc::clone(backend)).or_default() += *tokens;
        }
    }

    pub(super) fn count_fault(&mut self, plugin: &str) {
        self.faults.count(plugin);
    }
}

impl<T: Default> Tally<T> {
    fn update(&mut self, name: &str, change: impl FnOnce(&mut T)) {
        let name = clipped(name);
        if let Some(value) = self.0.get_mut(name) {
            return change(value);
        }
        let name = if self.0.len() < MAX_NAMES { name } else { OTHERS };
        change(self.0.entry(name.to_owned()).or_default());
    }
}

impl Tally<u64> {
    fn count(&mut self, name: &str) {
        self.update(name, |count| *count += 1);
    }
}

impl<const PERIOD_MS: u64, const LENGTH: usize> Timeline<PERIOD_MS, LENGTH> {
    fn update(&mut self, now_ms: u64, change: impl FnOnce(&mut Outcomes)) {
        let start = now_ms - now_ms % PERIOD_MS;
        // If the clock is set back, the latest period goes on.
        if self.0.back().is_none_or(|(latest, _)| *latest < start) {
            if self.0.len() == LENGTH {
                self.0.pop_front();
            }
            self.0.push_back((start, Outcomes::new()));
        }
        if let Some((_, outcomes)) = self.0.back_mut() {
            change(outcomes);
        }
    }
}

fn distinct<'a>(names: impl Iterator<Item = &'a str>) -> impl Iterator<Item = &'a str> {
    let mut names: Vec<_> = names.collect();
    names.sort_unstable();
    names.dedup();
    names.into_iter()
}

/// Those that were called or tried. A name that the model has made up is its own text, and is left out.
fn tools<'a>(end: &'a End<'_>) -> impl Iterator<Item = &'a str> {
    let refused = end.report.events.iter().filter_map(|event| match &event.action {
        Action::Rejected(problem) => problem.meta.get("tool")?.as_str(),
        _ => None,
    });
    end.delivered_tools().chain(refused).filter(|name| end.request.tools.get(name).is_some())
}

/// A plugin's notes follow the action that they explain. Those after an edit to the request tell nothing of the model.
fn repairs(report: &Report) -> impl Iterator<Item = &str> {
    let explained = report.events.chunk_by(|event, next| {
        event.plugin == next.plugin && matches!(next.action, Action::Noted(_))
    });
    explained.flat_map(|events| {
        let (first, notes) = (&events[0], &events[1..]);
        let (kind, notes) = match first.action {
            Action::Rescued(_) => (Some("call-as-text"), notes),
            Action::Rewrote => (notes.is_empty().then_some(first.plugin.as_str()), notes),
            Action::Shielded => (Some("quoted-call"), &[][..]),
            Action::DroppedRepeat => (Some("repeated-call"), &[][..]),
            _ => (None, &[][..]),
        };
        kind.into_iter().chain(notes.iter().filter_map(|event| match &event.action {
            Action::Noted(note) => Some(note.code.as_str()),
            _ => None,
        }))
    })
}

fn refusals(report: &Report) -> impl Iterator<Item = &str> {
    report.events.iter().filter_map(|event| match &event.action {
        Action::Rejected(problem) if !problem.is_answer() => Some(problem.code.as_str()),
        _ => None,
    })
}

/// One for each fault.
pub(super) fn faulty_plugins(report: &Report) -> impl Iterator<Item = &str> {
    let faults = report.events.iter().filter(|event| matches!(event.action, Action::Faulted(_)));
    faults.map(|event| event.plugin.as_str())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timeline_keeps_its_latest_periods_even_if_the_clock_is_set_back() {
        let mut timeline = Timeline::<10, 2>::default();
        for now_ms in [1, 12, 19, 47, 3] {
            timeline.update(now_ms, |outcomes| *outcomes.entry("passed").or_default() += 1);
        }
        let periods = timeline.0.iter().map(|(start, outcomes)| (*start, outcomes["passed"]));
        assert_eq!(periods.collect::<Vec<_>>(), [(10, 2), (40, 2)]);
    }
}
