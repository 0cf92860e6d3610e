//! Runs the validators over one reply.

use std::sync::Arc;

use crate::call::assign_ids;
use crate::{Action, Call, Chain, Fault, Phase, Problem, Report, RunsOn, Turn, Verdict};

/// A validator gave no answer, so the reply cannot be trusted.
#[derive(Debug, thiserror::Error)]
#[error("validator `{plugin}` {fault}")]
pub struct ValidatorFault {
    /// The validator's name.
    pub plugin: String,
    /// What went wrong.
    pub fault: Fault,
}

/// Repairs `calls` in place, and returns what is still wrong. Every check runs, so that the model
/// hears of all problems at once and none can be waived while another goes unseen.
pub(crate) async fn validate(
    chain: &Chain,
    prose: &str,
    calls: &mut Vec<Call>,
    turn: &Arc<Turn>,
    report: &mut Report,
) -> Result<Vec<Problem>, ValidatorFault> {
    assign_ids(calls);
    let mut problems = Vec::new();
    for link in &chain.validators {
        let about = link.about();
        let is_due = match about.runs_on {
            RunsOn::InvalidCalls => calls.iter().any(|call| !turn.tools.check(call).is_empty()),
            RunsOn::Calls => !calls.is_empty(),
            RunsOn::Replies => !turn.tools.is_empty(),
            RunsOn::HeldReplies => true,
        };
        if !is_due {
            continue;
        }
        let answer = link.plugin.validate(prose, calls, turn).await.and_then(|answer| {
            let checked = check_verdict(&answer.value, about.phase);
            checked.map(|()| answer).map_err(|cause| Fault::Nonsense(cause.to_owned()))
        });
        let answer = answer.map_err(|fault| {
            link.record_fault(fault.clone(), report);
            ValidatorFault { plugin: about.name.clone(), fault }
        })?;
        match answer.value {
            Verdict::Accept => {}
            Verdict::Rewrite(repaired) => {
                *calls = repaired;
                assign_ids(calls);
                link.record(Action::Rewrote, report);
            }
            Verdict::Reject(found) => {
                for problem in found {
                    link.record(Action::Rejected(problem.clone()), report);
                    problems.push(problem);
                }
            }
        }
        link.record_notes(answer.notes, report);
    }
    Ok(problems)
}

fn check_verdict(verdict: &Verdict, phase: Phase) -> Result<(), &'static str> {
    match verdict {
        Verdict::Rewrite(_) if phase == Phase::Check => Err("a rewrite in the `check` phase"),
        Verdict::Rewrite(calls) if calls.is_empty() => Err("a rewrite with no calls"),
        Verdict::Reject(problems) if problems.is_empty() => Err("a rejection with no reason"),
        _ => Ok(()),
    }
}
