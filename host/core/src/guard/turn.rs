//! The attempts at one request: ask, read, judge, and ask again until a reply passes.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Instant;

use super::Guard;
use crate::decide::{Assessment, BudgetUsed, Decision, decide};
use crate::delivery::Streamed;
use crate::fallbacks::Fallbacks;
use crate::gate::Gate;
use crate::judge::JudgedReply;
use crate::nudge::Refusal;
use crate::prepare::Prepared;
use crate::sending::Sender;
use crate::streaming::{finish_prose, stream};
use crate::{
    Action, Attempt, Delivery, GuardError, LazyMessage, Listener, Model, Outcome, Problem, Reply,
    Report, Request, TextReplies, Watch, meter,
};

/// So many replies that a plugin answers itself, as it does a search for tools, spend no retry.
const FREE_ANSWERS: u32 = 3;

/// What one model has been asked and has replied. A stronger model that takes over gets a turn of its own.
pub(crate) struct Turn<'a> {
    guard: &'a Guard,
    sender: Sender<'a>,
    fallbacks: Fallbacks,
    streamed: Streamed,
    /// The refused replies and their nudges.
    appended: Vec<LazyMessage>,
    /// The schema for the next reply, and whether the latest was decoded under one.
    constraint: Option<String>,
    is_constrained: bool,
    replies: u32,
    /// Of those, the ones that a plugin has answered, that had faulty arguments, and that skipped a required step.
    answers: u32,
    tool_errors: u32,
    early_calls: u32,
    was_stopped: bool,
    stops_thinking: bool,
}

/// A reply that cannot be delivered as it is.
struct Refused {
    judged: JudgedReply,
    assessment: Assessment,
    used: BudgetUsed,
    is_answered: bool,
}

type Failure<M> = GuardError<<M as Model>::Error>;

impl<'a> Turn<'a> {
    pub(crate) fn new(guard: &'a Guard, sender: Sender<'a>) -> Self {
        Self {
            guard,
            sender,
            fallbacks: Fallbacks::new(guard.rules.on_exhausted, guard.holds_replies()),
            streamed: Streamed::default(),
            appended: Vec::new(),
            constraint: None,
            is_constrained: false,
            replies: 0,
            answers: 0,
            tool_errors: 0,
            early_calls: 0,
            was_stopped: false,
            stops_thinking: false,
        }
    }

    /// The guard loop.
    pub(crate) async fn run<M: Model, L: Listener>(
        mut self,
        model: &mut M,
        mut listener: Option<&mut L>,
        report: &mut Report,
    ) -> Result<Delivery, Failure<M>> {
        let mut may_escalate = true;
        loop {
            let refused = match self.attempt(model, &mut listener, report).await? {
                ControlFlow::Break(delivery) => return Ok(delivery),
                ControlFlow::Continue(refused) => refused,
            };
            may_escalate &= self.streamed.prose.is_empty();
            if self.decide(&refused, may_escalate) == Decision::Escalate {
                may_escalate = false;
                // Few requests get here, and this future would make all of theirs larger.
                let escalation = Box::pin(self.escalate::<M, L>(&refused.judged, model, report));
                if let Some(delivery) = escalation.await {
                    return Ok(delivery);
                }
            }
            if let Some(delivery) = self.nudge(refused, listener.take(), report).await? {
                return Ok(delivery);
            }
        }
    }

    /// What a stronger model makes of the client's request, unless there is none or it fails too.
    async fn escalate<M: Model, L: Listener>(
        &self,
        judged: &JudgedReply,
        model: &mut M,
        report: &mut Report,
    ) -> Option<Delivery> {
        let client = self.sender.client?;
        if !model.escalate().await {
            return None;
        }
        let (outcome, mut replies) = (report.outcome, report.attempts);
        let cause = judged.main_problem().to_owned();
        meter::escalation(&cause);
        report.record("guard", Action::Escalated { cause });
        let mut ended = None;
        if let Ok(sender) = self.guard.sender(client, &model.backend(), report).await {
            let mut turn = Turn::new(self.guard, sender);
            ended = turn.run_held::<M, L>(model, report).await.ok();
            replies += turn.replies;
        }
        report.attempts = replies;
        match (ended, report.outcome) {
            (None, _) | (_, Outcome::Exhausted) => {
                model.step_back();
                report.record("guard", Action::SteppedBack);
                report.outcome = outcome;
                None
            }
            (ended, Outcome::Unchecked) => ended,
            (ended, _) => {
                report.outcome = Outcome::Escalated;
                ended
            }
        }
    }

