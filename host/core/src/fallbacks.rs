//! What the client gets when no reply is free of problems.

use crate::decide::DoubtedReply;
use crate::delivery::Streamed;
use crate::judge::JudgedReply;
use crate::{
    Action, Delivery, GuardError, OnExhausted, Outcome, Problem, Report, Request, RetryFailure,
    Text,
};

/// What the refused replies of a turn leave to fall back on.
pub(crate) struct Fallbacks {
    on_exhausted: OnExhausted,
    /// Whether a validator may have refused a reply for its very words.
    withholds_words: bool,
    /// What the model said before it was told to call something.
    prose: Option<Delivery>,
    /// A reply that had only advisory problems.
    doubted: Option<Delivery>,
    /// How many it had.
    doubts: usize,
    /// What the client gets if there is no such reply: a delivery, or the problems of an error.
    exhausted: Result<Delivery, Vec<Problem>>,
    has_queried_repeat: bool,
}

impl Fallbacks {
    pub(crate) fn new(on_exhausted: OnExhausted, withholds_words: bool) -> Self {
        Self {
            on_exhausted,
            withholds_words,
            prose: None,
            doubted: None,
            doubts: 0,
            exhausted: Err(Vec::new()),
            has_queried_repeat: false,
        }
    }

    pub(crate) fn doubt(&self) -> Option<DoubtedReply> {
        let has_calls = !self.doubted.as_ref()?.calls.is_empty();
        Some(if has_calls { DoubtedReply::Calls } else { DoubtedReply::Prose })
    }

    /// Whether `judged` makes calls that raise fewer doubts than the reply that was kept.
    pub(crate) fn is_improved_by(&self, judged: &JudgedReply) -> bool {
        !judged.is_prose && judged.is_deliverable() && judged.problems.len() < self.doubts
    }

    /// Keeps what the client could still be given of a refused reply.
    pub(crate) fn keep(&mut self, judged: &JudgedReply, streamed: &Streamed, request: &Request) {
        let mut words = judged.words(streamed);
        if self.withholds_words {
            words.text = Text::default();
        }
        if judged.is_prose && !self.prose.as_ref().is_some_and(Delivery::has_words) {
            self.prose = Some(words.clone());
        }
        if judged.is_deliverable() {
            self.doubted = Some(judged.deliver(streamed, request));
            self.doubts = judged.problems.len();
            return;
        }
        self.exhausted = match self.on_exhausted {
            OnExhausted::Error => Err(judged.problems.clone()),
            OnExhausted::Pass
                if !judged.reading.calls.is_empty() && judged.all_faults("waivable") =>
            {
                Ok(judged.deliver(streamed, request).or_notice(streamed))
            }
            OnExhausted::Pass if judged.all_faults("json-reply") => Ok(words.or_notice(streamed)),
            _ if judged.all_faults("json-reply") => Ok(words.with_format_notice(streamed)),
            _ => {
                let mut words = self.prose.clone().filter(Delivery::has_words).unwrap_or(words);
                // The client has one reply's words already, and those of another would repeat them.
                if !streamed.prose.is_empty() {
                    words.text.prose.clear();
                }
                Ok(words.with_notice(streamed))
            }
        };
    }

    /// Ends the request with no further reply.
    pub(crate) fn give_up<E>(&self, report: &mut Report) -> Result<Delivery, GuardError<E>> {
        if let Some(doubted) = self.doubted.clone() {
            report.record("guard", Action::DeliveredDespiteDoubt);
            return Ok(doubted);
        }
        report.outcome = Outcome::Exhausted;
        self.exhausted.clone().map_err(GuardError::Exhausted)
    }

    /// Ends the request after an attempt that got no reply. If the client's own request was answered, our retry must not
    /// turn that into an error.
    pub(crate) fn after_failure<E>(
        &self,
        failure: RetryFailure,
        is_retry: bool,
        error: E,
        report: &mut Report,
    ) -> Result<Delivery, GuardError<E>> {
        let has_fallback = match failure {
            RetryFailure::Final => false,
            RetryFailure::Unavailable => self.doubted.is_some(),
            RetryFailure::ContextFull => is_retry,
        };
        if !has_fallback {
            return Err(GuardError::Model(error));
        }
        report.attempts -= 1;
        self.give_up(report)
    }

    /// A model that is pressed to call something may repeat its last step. If it does no more than that,
    /// this returns what it first said. A batch is never taken apart, so the model is asked about it, once.
    pub(crate) fn catch_repeat(
        &mut self,
        judged: &mut JudgedReply,
        request: &Request,
        report: &mut Report,
    ) -> Option<Delivery> {
        self.prose.as_ref().filter(|_| !self.has_queried_repeat)?;
        let repeat = judged.repeat_of_last_step(request)?;
        let problem = repeat.to_problem();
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
}
