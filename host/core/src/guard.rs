//! The guard loop: ask, read, judge, and ask again until a reply passes.

use std::sync::Arc;
use std::time::Instant;

use serde_json::{Value, json};

use crate::delivery::{Heard, Judged};
use crate::gate::Gate;
use crate::nudge::{Refusal, render};
use crate::reading::Reading;
use crate::validate::{ValidatorFault, validate};
use crate::{
    Action, Ask, Call, Chain, Delivery, Listener, Model, OnExhausted, Outcome, Problem, Progress,
    Prompt, Reply, Report, Rules, Text, TextReplies, ToolChoice, Turn, Unworded, meter,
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
        turn.facts.text_replies =
            if turn.ends_on_call() { TextReplies::Retry } else { self.rules.text_replies };
        // Prose is held while it may yet be refused, which is also so on every retry.
        let mut listener = listener.filter(|_| !turn.requires_call() && !self.holds_replies());
        let asked = turn.facts.clone();
        let mut turn = Arc::new(turn);
        let prompt = match asked.prompted {
            true => Some(Prompt::write(&model.tool_messages(), &self.chain, &turn, report).await?),
            false => None,
        };
        let mut heard = Heard::default();
        let (mut appended, mut constraint) = (Vec::new(), None);
        // What the model said before it was pressed to call something.
        let mut prose: Option<Delivery> = None;
        let mut tool_errors = 0;
        loop {
            report.attempts += 1;
            let ask = Ask {
                prompt: prompt.as_ref(),
                appended: &appended,
                constraint: constraint.as_deref(),
                events: &report.events,
            };
            model.ask(ask).await.map_err(GuardError::Model)?;
            let is_constrained = constraint.is_some() && model.takes_constraint();
            let facts = &mut Arc::make_mut(&mut turn).facts;
            (facts.attempt, facts.finish_reason) = (report.attempts, None);
            facts.prompted = asked.prompted || is_constrained;
            facts.text_replies =
                if is_constrained { TextReplies::Retry } else { asked.text_replies };
            let reply = match listener.take() {
                Some(listener) => self.stream(model, listener, &mut heard, &turn, report).await,
                None => collect(model).await,
            };
            let reply = reply.map_err(GuardError::Model)?;
            report.first_heard.get_or_insert_with(Instant::now);
            report.replies.iter_mut().for_each(|replies| replies.push(reply.clone()));
            Arc::make_mut(&mut turn).facts.finish_reason.clone_from(&reply.finish_reason);

            let mut judged = self.judge(reply, &turn, report).await?;
            if let Some(prose) = prose.take_if(|_| judged.drop_repeats(&turn)) {
                report.record("guard", Action::DroppedRepeat);
                report.outcome = Outcome::Retried;
                return Ok(prose.or_notice(&heard));
            }
            if judged.problems.is_empty() {
                report.outcome = judged.outcome(report.attempts);
                return Ok(judged.deliver(&heard, &turn));
            }
            tool_errors += u32::from(judged.problems.iter().any(Problem::is_tool_error));
            if report.attempts > self.rules.max_retries || tool_errors > self.rules.max_tool_errors
            {
                report.outcome = Outcome::Exhausted;
                return self.give_up(judged, prose, &heard, &turn);
            }
            if judged.is_prose && !prose.as_ref().is_some_and(Delivery::has_words) {
                prose = Some(self.words(&judged, &heard));
            }
            let Judged { reply, reading, problems, .. } = &judged;
            meter::retry(problems, &turn);
            let refusal = Refusal { reply, calls: &reading.calls, problems };
            appended.extend(refusal.messages(&self.chain, &turn, report).await);
            (heard.content_bytes, heard.reasoning_bytes) = (0, 0);

            // Prose in spite of a constraint means that the backend ignores it.
            let may_constrain = model.takes_constraint() && !(is_constrained && judged.is_prose);
            constraint = None;
            if may_constrain
                && report.attempts + 1 >= FIRST_CONSTRAINED_ATTEMPT
                && judged.all_problems("constrain")
            {
                constraint = self.constraint(&judged.problems, &turn, report).await;
            }
        }
    }

    /// Repairs calls that come from no model, and returns what is still wrong with them.
    pub async fn vet(
        &self,
        calls: &mut Vec<Call>,
        turn: &Arc<Turn>,
        report: &mut Report,
    ) -> Result<Vec<Problem>, ValidatorFault> {
        validate(&self.chain, "", calls, turn, report).await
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

    fn give_up<E>(
        &self,
        judged: Judged,
        prose: Option<Delivery>,
        heard: &Heard,
        turn: &Turn,
    ) -> Result<Delivery, GuardError<E>> {
        match self.rules.on_exhausted {
            OnExhausted::Error => Err(GuardError::Exhausted(judged.problems)),
            OnExhausted::Pass
                if !judged.reading.calls.is_empty() && judged.all_problems("waivable") =>
            {
                Ok(judged.deliver(heard, turn).or_notice(heard))
            }
            _ => {
                let last = self.words(&judged, heard);
                Ok(prose.filter(Delivery::has_words).unwrap_or(last).or_notice(heard))
            }
        }
    }

    /// A refused reply's words, unless a validator may have refused those very words.
    fn words(&self, judged: &Judged, heard: &Heard) -> Delivery {
        let mut delivery = judged.words(heard);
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
        heard: &mut Heard,
        turn: &Arc<Turn>,
        report: &mut Report,
    ) -> Result<Reply, M::Error> {
        let mut gate = self.parses(turn).then(|| Gate::new(&self.chain, turn));
        let mut reply = Reply::default();
        while model.read(&mut reply).await? == Progress::Streaming {
            let mut text = match &mut gate {
                Some(gate) => gate.advance(&reply.content, turn, report).await,
                None => {
                    Text { prose: reply.content[heard.content_bytes..].into(), ..Text::default() }
                }
            };
            text.reasoning.insert_str(0, &reply.reasoning[heard.reasoning_bytes..]);
            heard.content_bytes = gate.as_ref().map_or(reply.content.len(), Gate::released);
            heard.reasoning_bytes = reply.reasoning.len();
            heard.prose.push_str(&text.prose);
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
        let mut reading = if self.parses(turn) {
            Reading::of(&reply, &self.chain, turn, report).await
        } else {
            Reading::verbatim(&reply)
        };
        let mut problems = std::mem::take(&mut reading.problems);
        let is_prose = problems.is_empty() && reading.calls.is_empty();
        if problems.is_empty() {
            let prose = reading.text(&reply.content, 0).prose;
            problems = validate(&self.chain, &prose, &mut reading.calls, turn, report).await?;
        }
        Ok(Judged { reply, reading, problems, is_prose })
    }
}

async fn collect<M: Model>(model: &mut M) -> Result<Reply, M::Error> {
    let mut reply = Reply::default();
    while model.read(&mut reply).await? == Progress::Streaming {}
    Ok(reply)
}
