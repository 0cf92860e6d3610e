//! The verdict on one reply.

use std::sync::Arc;

use crate::call::assign_ids;
use crate::decide::{Assessment, Severity};
use crate::reading::ParsedReply;
use crate::validate::Validation;
use crate::{Call, Chain, Outcome, Problem, Reply, Report, Request, ToolChoice, ValidatorFault};

/// One reply after its verdict.
pub(crate) struct JudgedReply {
    pub(crate) reply: Reply,
    /// What the parsers have found, with the calls as the validators have repaired them.
    pub(crate) reading: ParsedReply,
    pub(crate) problems: Vec<Problem>,
    /// Whether it neither makes nor attempts a call.
    pub(crate) is_prose: bool,
    /// The answer, if it was meant to be JSON and has been repaired.
    pub(crate) json: Option<String>,
}

impl JudgedReply {
    /// Has the validators judge what the parsers have read.
    pub(crate) async fn new(
        reply: Reply,
        mut reading: ParsedReply,
        chain: &Chain,
        may_waive: bool,
        request: &Arc<Request>,
        report: &mut Report,
    ) -> Result<Self, ValidatorFault> {
        let is_prose = reading.is_prose();
        let mut problems = std::mem::take(&mut reading.problems);
        if problems.iter().all(Problem::is_advisory) {
            let prose = reading.text(&reply.content, 0).prose;
            let mut validate = async |first: Vec<Call>, written: Vec<Call>| {
                let mut validation = Validation::new(chain, request, &prose, report);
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
            // With no guard the native calls would run. If they pass alone, the problems of the written ones become advisory.
            let is_refused =
                !found.iter().all(Problem::is_advisory) && !found.iter().any(Problem::is_answer);
            if let Some(native) = native.filter(|_| is_refused) {
                let (native, own) = validate(native, Vec::new()).await?;
                if own.iter().all(Problem::is_advisory) {
                    (calls, found) = (native, found.into_iter().map(Problem::into_doubt).collect());
                }
            }

            reading.calls = calls;
            problems.extend(found);
        } else {
            assign_ids(&mut reading.calls);
        }
        Ok(Self { reply, reading, problems, is_prose, json: None })
    }

    pub(crate) fn outcome(&self, attempts: u32) -> Outcome {
        match attempts {
            _ if self.reading.is_unchecked => Outcome::Unchecked,
            1 if self.reading.calls == self.reply.calls && self.json.is_none() => Outcome::Passed,
            1 => Outcome::Repaired,
            _ => Outcome::Retried,
        }
    }

    /// `takes_constraint` says whether the backend could decode the next reply under a schema.
    pub(crate) fn assess(&self, takes_constraint: impl FnOnce() -> bool) -> Assessment {
        let severity = match self.problems[..] {
            [] => Severity::Clean,
            _ if self.is_deliverable() => Severity::Doubted,
            _ => Severity::Blocking,
        };
        let can_be_constrained =
            severity == Severity::Blocking && self.all_faults("constrain") && takes_constraint();
        Assessment { severity, is_prose: self.is_prose, can_be_constrained }
    }

    /// The code of its first fault, or else of its first doubt.
    pub(crate) fn main_problem(&self) -> &str {
        let main = self.problems.iter().min_by_key(|problem| problem.is_advisory());
        main.map_or("", |problem| &problem.code)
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
    pub(crate) fn repeat_of_last_step(&self, request: &Request) -> Option<Repeat<'_>> {
        if request.facts.after_user || request.facts.tool_choice != ToolChoice::Auto {
            return None;
        }
        let (last, calls) = (request.conversation.steps(Some(1)).pop()?.calls, &self.reading.calls);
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
    pub(crate) fn to_problem(&self) -> Problem {
        let Call { id, name, .. } = self.call;
        let message = format!(
            "This call to `{name:.200}` has just succeeded. Reply again, and leave it out unless it must \
             run twice."
        );
        Problem::new("repeated-call", message).with("call", &**id).with("tool", &**name)
    }
}
