//! Runs the validators over one reply.

use std::sync::Arc;

use crate::call::assign_ids;
use crate::chain::ChainEntry;
use crate::schema::SCHEMA_AT_FAULT;
use crate::{
    About, Action, Call, Chain, Condition, Fault, Phase, PluginResult, Problem, Report, Request,
    RunsOn, TextReplies, ToolChoice, Verdict,
};

const MAX_COMPARED_BYTES: usize = 64 << 10;

/// A validator gave no answer, so the reply cannot be trusted.
#[derive(Debug, thiserror::Error)]
#[error("validator `{plugin}` {fault}")]
pub struct ValidatorFault {
    /// The validator's name.
    pub plugin: String,
    /// What went wrong.
    pub fault: Fault,
}

impl ValidatorFault {
    pub(crate) fn record(entry: &ChainEntry, fault: Fault, report: &mut Report) -> Self {
        entry.record_fault(fault.clone(), report);
        Self { plugin: entry.about().name.clone(), fault }
    }
}

/// How well a reply's calls fit their schemas, from best to worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    Valid,
    /// They fail only where the schema contradicts itself.
    Excused,
    Invalid,
}

/// One reply on its way through the validators.
pub(crate) struct Validation<'a> {
    chain: &'a Chain,
    request: &'a Arc<Request>,
    prose: &'a str,
    report: &'a mut Report,
    calls: Vec<Call>,
    /// Of `calls`, once a validator has needed it.
    fit: Option<Fit>,
    problems: Vec<Problem>,
    is_json_reply: bool,
}

impl<'a> Validation<'a> {
    pub(crate) fn new(
        chain: &'a Chain,
        request: &'a Arc<Request>,
        prose: &'a str,
        report: &'a mut Report,
    ) -> Self {
        let (calls, problems) = Default::default();
        Self { chain, request, prose, report, calls, fit: None, problems, is_json_reply: false }
    }

    /// Only for the validators that have asked for replies in JSON.
    pub(crate) fn of_json_reply(self) -> Self {
        Self { is_json_reply: true, ..self }
    }

    /// Repairs `calls`, and adds those that are no echo of one that was added earlier.
    pub(crate) async fn add(&mut self, calls: Vec<Call>) -> Result<(), ValidatorFault> {
        let mut earlier = std::mem::take(&mut self.calls);
        self.set_calls(calls);
        // A repair may be the first to give an internal tool its name.
        for _ in 0..2 {
            for entry in self.validators(Phase::Repair) {
                self.run(entry).await?;
            }
            if !self.problems.is_empty()
                || !self.calls.iter().any(|call| self.request.tools.is_internal(call))
            {
                break;
            }
        }
        if !earlier.is_empty() {
            self.calls.retain(|call| !earlier.iter().any(|other| other.echoes(call)));
            let overlaps = |call: &Call| {
                earlier.iter().any(|other| other.is_part_of(call) || call.is_part_of(other))
            };
            if let Some(call) = self.calls.iter().find(|call| overlaps(call)) {
                let message = format!(
                    "The text holds a call to `{:.200}` that is almost one of your tool calls. Send each \
                     call once, as a tool call.",
                    call.name
                );
                let problem = Problem::new("malformed-call", message);
                self.report.record("guard", Action::Rejected(problem.clone()));
                self.problems.push(problem);
            }
            earlier.append(&mut self.calls);
            self.set_calls(earlier);
        }
        Ok(())
    }

    /// The calls, and all that is wrong with them.
    ///
    /// A validator of calls may count on their schema, so it sees invalid ones only if those could still
    /// be delivered: because no other has refused them, or because the operator `may_waive` that.
    pub(crate) async fn check(
        mut self,
        may_waive: bool,
    ) -> Result<(Vec<Call>, Vec<Problem>), ValidatorFault> {
        if self.holds_back_internal_calls() {
            return Ok((self.calls, self.problems));
        }
        let (mut deferred, mut fault) = (Vec::new(), None);
        for entry in self.validators(Phase::Check) {
            if entry.about().runs_on == RunsOn::Calls && !may_waive && self.fit() == Fit::Invalid {
                deferred.push(entry);
                continue;
            }
            match self.run(entry).await {
                Err(failed) if self.fit() == Fit::Invalid => fault = Some(failed),
                ran => ran?,
            }
        }
        if self.problems.iter().all(Problem::is_advisory) {
            fault.map_or(Ok(()), Err)?;
            for entry in deferred {
                self.run(entry).await?;
            }
        } else if fault.is_some() {
            self.problems.iter_mut().for_each(|problem| drop(problem.meta.remove("waivable")));
        }
        Ok((self.calls, self.problems))
    }

    /// The client does not know such a tool, so nothing may get a call to it delivered.
    fn holds_back_internal_calls(&mut self) -> bool {
        let Some(call) = self.calls.iter().find(|call| self.request.tools.is_internal(call)) else {
            return false;
        };
        if self.problems.is_empty() {
            let problem = Problem::new(
                "unanswered-call",
                format!("The call to `{}` could not be made.", call.name),
            );
            self.report.record("guard", Action::Rejected(problem.clone()));
            self.problems.push(problem);
        }
        for problem in &mut self.problems {
            problem.meta.retain(|key, _| !["advisory", "waivable"].contains(&&**key));
        }
        true
    }

