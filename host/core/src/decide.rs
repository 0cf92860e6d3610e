//! Decides whether the model is asked again, as a pure function of a reply's verdict and the budgets.
//!
//! A request that fails on its way is another matter, and is sent again by the backend's client or by the runner.

use crate::Rules;

/// A nudge comes first: a model that is forced into a schema fills it with whatever fits.
const FIRST_CONSTRAINED_ATTEMPT: u32 = 3;

/// The worst that the parsers and validators have found in a reply.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Severity {
    /// Nothing.
    Clean,
    /// Only advisory problems, so the reply may still be delivered.
    Doubted,
    /// A problem that keeps the reply from the client.
    Blocking,
}

/// All that a decision needs to know of a reply.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Assessment {
    pub(crate) severity: Severity,
    /// Whether it neither makes nor attempts a call.
    pub(crate) is_prose: bool,
    /// Whether the backend can force a well-formed call, and that is a safe cure for every fault.
    pub(crate) can_be_constrained: bool,
}

/// The kind of an earlier reply that had only advisory problems.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum DoubtedReply {
    Prose,
    Calls,
}

/// What the request has used, the latest reply included.
#[derive(Debug, Clone, Copy)]
pub(crate) struct BudgetUsed {
    pub(crate) attempts: u32,
    /// The replies that had faulty arguments.
    pub(crate) tool_errors: u32,
    /// The replies that called a tool before a required step.
    pub(crate) early_calls: u32,
    /// Set once a retry has gone to a doubt.
    pub(crate) doubt: Option<DoubtedReply>,
}

/// What the guard loop does next.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Decision {
    /// Give the client this reply.
    Deliver,
    /// Ask again with a nudge, and under a schema if `constrain` is set.
    Retry { constrain: bool },
    /// Hand the turn to a stronger model.
    Escalate,
    /// Ask no more. The client gets a reply that was only doubted, or else learns that no call was made.
    GiveUp,
}

impl BudgetUsed {
    fn exceeds(self, rules: &Rules) -> bool {
        let has_no_retry = match rules.max_early_calls {
            Some(max) => {
                self.early_calls > max
                    || self.attempts.saturating_sub(self.early_calls) > rules.max_retries
            }
            None => self.attempts > rules.max_retries,
        };
        has_no_retry || self.tool_errors > rules.max_tool_errors
    }

    /// A doubt is worth one retry. But if that gets a model which only announced a call to try it, the call has the
    /// usual retries.
    pub(crate) fn has_used_up_doubt(self, reply: Assessment) -> bool {
        self.doubt.is_some_and(|doubted| doubted == DoubtedReply::Calls || reply.is_prose)
    }
}

/// A fault gets one retry before a stronger model is asked, since a nudge mends most. A doubt gets none, since a model
/// tends to insist on its own guess.
pub(crate) fn decide(
    reply: Assessment,
    used: BudgetUsed,
    may_escalate: bool,
    rules: &Rules,
) -> Decision {
    let is_over_budget = used.exceeds(rules);
    let needs_help = reply.severity == Severity::Doubted || used.attempts > 1 || is_over_budget;
    match reply.severity {
        Severity::Clean => Decision::Deliver,
        _ if may_escalate && needs_help => Decision::Escalate,
        _ if is_over_budget || used.has_used_up_doubt(reply) => Decision::GiveUp,
        Severity::Doubted => Decision::Retry { constrain: false },
        Severity::Blocking => Decision::Retry {
            constrain: reply.can_be_constrained && used.attempts + 1 >= FIRST_CONSTRAINED_ATTEMPT,
        },
    }
}

#[cfg(test)]
mod tests {
    use super::Decision::{Deliver, Escalate, GiveUp, Retry};
    use super::DoubtedReply::{Calls, Prose};
    use super::Severity::{Blocking, Clean, Doubted};
    use super::*;

    #[test]
    fn each_budget_ends_the_retries_and_a_schema_comes_last() {
        for (severity, is_prose, attempts, tool_errors, doubt, expected) in [
            (Clean, false, 9, 9, Some(Calls), Deliver),
            (Blocking, false, 1, 1, None, Retry { constrain: false }),
            (Blocking, false, 3, 2, None, Retry { constrain: true }),
            (Blocking, false, 3, 3, None, GiveUp),
            (Blocking, false, 4, 0, None, GiveUp),
            (Doubted, false, 3, 0, None, Retry { constrain: false }),
            (Doubted, false, 2, 0, Some(Calls), GiveUp),
            (Blocking, false, 2, 0, Some(Calls), GiveUp),
            (Doubted, true, 2, 0, Some(Prose), GiveUp),
            (Blocking, false, 2, 0, Some(Prose), Retry { constrain: true }),
        ] {
            let reply = Assessment { severity, is_prose, can_be_constrained: true };
            let used = BudgetUsed { attempts, tool_errors, early_calls: 0, doubt };
            assert_eq!(
                decide(reply, used, false, &Rules::default()),
                expected,
                "{reply:?} {used:?}"
            );
        }
    }

    #[test]
    fn a_stronger_model_takes_a_doubt_at_once_and_a_fault_after_one_retry() {
        for (severity, attempts, max_retries, expected) in [
            (Clean, 2, 3, Deliver),
            (Doubted, 1, 3, Escalate),
            (Blocking, 1, 3, Retry { constrain: false }),
            (Blocking, 2, 3, Escalate),
            (Blocking, 1, 0, Escalate),
        ] {
            let reply = Assessment { severity, is_prose: false, can_be_constrained: false };
            let used = BudgetUsed { attempts, tool_errors: 0, early_calls: 0, doubt: None };
            let rules = Rules { max_retries, ..Rules::default() };
            assert_eq!(decide(reply, used, true, &rules), expected, "{reply:?} {used:?}");
        }
    }
}
