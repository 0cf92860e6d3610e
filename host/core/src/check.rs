//! The guard loop for a caller that asks the model itself.
//!
//! The replies so far are played through the one loop, so every rule and budget applies, and nothing
//! has to be kept between calls.

use std::convert::Infallible;

use crate::guard::Turn;
use crate::sending::Sender;
use crate::{
    Attempt, BackendInfo, Delivery, Guard, GuardError, Message, Model, Outcome, Progress, Reply,
    Report, Request, ValidatorFault,
};

/// What the caller is to do about the last reply.
#[derive(Debug)]
pub enum CheckOutcome {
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
        mut request: Request,
        replies: &[Reply],
        report: &mut Report,
    ) -> Result<CheckOutcome, ValidatorFault> {
        // The caller has sent the request itself, so there is nothing to prepare.
        request.facts.prompted = false;
        let mut recording = Recording { left: replies, current: None };
        let sender = Sender::unprepared(&self.chain, request);
        match Turn::new(self, sender).run(&mut recording, None::<&mut Infallible>, report).await {
            Ok(delivery) if report.outcome != Outcome::Exhausted || !delivery.calls.is_empty() => {
                Ok(CheckOutcome::Accepted(delivery))
            }
            Ok(_) | Err(GuardError::Exhausted(_) | GuardError::Prepare(_)) => {
                Ok(CheckOutcome::Exhausted)
            }
            Err(GuardError::Validator(fault)) => Err(fault),
            Err(GuardError::Model(appended)) => {
                (report.attempts, report.outcome) = (report.attempts - 1, Outcome::Retried);
                Ok(CheckOutcome::Retry(appended))
            }
        }
    }
}

/// A model that replays the caller's replies.
struct Recording<'a> {
    left: &'a [Reply],
    current: Option<&'a Reply>,
}

impl Model for Recording<'_> {
    /// What the model would have been told, had there been another reply.
    type Error = Vec<Message>;

    fn backend(&self) -> BackendInfo {
        BackendInfo::default()
    }

    fn takes_constraint(&self, _: &Request) -> bool {
        false
    }

    async fn ask(&mut self, attempt: Attempt<'_>) -> Result<(), Self::Error> {
        self.current = Some(self.left.split_off_first().ok_or_else(|| {
            attempt.appended.iter().map(|message| message.get().clone()).collect::<Vec<_>>()
        })?);
        Ok(())
    }

    async fn read(&mut self, reply: &mut Reply) -> Result<Progress, Self::Error> {
        *reply = self.current.cloned().unwrap_or_default();
        Ok(Progress::Complete)
    }
}
