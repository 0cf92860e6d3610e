//! Shows some validators a reply while the model is still writing it, so that they can stop the generation.

use std::sync::{Arc, OnceLock};

use serde_json::Value;

use crate::validate::{ValidatorFault, validate};
use crate::{Action, Chain, Fault, Problem, Reply, Report, Request, Verdict};

/// A channel is looked at again once it has grown by this much and by an eighth, which keeps the total work linear.
const MIN_GROWTH_BYTES: usize = 1024;
const REASONING: &str = "reasoning";

/// The validators of partial replies, for one attempt.
pub struct Watch<'a> {
    chain: &'a Chain,
    request: &'a Request,
    attempt: u32,
    finding: OnceLock<Finding>,
}

/// The first refusal or fault of a validator.
struct Finding {
    validator: usize,
    channel: &'static str,
    problems: Result<Vec<Problem>, Fault>,
}

/// How long each channel of a reply was when the validators last saw it.
#[derive(Default)]
pub(crate) struct Seen([usize; 2]);

impl<'a> Watch<'a> {
    pub(crate) fn new(chain: &'a Chain, request: &'a Request, attempt: u32) -> Self {
        Self { chain, request, attempt, finding: OnceLock::new() }
    }

    /// Whether the generation is to be stopped.
    pub(crate) async fn stops(&self, reply: &Reply, seen: &mut Seen) -> bool {
        let texts = [(REASONING, &reply.reasoning), ("content", &reply.content)].into_iter();
        for ((channel, text), seen) in texts.zip(&mut seen.0) {
            if text.len() >= *seen + MIN_GROWTH_BYTES.max(*seen / 8) {
                *seen = text.len();
                if let Some(finding) = self.look(channel, reply, text).await {
                    self.finding.get_or_init(|| finding);
                    return true;
                }
            }
        }
        false
    }

    async fn look(&self, channel: &'static str, reply: &Reply, text: &str) -> Option<Finding> {
        let mut request = self.request.clone();
        (request.facts.attempt, request.facts.channel) = (self.attempt, Some(channel));
        request.facts.finish_reason.clone_from(&reply.finish_reason);
        let request = Arc::new(request);
        for (validator, entry) in self.chain.watchers.iter().enumerate() {
            let problems = match validate(entry, text, &[], &request).await {
                Ok(answer) => match answer.value {
                    Verdict::Reject(problems) => Ok(problems),
                    _ => continue,
                },
                Err(fault) => Err(fault),
            };
            return Some(Finding { validator, channel, problems });
        }
        None
    }

    /// Why `reply` was stopped, if it was. It is then cut down to what the model should see of it again.
    pub(crate) async fn finish(
        self,
        reply: &mut Reply,
        report: &mut Report,
    ) -> Result<Vec<Problem>, ValidatorFault> {
        // A reply that came whole could not be stopped, but may have run to the output limit for the same reason.
        if self.finding.get().is_none() && reply.finish_reason.as_deref() == Some("length") {
            self.stops(reply, &mut Seen::default()).await;
        }
        let Some(Finding { validator, channel, problems }) = self.finding.into_inner() else {
            return Ok(Vec::new());
        };
        let entry = &self.chain.watchers[validator];
        let mut problems =
            problems.map_err(|fault| ValidatorFault::record(entry, fault, report))?;
        let text = if channel == REASONING { &mut reply.reasoning } else { &mut reply.content };
        for problem in &mut problems {
            // Half a reply cannot be delivered, so this is never a mere doubt.
            problem.meta.remove("advisory");
            let keep = problem.meta.get("keep").and_then(Value::as_u64);
            let keep = keep.and_then(|bytes| bytes.try_into().ok()).unwrap_or(usize::MAX);
            text.truncate(text.floor_char_boundary(keep));
            entry.record(Action::Rejected(problem.clone()), report);
        }
        // Its calls may be unfinished, and a signature would no longer match its reasoning.
        (reply.calls, reply.provider_data) = Default::default();
        reply.finish_reason = Some("length".to_owned());
        Ok(problems)
    }
}
