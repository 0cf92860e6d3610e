//! The guard loop: prepare, ask, read, judge, and ask again until a reply passes.

use std::sync::Arc;
use std::time::Instant;

use serde_json::{Value, json};

use crate::decide::{BudgetUsed, Decision, decide};
use crate::delivery::Streamed;
use crate::fallbacks::Fallbacks;
use crate::gate::Gate;
use crate::judge::JudgedReply;
use crate::nudge::{Refusal, render};

use crate::prepare::Prepared;
use crate::reading::ParsedReply;
use crate::sending::Sender;
use crate::streaming::{finish_prose, stream};
use crate::validate::{Validation, ValidatorFault};
use crate::{
    Action, Attempt, BackendInfo, Call, Chain, Delivery, GuardError, LazyMessage, Listener, Model,
    OnExhausted, PrepareError, Problem, Reply, Report, Request, Rules, TextReplies, Watch, meter,
};

/// So many replies that a plugin answers itself, as it does a search for tools, spend no retry.
const FREE_ANSWERS: u32 = 3;

/// Makes a model's calls reliable. It keeps nothing between requests.
pub struct Guard {
    pub(crate) chain: Chain,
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

    /// The request to send in place of `request`, for a caller that sends it with no guard loop.
    pub async fn prepare(
        &self,
        request: &Request,
        backend: &BackendInfo,
    ) -> Result<Request, PrepareError> {
        Ok(self.sender(request.clone(), backend, &mut Report::default()).await?.prepared.sent)
    }

    /// Has `model` start one inference, for a caller that reads the reply itself.
    pub async fn send<M: Model>(
        &self,
        request: &Request,
        model: &mut M,
    ) -> Result<(), GuardError<M::Error>> {
        let mut report = Report::default();
        let mut sender = self.sender(request.clone(), &model.backend(), &mut report).await?;
        sender.send(model, Attempt::first(request), &mut report).await
    }

