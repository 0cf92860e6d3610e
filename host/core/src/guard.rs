//! The guard loop: ask, read, judge, and ask again until a reply passes.

use std::sync::Arc;

use crate::gate::Gate;
use crate::nudge::Refusal;
use crate::reading::Reading;
use crate::validate::{ValidatorFault, validate};
use crate::{
    Ask, Call, Chain, Listener, Model, Outcome, Problem, Progress, Reply, Report, Text, ToolChoice,
    Turn,
};

/// For the client, when the model never produced anything worth showing.
const NOTICE: &str = "The model did not produce a valid tool call.";

/// The operator's limits on the loop.
#[derive(Debug, Clone)]
pub struct Rules {
    /// Retries for any reason. A request costs at most one inference more than this.
    pub max_retries: u32,
    /// Retries for faulty arguments.
    pub max_tool_errors: u32,
    /// Whether parsers look for calls in text.
    pub rescue: bool,
}

impl Default for Rules {
    fn default() -> Self {
        Self { max_retries: 3, max_tool_errors: 2, rescue: true }
    }
}

/// What the client gets, beyond what its [`Listener`] has heard.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Delivery {
    /// The words not yet sent.
    pub text: Text,
    /// The calls that passed.
    pub calls: Vec<Call>,
    /// Why the reply ended, in the words of the Chat Completions API.
    pub finish_reason: String,
}

/// Why there is nothing to deliver.
#[derive(Debug, thiserror::Error)]
pub enum GuardError<E> {
    /// The model could not be asked.
    #[error(transparent)]
    Model(E),
    /// The reply could not be judged.
    #[error(transparent)]
    Validator(#[from] ValidatorFault),
}

/// Makes a model's calls reliable. It keeps nothing between requests.
pub struct Guard {
    /// The plugins.
    pub chain: Arc<Chain>,
    /// The limits.
    pub rules: Rules,
}

/// How much of the first reply the listener has heard.
#[derive(Default)]
struct Heard {
    content_bytes: usize,
    reasoning_bytes: usize,
    prose: String,
}

/// One reply after its verdict.
struct Judged {
    reply: Reply,
    reading: Reading,
    problems: Vec<Problem>,
}

impl Guard {
    /// Serves one request, and writes down in `report` what it took.
    pub async fn run<M: Model>(
        &self,
        turn: Turn,
        model: &mut M,
        listener: Option<&mut impl Listener>,
        report: &mut Report,
    ) -> Result<Delivery, GuardError<M::Error>> {
        // Prose is held while it may yet be refused, which is also so on every retry.
        let may_stream =
            turn.facts.tool_choice != ToolChoice::Required && !self.chain.holds_replies();
        let mut listener = listener.filter(|_| may_stream);
        let mut turn = Arc::new(turn);
        let mut heard = Heard::default();
        let mut appended = Vec::new();
        let mut tool_errors = 0;
        loop {
            report.attempts += 1;
            let facts = &mut Arc::make_mut(&mut turn).facts;
            (facts.attempt, facts.finish_reason) = (report.attempts, None);
            model.ask(Ask { appended: &appended }).await.map_err(GuardError::Model)?;
            let reply = match listener.take() {
                Some(listener) => self.stream(model, listener, &mut heard, &turn, report).await,
                None => collect(model).await,
            };
            let reply = reply.map_err(GuardError::Model)?;
            Arc::make_mut(&mut turn).facts.finish_reason.clone_from(&reply.finish_reason);

            let judged = self.judge(reply, &turn, report).await?;
            if judged.problems.is_empty() {
                report.outcome = judged.outcome(report.attempts);
                return Ok(judged.deliver(&heard));
            }
            tool_errors += u32::from(judged.problems.iter().any(Problem::is_tool_error));
            if report.attempts > self.rules.max_retries || tool_errors > self.rules.max_tool_errors
            {
                report.outcome = Outcome::Exhausted;
                return Ok(judged.give_up(&heard, self.chain.holds_replies()));
            }
            let Judged { reply, reading, problems } = &judged;
            let refusal = Refusal { reply, calls: &reading.calls, problems };
            appended.extend(refusal.messages(&self.chain, &turn, report).await);
            (heard.content_bytes, heard.reasoning_bytes) = (0, 0);
        }
    }

    fn parses(&self, turn: &Turn) -> bool {
        self.rules.rescue && !turn.tools.is_empty() && turn.facts.tool_choice != ToolChoice::None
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
        if problems.is_empty() {
            let prose = reading.text(&reply.content, 0).prose;
            problems = validate(&self.chain, &prose, &mut reading.calls, turn, report).await?;
        }
        Ok(Judged { reply, reading, problems })
    }
}

async fn collect<M: Model>(model: &mut M) -> Result<Reply, M::Error> {
    let mut reply = Reply::default();
    while model.read(&mut reply).await? == Progress::Streaming {}
    Ok(reply)
}

impl Judged {
    fn outcome(&self, attempts: u32) -> Outcome {
        match attempts {
            1 if self.reading.calls == self.reply.calls => Outcome::Passed,
            1 => Outcome::Repaired,
            _ => Outcome::Retried,
        }
    }

    fn deliver(self, heard: &Heard) -> Delivery {
        let mut text = self.reading.text(&self.reply.content, heard.content_bytes);
        text.reasoning.insert_str(0, &self.reply.reasoning[heard.reasoning_bytes..]);
        let calls = self.reading.calls;
        // The client has heard an earlier reply's words. A second lead-in would only repeat them,
        // and an answer stands apart from them.
        if heard.content_bytes == 0 && !heard.prose.is_empty() {
            let prose = text.prose.trim();
            let is_news = calls.is_empty() && !prose.is_empty() && prose != heard.prose.trim();
            text.prose = if is_news { format!("\n\n{prose}") } else { String::new() };
        }
        let finish_reason = match self.reply.finish_reason {
            _ if !calls.is_empty() => "tool_calls".to_owned(),
            Some(reason) if reason != "tool_calls" => reason,
            _ => "stop".to_owned(),
        };
        Delivery { text, calls, finish_reason }
    }

    /// The model's words without its calls, unless a validator may have refused those very words.
    fn give_up(mut self, heard: &Heard, withhold_words: bool) -> Delivery {
        self.reading.calls.clear();
        let mut delivery = self.deliver(heard);
        if withhold_words {
            delivery.text = Text::default();
        }
        if heard.prose.is_empty() && delivery.text.prose.trim().is_empty() {
            NOTICE.clone_into(&mut delivery.text.prose);
        }
        delivery
    }
}
