//! The verdict on one reply.

use std::sync::Arc;

use crate::call::assign_ids;
use crate::reading::Reading;
use crate::validate::Validation;
use crate::{Call, Chain, Outcome, Problem, Reply, Report, ToolChoice, Turn, ValidatorFault};

/// One reply after its verdict.
pub(crate) struct Judged {
    pub(crate) reply: Reply,
    /// Its calls are the repaired ones.
    pub(crate) reading: Reading,
    pub(crate) problems: Vec<Problem>,
    /// Whether it neither makes nor attempts a call.
    pub(crate) is_prose: bool,
}

impl Judged {
    /// Has the validators judge what the parsers have read.
    pub(crate) async fn new(
        reply: Reply,
        mut reading: Reading,
        chain: &Chain,
        may_waive: bool,
        turn: &Arc<Turn>,
        report: &mut Report,
    ) -> Result<Self, ValidatorFault> {
        let is_prose = reading.is_prose();
        let mut problems = std::mem::take(&mut reading.problems);
        if problems.iter().all(Problem::is_advisory) {
            let prose = reading.text(&reply.content, 0).prose;
            let mut validate = async |first: Vec<Call>, written: Vec<Call>| {
                let mut validation = Validation::new(chain, turn, &prose, report);
                validation.add(first).await?;
                if !written.is_empty() {
                    validation.add(written).await?;
                }
                validation.check(may_waive).await
            };
            let written = std::mem::take(&mut reading.written_calls);
            let native = (!written.is_empty()).then(|| reading.calls.clone());
            let (mut calls, mut found) =
                validate(std::mem::take(&mut reading.calls), written).await?;
            // With no guard the native calls would run, so the text beside them cannot refuse them for good.
            if let Some(native) = native.filter(|_| !found.iter().all(Problem::is_advisory)) {
                let (native, own) = validate(native, Vec::new()).await?;
                if own.iter().all(Problem::is_advisory) {
                    (calls, found) = (native, found.into_iter().map(Problem::into_doubt).collect());
                }
            }
            // To the client that asks for a summary, its next steps are no announcement.
            if is_prose && !found.is_empty() && turn.history.asks_for_prose() {
                found.retain(|problem| !problem.is_advisory());
            }
            reading.calls = calls;
            problems.extend(found);
        } else {
            assign_ids(&mut reading.calls);
        }
        Ok(Self { reply, reading, problems, is_prose })
    }

    pub(crate) fn outcome(&self, attempts: u32) -> Outcome {
        match attempts {
            _ if self.reading.is_unchecked => Outcome::Unchecked,
            1 if self.reading.calls == self.reply.calls => Outcome::Passed,
            1 => Outcome::Repaired,
            _ => Outcome::Retried,
        }
    }

    /// Whether it has no problems but advisory ones.
    pub(crate) fn is_deliverable(&self) -> bool {
        self.problems.iter().all(Problem::is_advisory)
    }

    /// Whether every problem that is not advisory has this flag in its `meta`.
    pub(crate) fn all_faults(&self, flag: &str) -> bool {
        self.problems.iter().all(|problem| problem.is_advisory() || problem.is(flag))
    }

    /// Its first call that has just succeeded, unless the client demands a call. After another step or the
    /// user's words, the same call is a new one.
    pub(crate) fn repeat_of_last_step(&self, turn: &Turn) -> Option<Repeat<'_>> {
        if turn.facts.after_user || turn.facts.tool_choice != ToolChoice::Auto {
            return None;
        }
        let (last, calls) = (turn.history.steps(Some(1)).pop()?.calls, &self.reading.calls);
        let is_repeat =
            |call: &Call| last.iter().any(|past| past.succeeded && past.call.repeats(call));
        let latest = &last.last()?.call;
        Some(Repeat {
            call: calls.iter().find(|call| is_repeat(call))?,
            is_pointless: calls.iter().all(is_repeat)
                && calls.iter().any(|call| latest.repeats(call)),
        })
    }
}

/// A call that the model may only have repeated because it was pressed to call something.
pub(crate) struct Repeat<'a> {
    call: &'a Call,
    /// Whether the reply has no new call, and nothing has run since that could change the results.
    pub(crate) is_pointless: bool,
}

impl Repeat<'_> {
    pub(crate) fn query(&self) -> Problem {
        let Call { id, name, .. } = self.call;
        let message = format!(
            "This call to `{name:.200}` has just succeeded. Reply again, and leave it out unless it must \
             run twice."
        );
        Problem::new("repeated-call", message).with("call", &**id).with("tool", &**name)
    }
}
