//! How a turn ends when no reply is free of problems.

use crate::judge::Judged;
use crate::{Action, Delivery, GuardError, Outcome, Problem, Report, Turn};

/// What the refused replies of a turn leave to fall back on.
#[derive(Default)]
pub(crate) struct Fallbacks {
    /// What the model said before it was pressed to call something.
    pub(crate) prose: Option<Delivery>,
    /// The last reply, if it had only advisory problems.
    pub(crate) doubted: Option<Delivery>,
    /// What the client gets if the last reply was the last that can be had.
    pub(crate) exhausted: Option<Result<Delivery, Vec<Problem>>>,
    has_queried_repeat: bool,
}

impl Fallbacks {
    /// A model that is pressed to call something may repeat its last step. If it does no more than that,
    /// this returns what it first said. A batch is never taken apart, so the model is asked about it, once.
    pub(crate) fn undo_pressure(
        &mut self,
        judged: &mut Judged,
        turn: &Turn,
        report: &mut Report,
    ) -> Option<Delivery> {
        self.prose.as_ref().filter(|_| !self.has_queried_repeat)?;
        let repeat = judged.repeat_of_last_step(turn)?;
        let problem = repeat.query();
        if repeat.is_pointless {
            report.record("guard", Action::DroppedRepeat);
            return self.doubted.take().or(self.prose.take());
        }
        if judged.is_deliverable() {
            self.has_queried_repeat = true;
            report.record("guard", Action::Rejected(problem.clone()));
            judged.problems.push(problem);
        }
        None
    }

    /// Ends the turn with no further reply.
    pub(crate) fn settle<E>(
        &mut self,
        report: &mut Report,
    ) -> Option<Result<Delivery, GuardError<E>>> {
        if let Some(doubted) = self.doubted.take() {
            report.record("guard", Action::Overruled);
            return Some(Ok(doubted));
        }
        let exhausted = self.exhausted.take()?;
        report.outcome = Outcome::Exhausted;
        Some(exhausted.map_err(GuardError::Exhausted))
    }
}