    fn validators(&self, phase: Phase) -> impl Iterator<Item = &'a Arc<ChainEntry>> + use<'a> {
        let is_json_reply = self.is_json_reply;
        let is_due =
            move |about: &About| about.phase == phase && (about.json_replies || !is_json_reply);
        self.chain.validators.iter().filter(move |entry| is_due(entry.about()))
    }

    fn set_calls(&mut self, mut calls: Vec<Call>) {
        assign_ids(&mut calls);
        (self.calls, self.fit) = (calls, None);
    }

    fn fit(&mut self) -> Fit {
        *self.fit.get_or_insert_with(|| {
            let problems = self.calls.iter().flat_map(|call| self.request.tools.check(call));
            problems
                .map(
                    |problem| if problem.is(SCHEMA_AT_FAULT) { Fit::Excused } else { Fit::Invalid },
                )
                .max()
                .unwrap_or(Fit::Valid)
        })
    }

    fn meets(&mut self, condition: &Condition) -> bool {
        let Request { facts, conversation, .. } = &**self.request;
        match condition {
            Condition::ShortText(bytes) => {
                self.calls.is_empty() && self.prose.trim().len() <= *bytes as usize
            }
            Condition::UnwantedText => {
                self.calls.is_empty() && facts.text_replies == TextReplies::Retry
            }
            Condition::Calls => !self.calls.is_empty(),
            Condition::SeveralCalls => self.calls.len() > 1,
            Condition::InvalidCalls => self.fit() != Fit::Valid,
            Condition::InArguments(text) => {
                self.calls.iter().any(|call| call.arguments.contains(text))
            }
            Condition::RepeatsWithin(steps) => {
                let mut pairs = conversation.latest_calls((*steps).into()).flat_map(|past| {
                    self.calls
                        .iter()
                        .filter(|call| call.name == past.name)
                        .map(move |call| (call, past))
                });
                let mut bytes = 0;
                // Past what is cheap to compare, the validator has to tell.
                pairs.any(|(call, past)| {
                    bytes += size_of::<Call>() + call.arguments.len() + past.arguments.len();
                    bytes > MAX_COMPARED_BYTES || call.repeats(past)
                })
            }
            Condition::CutOff => {
                !matches!(facts.finish_reason.as_deref(), None | Some("stop" | "tool_calls"))
            }
            Condition::ToolChoice => {
                facts.tool_choice != ToolChoice::Auto || !facts.chosen_tools.is_empty()
            }
            Condition::AllowedTools => {
                facts.caller.as_ref().is_some_and(|caller| caller.allowed_tools.is_some())
            }
            Condition::Workflow => facts.workflow.is_some(),
        }
    }

    /// Runs one validator, if this is a reply that it wants to see.
    async fn run(&mut self, entry: &ChainEntry) -> Result<(), ValidatorFault> {
        let is_due = match entry.about().runs_on {
            RunsOn::InvalidCalls => self.fit() != Fit::Valid,
            RunsOn::Calls => !self.calls.is_empty(),
            RunsOn::Replies => !self.request.tools.is_empty(),
            RunsOn::HeldReplies => true,
            RunsOn::PartialReplies => false,
            RunsOn::InternalCalls => {
                self.calls.iter().any(|call| self.request.tools.is_internal(call))
            }
        };
        let conditions = &entry.about().only_if;
        if !is_due || !conditions.is_empty() && !conditions.iter().any(|each| self.meets(each)) {
            return Ok(());
        }
        let answer = validate(entry, self.prose, &self.calls, self.request).await;
        let answer = answer.map_err(|fault| ValidatorFault::record(entry, fault, self.report))?;
        match answer.value {
            Verdict::Accept => {}
            Verdict::Rewrite(repaired) => {
                self.set_calls(repaired);
                entry.record(Action::Rewrote, self.report);
            }
            Verdict::Reject(found) => {
                for problem in found {
                    entry.record(Action::Rejected(problem.clone()), self.report);
                    self.problems.push(problem);
                }
            }
        }
        entry.record_notes(answer.notes, self.report);
        Ok(())
    }
}

/// Calls one validator, and checks that its verdict makes sense.
pub(crate) async fn validate(
    entry: &ChainEntry,
    text: &str,
    calls: &[Call],
    request: &Arc<Request>,
) -> Result<PluginResult<Verdict>, Fault> {
    let answer = entry.plugin.validate(text, calls, request).await?;
    check_verdict(&answer.value, entry.about().phase)
        .map_err(|cause| Fault::Nonsense(cause.to_owned()))?;
    Ok(answer)
}

fn check_verdict(verdict: &Verdict, phase: Phase) -> Result<(), &'static str> {
    match verdict {
        Verdict::Rewrite(_) if phase == Phase::Check => Err("a rewrite in the `check` phase"),
        Verdict::Rewrite(calls) if calls.is_empty() => Err("a rewrite with no calls"),
        Verdict::Reject(problems) if problems.is_empty() => Err("a rejection with no reason"),
        _ => Ok(()),
    }
}
