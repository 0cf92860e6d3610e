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
            let mut validation = Validation::new(chain, turn, &prose, report);
            validation.add(std::mem::take(&mut reading.calls)).await?;
            if !reading.written_calls.is_empty() {
                validation.add(std::mem::take(&mut reading.written_calls)).await?;
            }
            let (calls, found) = validation.check(may_waive).await?;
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

    /// Those of its calls that have just succeeded, unless the client demands a call. After another step or
    /// the user's words, the same call is a new one.
    pub(crate) fn repeats_of_last_step(&self, turn: &Turn) -> Vec<&Call> {
        if turn.facts.after_user || turn.facts.tool_choice != ToolChoice::Auto {
            return Vec::new();
        }
        let last = turn.history.steps(Some(1)).pop().map(|step| step.calls).unwrap_or_default();
        let is_repeat =
            |call: &&Call| last.iter().any(|past| past.succeeded && past.call.repeats(call));
        self.reading.calls.iter().filter(is_repeat).collect()
    }
}

/// A doubt about a call that the model may only have repeated because it was pressed to call something.
pub(crate) fn pressed_repeat(call: &Call) -> Problem {
    let message = format!(
        "This call to `{:.200}` has just succeeded. Send the calls again, and leave it out unless it \
         must run twice.",
        call.name
    );
    let problem = Problem::new("repeated-call", message).with("advisory", true);
    problem.with("call", &*call.id).with("tool", &*call.name)
}