    async fn sender(
        &self,
        request: Request,
        backend: &BackendInfo,
        report: &mut Report,
    ) -> Result<Sender<'_>, PrepareError> {
        Sender::new(&self.chain, request, self.rules.compacts, backend, report).await
    }

    /// Serves one request, and writes down in `report` what it took.
    pub async fn run<M: Model>(
        &self,
        mut request: Request,
        model: &mut M,
        listener: Option<&mut impl Listener>,
        report: &mut Report,
    ) -> Result<Delivery, GuardError<M::Error>> {
        let _timer = meter::StepTimer::start("reply");
        request.facts.text_replies = self.text_replies(&request);
        let sender = self.sender(request, &model.backend(), report).await?;
        self.run_prepared(sender, model, listener, report).await
    }

    /// The loop itself.
    pub(crate) async fn run_prepared<M: Model>(
        &self,
        mut sender: Sender<'_>,
        model: &mut M,
        mut listener: Option<&mut impl Listener>,
        report: &mut Report,
    ) -> Result<Delivery, GuardError<M::Error>> {
        let watched = Request::clone(&sender.prepared.checked);
        let mut fallbacks = Fallbacks::new(self.rules.on_exhausted, self.holds_replies());
        let (mut streamed, mut appended) = (Streamed::default(), Vec::new());
        let (mut constraint, mut tool_errors, mut answers) = (None::<String>, 0, 0);
        let (mut was_stopped, mut stops_thinking) = (false, false);
        loop {
            report.attempts += 1;
            let attempts = report.attempts - answers;
            // A model that is stopped once and does the same again may mean it.
            let may_stop = !was_stopped && attempts <= self.rules.max_retries;
            let watch = may_stop.then(|| Watch::new(&self.chain, &watched, attempts));
            let attempt = Attempt {
                appended: &appended,
                constraint: constraint.as_deref(),
                stops_thinking,
                watch: watch.as_ref(),
                ..Attempt::first(&watched)
            };
            let started = match sender.send(model, attempt, report).await {
                Ok(()) => Ok(()),
                Err(GuardError::Model(error)) => Err(error),
                Err(other) => return Err(other),
            };
            let Prepared { checked: request, sent } = &mut sender.prepared;
            let is_constrained = constraint.is_some() && model.takes_constraint(sent);
            // A preparer may have added a tool for answering.
            let text_replies =
                if is_constrained { TextReplies::Retry } else { self.text_replies(request) };
            let facts = &mut Arc::make_mut(request).facts;
            (facts.attempt, facts.finish_reason, facts.text_replies) =
                (attempts, None, text_replies);
            facts.prompted = sent.facts.prompted || is_constrained;

            // Prose is held while it may yet be refused, which is also so on every retry.
            let is_held =
                request.requires_call() || request.reply_format.is_some() || self.holds_replies();
            let mut listener = listener.take().filter(|_| !is_held);
            let reply = match (started, &mut listener) {
                (Err(error), _) => Err(error),
                (_, Some(listener)) => {
                    let gate = self.parses(request).then(|| Gate::new(&self.chain, request));
                    stream(gate, watch.as_ref(), model, *listener, &mut streamed, request, report)
                        .await
                }
                (_, None) => model.read_to_end(watch.as_ref()).await,
            };
            let mut reply = match reply {
                Ok(reply) => reply,
                Err(error) => {
                    return fallbacks.after_failure(M::retry_failure(&error), error, report);
                }
            };
            report.first_reply_at.get_or_insert_with(Instant::now);
            report.replies.iter_mut().for_each(|replies| replies.push(reply.clone()));
            let stopped_for = match watch {
                Some(watch) => watch.finish(&mut reply, report).await?,
                None => Vec::new(),
            };
            if !stopped_for.is_empty() {
                (was_stopped, listener) = (true, None);
                stops_thinking = stopped_for.iter().any(|problem| problem.is("stop-thinking"));
                (streamed.content_bytes, streamed.reasoning_bytes) = (0, 0);
            }
            Arc::make_mut(request).facts.finish_reason.clone_from(&reply.finish_reason);

            let mut judged = self.judge(reply, stopped_for, request, report).await?;
            report.outcome = judged.outcome(attempts);
            if let Some(first_prose) = fallbacks.catch_repeat(&mut judged, request, report) {
                return Ok(first_prose.or_notice(&streamed));
            }
            // Prose in spite of a constraint means that the backend ignores it.
            let assessment = judged
                .assess(|| model.takes_constraint(sent) && !(is_constrained && judged.is_prose));
            tool_errors += u32::from(judged.problems.iter().any(Problem::is_tool_error));
            let used = BudgetUsed { attempts, tool_errors, doubt: fallbacks.doubt() };
            let is_answered =
                answers < FREE_ANSWERS && judged.problems.iter().any(Problem::is_answer);
            answers += u32::from(is_answered);
            let decision = if is_answered {
                Decision::Retry { constrain: false }
            } else {
                decide(assessment, used, &self.rules)
            };
            if decision == Decision::Deliver {
                return Ok(judged.deliver(&streamed, request));
            }

            if let Some(listener) = listener {
                finish_prose(&judged, listener, &mut streamed).await;
            }
            if !used.has_used_up_doubt(assessment) || fallbacks.is_improved_by(&judged) {
                fallbacks.keep(&judged, &streamed, request);
            }
            let Decision::Retry { constrain } = decision else { return fallbacks.give_up(report) };
            if !is_answered {
                meter::retry(&judged.problems, request);
            }
            let JudgedReply { reply, reading, problems, .. } = &judged;
            let refusal = Refusal { reply, calls: &reading.calls, problems };
            appended.extend(
                refusal
                    .messages(&self.chain, request, report)
                    .await
                    .into_iter()
                    .map(LazyMessage::from),
            );
            (streamed.content_bytes, streamed.reasoning_bytes) = (0, 0);
            constraint =
                if constrain { self.constraint(problems, request, report).await } else { None };
        }
    }

    /// Repairs calls that come from no model, and returns what is still wrong with them. There is nobody
    /// to put a doubt to, so advisory problems are left out.
    pub async fn vet(
        &self,
        calls: &mut Vec<Call>,
        request: &Arc<Request>,
        report: &mut Report,
    ) -> Result<Vec<Problem>, ValidatorFault> {
        let mut validation = Validation::new(&self.chain, request, "", report);
        validation.add(std::mem::take(calls)).await?;
        let (repaired, mut problems) = validation.check(false).await?;
        *calls = repaired;
        problems.retain(|problem| !problem.is_advisory());
        Ok(problems)
    }

    /// Has the nudges word a notice for the model. If none does, the model gets the facts as they are.
    pub async fn notice(&self, data: &Value, request: &Arc<Request>) -> String {
        let worded = render(&self.chain, "notice", data, request, &mut Report::default()).await;
        worded.map_or_else(|| data.to_string(), |(_, text)| text)
    }

    async fn constraint(
        &self,
        problems: &[Problem],
        request: &Arc<Request>,
        report: &mut Report,
    ) -> Option<String> {
        let (plugin, schema) =
            render(&self.chain, "constraint", &json!({"problems": problems}), request, report)
                .await?;
        // It is spliced into the request, so it has to be exactly one object.
        crate::json::parse_object(&schema)
            .inspect_err(|cause| {
                tracing::warn!("plugin `{plugin}` wrote a constraint that is no schema: {cause}");
            })
            .ok()?;
        report.record(plugin, Action::Constrained);
        Some(schema)
    }

    fn text_replies(&self, request: &Request) -> TextReplies {
        if request.ends_on_call() { TextReplies::Retry } else { self.rules.text_replies }
    }

    fn parses(&self, request: &Request) -> bool {
        request.allows_calls() && (self.rules.rescue || request.facts.prompted)
    }

    async fn judge(
        &self,
        reply: Reply,
        stopped_for: Vec<Problem>,
        request: &Arc<Request>,
        report: &mut Report,
    ) -> Result<JudgedReply, ValidatorFault> {
        let mut reading = if self.parses(request) {
            ParsedReply::of(&reply, &self.chain, request, report).await
        } else {
            ParsedReply::verbatim(&reply)
        };
        if !stopped_for.is_empty() {
            reading.problems = stopped_for;
        }
        let may_waive = self.rules.on_exhausted == OnExhausted::Pass;
        let mut judged =
            JudgedReply::new(reply, reading, &self.chain, may_waive, request, report).await?;
        judged.check_format(&self.chain, request, report).await?;
        Ok(judged)
    }
}
