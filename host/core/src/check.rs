//! The guard loop for a caller that asks the model itself.
//!
//! The replies so far are played through the one loop, so every rule and budget applies, and nothing
//! has to be kept between calls.

use std::convert::Infallible;

use crate::{
    Ask, Delivery, Guard, GuardError, Message, Model, Outcome, Progress, Reply, Report, Turn,
    ValidatorFault,
};

/// What the caller is to do about the last reply.
#[derive(Debug)]
pub enum Checked {
    /// Use it.
    Accepted(Delivery),
    /// Ask again, with these after the conversation.
    Retry(Vec<Message>),
    /// Give up. The report has the problems.
    Exhausted,
}

impl Guard {
    /// Judges the last of `replies`, which are all the attempts at one turn.
    pub async fn check(
        &self,
        mut turn: Turn,
        replies: &[Reply],
        report: &mut Report,
    ) -> Result<Checked, ValidatorFault> {
        // The caller has written the request, with whatever prompt it likes.
        turn.facts.prompted = false;
        let mut recording = Recording { left: replies, current: None };
        match self.run(turn, &mut recording, None::<&mut Infallible>, report).await {
            Ok(delivery) if report.outcome != Outcome::Exhausted || !delivery.calls.is_empty() => {
                Ok(Checked::Accepted(delivery))
            }
            Ok(_) | Err(GuardError::Exhausted(_) | GuardError::Unworded(_)) => {
                Ok(Checked::Exhausted)
            }
            Err(GuardError::Validator(fault)) => Err(fault),
            Err(GuardError::Model(appended)) => {
                (report.attempts, report.outcome) = (report.attempts - 1, Outcome::Retried);
                Ok(Checked::Retry(appended))
            }
        }
    }
}

struct Recording<'a> {
    left: &'a [Reply],
    current: Option<&'a Reply>,
}

impl Model for Recording<'_> {
    /// What the model would have been told, had there been another reply.
    type Error = Vec<Message>;

    fn tool_messages(&self) -> Vec<Message> {
        Vec::new()
    }

    fn takes_constraint(&self) -> bool {
        false
    }

    async fn ask(&mut self, ask: Ask<'_>) -> Result<(), Self::Error> {
        self.current = Some(self.left.split_off_first().ok_or_else(|| ask.appended.to_vec())?);
        Ok(())
    }

    async fn read(&mut self, reply: &mut Reply) -> Result<Progress, Self::Error> {
        *reply = self.current.cloned().unwrap_or_default();
        Ok(Progress::Complete)
    }
}
