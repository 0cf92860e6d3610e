//! Keeps the conversation within its budget.

use std::ops::Range;
use std::time::Instant;

use forgeguard_core::compaction::clip;
use forgeguard_core::{Attempt, Message, Model, Report, Request, Source, meter};
use forgeguard_llm::Router;
use forgeguard_tools::{Error, ErrorKind};
use serde_json::json;

use super::driver::Driver;
use crate::binding::NoHooks;
use crate::inference::InferenceContext;
use crate::journal::Record;
use crate::{Compaction, Event};

/// Compaction goes this far below its trigger, so that the prompt cache then lasts for some steps.
const TARGET_SHARE: f64 = 0.7;
/// Above this share of the budget, even the steps that are to be kept give way.
const CEILING_SHARE: f64 = 0.9;
/// With less than this beside the task, compaction cannot cure an overflow.
const MIN_SHRINKABLE_BYTES: usize = 2048;

/// Of each result in the transcript that is summed up.
const TRANSCRIBED_BYTES: usize = 1000;
const SUMMARY_SHARE: f64 = 0.125;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pressure {
    /// The conversation may have passed its threshold.
    Growth,
    /// It has proved too long.
    Overflow,
}

/// How large the conversation is.
#[derive(Clone, Copy)]
struct Size {
    bytes: usize,
    tokens: usize,
    messages: usize,
}

