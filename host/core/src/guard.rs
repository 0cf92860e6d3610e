//! The guard loop: ask, read, judge, and ask again until a reply passes.

use std::sync::Arc;
use std::time::Instant;

use serde_json::{Value, json};

use crate::delivery::Streamed;
use crate::fallbacks::Fallbacks;
use crate::gate::Gate;
use crate::judge::Judged;
use crate::nudge::{Refusal, render};
use crate::reading::Reading;
use crate::validate::{Validation, ValidatorFault};
use crate::{
    Action, Ask, Call, Chain, Delivery, Listener, Model, OnExhausted, Problem, Progress, Prompt,
    Reply, Report, RetryFailure, Rules, Text, TextReplies, ToolChoice, Turn, Unworded, meter,
};

/// A nudge comes first: a model that is forced into a schema fills it with whatever fits.
const FIRST_CONSTRAINED_ATTEMPT: u32 = 3;

/// Why there is nothing to deliver.
#[derive(Debug, thiserror::Error)]
pub enum GuardError<E> {
    /// The model could not be asked.
    #[error(transparent)]
    Model(E),
    /// The reply could not be judged.
    #[error(transparent)]
    Validator(#[from] ValidatorFault),
    /// The request could not be put into words.
    #[error(transparent)]
    Unworded(#[from] Unworded),
    /// The retries are spent, and the last reply had these problems.
    #[error("the model gave no valid reply")]
    Exhausted(Vec<Problem>),
}

/// Makes a model's calls reliable. It keeps nothing between requests.
pub struct Guard {
    chain: Chain,
    rules: Rules,
}

impl Guard {
    /// A guard with these plugins.
    pub fn new(chain: Chain, rules: Rules) -> Self {
        Self { chain: if rules.rescue { chain } else { chain.for_prompted_calls() }, rules }
    }

    /// Whether some validator must see every reply, with or without tools, before the client does.
    pub fn holds_replies(&self) -> bool {
        self.chain.holds_replies()
    }

    /// Serves one request, and writes down in `report` what it took.
    pub async fn run<M: Model>(
        &self,
        mut turn: Turn,
        model: &mut M,
        listener: Option<&mut impl Listener>,
        report: &mut Report,
    ) -> Result<Delivery, GuardError<M::Error>> {
        let _timer = meter::Step::start("reply");
        turn.facts.text_replies = self.text_replies(&turn);
        // Prose is held while it may yet be refused, which is also so on every retry.
        let mut listener = listener.filter(|_| !turn.requires_call() && !self.holds_replies());
        let asked = turn.facts.clone();
        let mut turn = Arc::new(turn);
        let prompt = match asked.prompted {
            true => Some(Prompt::write(&model.tool_messages(), &self.chain, &turn, report).await?),
            false => None,
        };
        let mut streamed = Streamed::default();
        let (mut appended, mut constraint) = (Vec::new(), None);
        let mut fallbacks = Fallbacks::default();
        let mut tool_errors = 0;
        loop {
            report.attempts += 1;
            let ask = Ask {
                prompt: prompt.as_ref(),
                appended: &appended,
                constraint: constraint.as_deref(),
                events: &report.events,
            };
            let started = model.ask(ask).await;
            let is_constrained = constraint.is_some() && model.takes_constraint();
            let facts = &mut Arc::make_mut(&mut turn).facts;
            (facts.attempt, facts.finish_reason) = (report.attempts, None);
            facts.prompted = asked.prompted || is_constrained;
            facts.text_replies =
                if is_constrained { TextReplies::Retry } else { asked.text_replies };
            let mut listener = listener.take();
            let reply = match (started, &mut listener) {
                (Err(error), _) => Err(error),
                (_, Some(listener)) => {
                    self.stream(model, *listener, &mut streamed, &turn, report).await
                }
                (_, None) => collect(model).await,
            };
            let reply = match reply {
                Ok(reply) => reply,
                Err(error) => {
                    // The client's request was answered. Our retry must not turn that into an error.
                    let may_settle = match M::retry_failure(&error) {
                        RetryFailure::Final => false,
                        RetryFailure::Unavailable => fallbacks.doubted.is_some(),
                        RetryFailure::ContextFull => report.attempts > 1,
                    };
                    report.attempts -= u32::from(may_settle);
                    let settled = may_settle.then(|| fallbacks.settle(report)).flatten();
                    return settled.unwrap_or(Err(GuardError::Model(error)));
                }
            };
            report.first_heard.get_or_insert_with(Instant::now);
            report.replies.iter_mut().for_each(|replies| replies.push(reply.clone()));
            Arc::make_mut(&mut turn).facts.finish_reason.clone_from(&reply.finish_reason);

            let mut judged = self.judge(reply, &turn, report).await?;
            report.outcome = judged.outcome(report.attempts);

            if let Some(unpressed) = fallbacks.undo_pressure(&mut judged, &turn, report) {
                return Ok(unpressed.or_notice(&streamed));
            }
            if judged.problems.is_empty() {
                return Ok(judged.deliver(&streamed, &turn));
            }
            if let Some(listener) = listener {
                finish_prose(&judged, listener, &mut streamed).await;
            }
            // A doubt is worth one retry, unless that gets a model which only announced a call to try it.
            let has_doubted = fallbacks.doubted.is_some();
            let is_trying = !judged.is_prose
                && fallbacks.doubted.as_ref().is_some_and(|doubted| doubted.calls.is_empty());
            if !has_doubted || is_trying && judged.is_deliverable() {
                self.note_refusal(&judged, &mut fallbacks, &streamed, &turn);
            }
            tool_errors += u32::from(judged.problems.iter().any(Problem::is_tool_error));
            let is_spent = report.attempts > self.rules.max_retries
                || tool_errors > self.rules.max_tool_errors;
            if (has_doubted && !is_trying || is_spent)
                && let Some(settled) = fallbacks.settle(report)
            {
                return settled;
            }
            let Judged { reply, reading, problems, .. } = &judged;
            meter::retry(problems, &turn);
            let refusal = Refusal { reply, calls: &reading.calls, problems };
            appended.extend(refusal.messages(&self.chain, &turn, report).await);
            (streamed.content_bytes, streamed.reasoning_bytes) = (0, 0);

            // Prose in spite of a constraint means that the backend ignores it.
            let may_constrain = model.takes_constraint() && !(is_constrained && judged.is_prose);
            constraint = None;
            if may_constrain
                && report.attempts + 1 >= FIRST_CONSTRAINED_ATTEMPT
                && !judged.is_deliverable()
                && judged.all_faults("constrain")
            {
                constraint = self.constraint(&judged.problems, &turn, report).await;
            }
        }
    }

    /// Repairs calls that come from no model, and returns what is still wrong with them. There is nobody
    /// to put a doubt to, so advisory problems are left out.
    pub async fn vet(
        &self,
        calls: &mut Vec<Call>,
        turn: &Arc<Turn>,
        report: &mut Report,
    ) -> Result<Vec<Problem>, ValidatorFault> {
        let mut validation = Validation::new(&self.chain, turn, "", report);
        validation.add(std::mem::take(calls)).await?;
        let (repaired, mut problems) = validation.check(false).await?;
        *calls = repaired;
        problems.retain(|problem| !problem.is_advisory());
        Ok(problems)
    }

    /// Has the nudges word a notice for the model. If none does, the model gets the facts as they are.
    pub async fn notice(&self, data: &Value, turn: &Arc<Turn>) -> String {
        let worded = render(&self.chain, "notice", data, turn, &mut Report::default()).await;
        worded.map_or_else(|| data.to_string(), |(_, text)| text)
    }

    async fn constraint(
        &self,
        problems: &[Problem],
        turn: &Arc<Turn>,
        report: &mut Report,
    ) -> Option<String> {
        let (plugin, schema) =
            render(&self.chain, "constraint", &json!({"problems": problems}), turn, report).await?;
        // It is spliced into the request, so it has to be exactly one object.
        crate::json::parse_object(&schema)
            .inspect_err(|cause| {
                tracing::warn!("plugin `{plugin}` wrote a constraint that is no schema: {cause}");
            })
            .ok()?;
        report.record(plugin, Action::Constrained);
        Some(schema)
    }

    fn text_replies(&self, turn: &Turn) -> TextReplies {
        match if turn.ends_on_call() { TextReplies::Retry } else { self.rules.text_replies } {
            TextReplies::Retry if turn.history.asks_for_prose() => TextReplies::Accept,
            rule => rule,
        }
    }

    fn note_refusal(
        &self,
        judged: &Judged,
        fallbacks: &mut Fallbacks,
        streamed: &Streamed,
        turn: &Turn,
    ) {
        if judged.is_prose && !fallbacks.prose.as_ref().is_some_and(Delivery::has_words) {
            fallbacks.prose = Some(self.words(judged, streamed));
        }
        if judged.is_deliverable() {
            fallbacks.doubted = Some(judged.deliver(streamed, turn));
            return;
        }
        fallbacks.exhausted = Some(match self.rules.on_exhausted {
            OnExhausted::Error => Err(judged.problems.clone()),
            OnExhausted::Pass
                if !judged.reading.calls.is_empty() && judged.all_faults("waivable") =>
            {
                Ok(judged.deliver(streamed, turn).or_notice(streamed))
            }
            _ => {
                let prose = fallbacks.prose.clone().filter(Delivery::has_words);
                let mut words = prose.unwrap_or_else(|| self.words(judged, streamed));
                // The client has one reply's words already, and those of another would repeat them.
                if !streamed.prose.is_empty() {
                    words.text.prose.clear();
                }
                Ok(words.with_notice(streamed))
            }
        });
    }

    /// A refused reply's words, unless a validator may have refused those very words.
    fn words(&self, judged: &Judged, streamed: &Streamed) -> Delivery {
        let mut delivery = judged.words(streamed);
        if self.holds_replies() {
            delivery.text = Text::default();
        }
        delivery
    }

    fn parses(&self, turn: &Turn) -> bool {
        let may_call = !turn.tools.is_empty() && turn.facts.tool_choice != ToolChoice::None;
        may_call && (self.rules.rescue || turn.facts.prompted)
    }

    async fn stream<M: Model>(
        &self,
        model: &mut M,
        listener: &mut impl Listener,
        streamed: &mut Streamed,
        turn: &Arc<Turn>,
        report: &mut Report,
    ) -> Result<Reply, M::Error> {
        let mut gate = self.parses(turn).then(|| Gate::new(&self.chain, turn));
        let mut reply = Reply::default();
        while model.read(&mut reply).await? == Progress::Streaming {
            let mut text = match &mut gate {
                Some(gate) => gate.advance(&reply.content, turn, report).await,
                None => Text {
                    prose: reply.content[streamed.content_bytes..].into(),
                    ..Text::default()
                },
            };
            text.reasoning.insert_str(0, &reply.reasoning[streamed.reasoning_bytes..]);
            streamed.content_bytes = gate.as_ref().map_or(reply.content.len(), Gate::released);
            streamed.reasoning_bytes = reply.reasoning.len();
            streamed.prose.push_str(&text.prose);
            if !text.is_empty() {
                listener.hear(text).await;
            }
        }
        Ok(reply)
    }

    async fn judge(
        &self,
        reply: Reply,
        turn: &Arc<Turn>,
        report: &mut Report,
    ) -> Result<Judged, ValidatorFault> {
        let reading = if self.parses(turn) {
            Reading::of(&reply, &self.chain, turn, report).await
        } else {
            Reading::verbatim(&reply)
        };
        let may_waive = self.rules.on_exhausted == OnExhausted::Pass;
        Judged::new(reply, reading, &self.chain, may_waive, turn, report).await
    }
}

/// Sends the rest of a refused reply's words if their start has gone out, so that they do not break off.
async fn finish_prose(judged: &Judged, listener: &mut impl Listener, streamed: &mut Streamed) {
    if streamed.prose.is_empty() {
        return;
    }
    let rest = judged.words(streamed).text;
    streamed.prose.push_str(&rest.prose);
    streamed.content_bytes = judged.reply.content.len();
    streamed.reasoning_bytes = judged.reply.reasoning.len();
    if !rest.is_empty() {
        listener.hear(rest).await;
    }
}

async fn collect<M: Model>(model: &mut M) -> Result<Reply, M::Error> {
    let mut reply = Reply::default();
    while model.read(&mut reply).await? == Progress::Streaming {}
    Ok(reply)
}