    /// The loop with nothing streamed, so that another model can still answer.
    async fn run_held<M: Model, L: Listener>(
        &mut self,
        model: &mut M,
        report: &mut Report,
    ) -> Result<Delivery, Failure<M>> {
        loop {
            let ended = match self.attempt(model, &mut None::<&mut L>, report).await? {
                ControlFlow::Break(delivery) => Some(delivery),
                ControlFlow::Continue(refused) => {
                    self.nudge(refused, None::<&mut L>, report).await?
                }
            };
            if let Some(delivery) = ended {
                return Ok(delivery);
            }
        }
    }

    /// Gets one reply and judges it. `listener` is taken away unless it has heard that reply.
    async fn attempt<M: Model>(
        &mut self,
        model: &mut M,
        listener: &mut Option<&mut impl Listener>,
        report: &mut Report,
    ) -> Result<ControlFlow<Delivery, Refused>, Failure<M>> {
        report.attempts += 1;
        let attempts = self.replies + 1 - self.answers;
        let (reply, stopped_for) = loop {
            match self.infer(attempts, model, listener, report).await {
                Err(GuardError::Model(error)) => {
                    if !self.fail_over(model, report).await? {
                        let (failure, is_retry) = (M::retry_failure(&error), self.replies > 0);
                        let fallback =
                            self.fallbacks.after_failure(failure, is_retry, error, report);
                        return fallback.map(ControlFlow::Break);
                    }
                }
                inferred => break inferred?,
            }
        };
        if !stopped_for.is_empty() {
            (self.was_stopped, *listener) = (true, None);
            self.stops_thinking = stopped_for.iter().any(|problem| problem.is("stop-thinking"));
            self.streamed.start_next_reply();
        }
        let Prepared { checked: request, sent } = &mut self.sender.prepared;
        Arc::make_mut(request).facts.finish_reason.clone_from(&reply.finish_reason);

        let mut judged = self.guard.judge(reply, stopped_for, request, report).await?;
        report.outcome = judged.outcome(attempts);
        if let Some(first_prose) = self.fallbacks.catch_repeat(&mut judged, request, report) {
            return Ok(ControlFlow::Break(first_prose.or_notice(&self.streamed)));
        }
        // Prose in spite of a constraint means that the backend ignores it.
        let assessment = judged
            .assess(|| model.takes_constraint(sent) && !(self.is_constrained && judged.is_prose));
        self.tool_errors += u32::from(judged.problems.iter().any(Problem::is_tool_error));
        self.early_calls += u32::from(judged.problems.iter().any(Problem::is_early_call));
        let is_answered =
            self.answers < FREE_ANSWERS && judged.problems.iter().any(Problem::is_answer);
        self.answers += u32::from(is_answered);
        let Self { tool_errors, early_calls, .. } = *self;
        let used = BudgetUsed { attempts, tool_errors, early_calls, doubt: self.fallbacks.doubt() };
        let refused = Refused { judged, assessment, used, is_answered };
        Ok(match self.decide(&refused, false) {
            Decision::Deliver => ControlFlow::Break(
                refused.judged.deliver(&self.streamed, &self.sender.prepared.checked),
            ),
            _ => ControlFlow::Continue(refused),
        })
    }