impl Driver<'_> {
    fn size(&self) -> Size {
        let conversation = &self.state.conversation;
        let (bytes, tokens) = (conversation.bytes(), self.gauge.tokens(conversation));
        Size { bytes, tokens, messages: conversation.all().len() }
    }

    pub(super) fn can_shrink(&self) -> bool {
        let bytes = self.state.conversation.bytes().saturating_sub(self.state.task.len());
        self.workflow.context.compaction != Compaction::None && bytes >= MIN_SHRINKABLE_BYTES
    }

    /// Says whether the conversation has become shorter.
    pub(super) async fn make_room(&mut self, pressure: Pressure) -> Result<bool, Error> {
        let (context, before) = (&self.workflow.context, self.size());
        let (target, ceiling) = match pressure {
            Pressure::Growth if before.bytes < self.gauge.room(context.threshold) => {
                return Ok(false);
            }
            Pressure::Growth => (
                self.gauge.room(context.threshold * TARGET_SHARE),
                self.gauge.room(CEILING_SHARE.max(context.threshold)),
            ),
            Pressure::Overflow => (before.bytes / 2, before.bytes / 2),
        };
        let _timer = meter::StepTimer::start("compaction");
        let middle = self.state.conversation.middle(context.keep_first, context.keep_recent);
        match context.compaction {
            Compaction::None => {}
            Compaction::Sliding => self.remove(middle).await,
            Compaction::Summary if self.sum_up(middle.clone()).await => {}
            Compaction::Summary | Compaction::Tiered => self.thin_out(middle, target).await,
        }
        if context.compaction != Compaction::None {
            self.squeeze(ceiling).await;
        }
        self.conclude_compaction(before).await
    }

    /// Leaves the task, and a notice of the tools that have been used.
    pub(super) async fn renew_context(&mut self) -> Result<(), Error> {
        let before = self.size();
        self.remove(self.state.conversation.middle(0, 0)).await;
        self.conclude_compaction(before).await.map(drop)
    }

    async fn conclude_compaction(&mut self, before: Size) -> Result<bool, Error> {
        let (context, conversation) = (&self.workflow.context, &self.state.conversation);
        let after = self.size();
        let (tokens_before, tokens_after) = (before.tokens, after.tokens);
        let is_shorter = after.bytes < before.bytes;
        if is_shorter {
            metrics::histogram!("forge_context_compaction_ratio")
                .record(tokens_after as f64 / tokens_before.max(1) as f64);
            (self.observer)(&Event::Compacted { tokens_before, tokens_after });
            self.hooks.compacted(
                [tokens_before, tokens_after],
                [before.messages, after.messages],
                self.gauge.budget,
            );
            self.store(&Record::Compacted { conversation: conversation.clone() }).await?;
            self.state.report_cuts(&mut self.environment.plugin_state.remembered());
        }
        match context.budget_tokens.filter(|&budget| tokens_after > budget) {
            Some(budget) => Err(self.context_full(format_args!(
                "the conversation needs about {tokens_after} tokens, and its budget is {budget}"
            ))),
            None => Ok(is_shorter),
        }
    }

    pub(super) fn context_full(&self, message: impl std::fmt::Display) -> Error {
        let tokens = self.gauge.tokens(&self.state.conversation);
        Error::new(ErrorKind::ContextFull, message)
            .with_details(json!({"tokens": tokens, "budget": self.gauge.budget}))
    }

    async fn thin_out(&mut self, middle: Range<usize>, target: usize) {
        if let Some(oldest) = self.state.conversation.thin_out(middle, target) {
            self.remove(oldest).await;
        }
    }

    /// The last resort, for when what was to be kept is itself too long. The latest step goes last.
    async fn squeeze(&mut self, ceiling: usize) {
        if self.state.conversation.bytes() > ceiling {
            self.thin_out(self.state.conversation.middle(0, 1), ceiling).await;
        }
        let conversation = &mut self.state.conversation;
        conversation.clip_to(ceiling);
        // Only the arguments of the latest step can be left to take the room.
        let steps = conversation.middle(0, 0);
        if conversation.bytes_in(steps.clone())
            > ceiling.max(self.gauge.room(CEILING_SHARE)).max(MIN_SHRINKABLE_BYTES)
        {
            self.remove(steps).await;
        }
    }

    async fn remove(&mut self, part: Range<usize>) {
        if let Some(count) = self.state.conversation.steps_in(part.clone()) {
            let text = self.notice(json!({"code": "steps-removed", "count": count, "tools": self.state.conversation.logged_tools().join(", ")})).await;
            self.state.conversation.replace(part, count, text);
        }
    }

    /// False if the summary model has failed.
    async fn sum_up(&mut self, part: Range<usize>) -> bool {
        let Some(count) = self.state.conversation.steps_in(part.clone()) else { return true };
        let transcript = self.state.conversation.transcript(part.clone(), TRANSCRIBED_BYTES);
        let question = self.notice(json!({"code": "summary-request", "task": self.state.task, "transcript": transcript})).await;
        let max_tokens = (self.gauge.budget.unwrap_or_default() as f64 * SUMMARY_SHARE) as usize;
        let Some(mut summary) = self.ask_for_summary(question, max_tokens).await else {
            tracing::warn!("the summary model gave no summary, so old steps are shortened instead");
            return false;
        };
        clip(&mut summary, self.gauge.bytes(max_tokens));
        let text = self.notice(json!({"code": "summary", "summary": summary})).await;
        self.state.conversation.replace(part, count, text);
        true
    }

    async fn ask_for_summary(&self, question: String, max_tokens: usize) -> Option<String> {
        let conversation = [Message::new(Source::Guard, question)].into_iter().collect();
        let mut request = Request { conversation, ..Request::default() };
        request.set_parameter("max_tokens", max_tokens);
        let mut router = Router::without_client(&self.backends.summary, &request).await.ok()?;
        let (guard, mut report) = (&self.runner.toolbox.guard, Report::default());
        let request = guard.prepare(&request, &router.backend(), &mut report).await.ok()?;
        let start = Instant::now();
        let unheard = InferenceContext { hooks: &NoHooks, ..self.inference_context() };
        let reply = unheard.try_once(&mut router, Attempt::first(&request)).await.ok()?;
        let mut report = Report { attempts: 1, ..Report::default() };
        router.finish(&mut report);
        if let Some(audit) = &self.runner.toolbox.audit {
            audit.reply(
                &self.ids,
                &report,
                start.elapsed(),
                router.usage(),
                None,
                || json!({"summary": reply.content}),
            );
        }
        Some(reply.content.trim().to_owned()).filter(|summary| !summary.is_empty())
    }

    /// Words for this one request, if the conversation has passed another share of its budget.
    pub(super) async fn context_warning(&mut self) -> Option<String> {
        let (tokens, budget) = (self.gauge.tokens(&self.state.conversation), self.gauge.budget?);
        let share = tokens as f64 / budget as f64;
        let passed = self
            .workflow
            .context
            .warn_at
            .iter()
            .copied()
            .filter(|&at| share >= at)
            .fold(0.0, f64::max);
        if passed <= std::mem::replace(&mut self.gauge.warned_at, passed) {
            return None;
        }
        (self.observer)(&Event::ContextWarning { tokens, budget });
        let text = self.notice(json!({"code": "context-warning", "percent": (share * 100.0) as u32, "tokens": tokens, "budget": budget})).await;
        self.hooks.warning(text, tokens, budget).await
    }
}