    /// One reply, with the problems for which its generation was stopped.
    async fn infer<M: Model>(
        &mut self,
        attempts: u32,
        model: &mut M,
        listener: &mut Option<&mut impl Listener>,
        report: &mut Report,
    ) -> Result<(Reply, Vec<Problem>), Failure<M>> {
        let (guard, watched) = (self.guard, Request::clone(&self.sender.prepared.checked));
        // A model that is stopped once and does the same again may mean it.
        let may_stop = !self.was_stopped && attempts <= guard.rules.max_retries;
        let watch = may_stop.then(|| Watch::new(&guard.chain, &watched, attempts));
        let attempt = Attempt {
            appended: &self.appended,
            constraint: self.constraint.as_deref(),
            stops_thinking: self.stops_thinking,
            watch: watch.as_ref(),
            ..Attempt::first(&watched)
        };
        self.sender.send(model, attempt, report).await?;

        let Prepared { checked: request, sent } = &mut self.sender.prepared;
        self.is_constrained = self.constraint.is_some() && model.takes_constraint(sent);
        // A preparer may have added a tool for answering.
        let text_replies =
            if self.is_constrained { TextReplies::Retry } else { guard.text_replies(request) };
        let facts = &mut Arc::make_mut(request).facts;
        (facts.attempt, facts.finish_reason, facts.text_replies) = (attempts, None, text_replies);
        facts.prompted = sent.facts.prompted || self.is_constrained;

        // Prose is held while it may yet be refused, which is also so on every retry.
        if request.requires_call() || request.reply_format.is_some() || guard.holds_replies() {
            *listener = None;
        }
        let reply = match listener {
            Some(listener) => {
                let gate = guard.parses(request).then(|| Gate::new(&guard.chain, request));
                let streamed = &mut self.streamed;
                stream(gate, watch.as_ref(), model, *listener, streamed, request, report).await
            }
            None => model.read_to_end(watch.as_ref()).await,
        };
        let mut reply = reply.map_err(GuardError::Model)?;
        self.replies += 1;
        report.first_reply_at.get_or_insert_with(Instant::now);
        report.replies.iter_mut().for_each(|replies| replies.push(reply.clone()));
        let stopped_for = match watch {
            Some(watch) => watch.finish(&mut reply, report).await?,
            None => Vec::new(),
        };
        Ok((reply, stopped_for))
    }

    /// Says whether another backend takes the attempt that has just failed. None can go on from streamed prose.
    async fn fail_over<M: Model>(
        &mut self,
        model: &mut M,
        report: &mut Report,
    ) -> Result<bool, Failure<M>> {
        if !self.streamed.prose.is_empty() || !model.fail_over().await {
            return Ok(false);
        }
        report.record("guard", Action::FailedOver);
        self.streamed.start_next_reply();
        self.constraint = None;
        Box::pin(self.sender.start_over(&model.backend(), report)).await?;
        Ok(true)
    }

    fn decide(&self, refused: &Refused, may_escalate: bool) -> Decision {
        if refused.is_answered {
            return Decision::Retry { constrain: false };
        }
        decide(refused.assessment, refused.used, may_escalate, &self.guard.rules)
    }

    /// Gets the next attempt ready, or ends the turn if there is to be none.
    async fn nudge<E>(
        &mut self,
        refused: Refused,
        listener: Option<&mut impl Listener>,
        report: &mut Report,
    ) -> Result<Option<Delivery>, GuardError<E>> {
        let decision = self.decide(&refused, false);
        let Refused { judged, assessment, used, is_answered } = refused;
        let (guard, request) = (self.guard, &self.sender.prepared.checked);
        if let Some(listener) = listener {
            finish_prose(&judged, listener, &mut self.streamed).await;
        }
        if !used.has_used_up_doubt(assessment) || self.fallbacks.is_improved_by(&judged) {
            self.fallbacks.keep(&judged, &self.streamed, request);
        }
        let Decision::Retry { constrain } = decision else {
            return self.fallbacks.give_up(report).map(Some);
        };
        if !is_answered {
            meter::retry(&judged.problems, request);
        }
        let JudgedReply { reply, reading, problems, .. } = &judged;
        let refusal = Refusal { reply, calls: &reading.calls, problems };
        let messages = refusal.messages(&guard.chain, request, report).await;
        self.appended.extend(messages.into_iter().map(LazyMessage::from));
        self.streamed.start_next_reply();
        self.constraint =
            if constrain { guard.constraint(problems, request, report).await } else { None };
        Ok(None)
    }
}
