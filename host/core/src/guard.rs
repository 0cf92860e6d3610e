//! The guard: its ways in, and the steps that its plugins take for the loop in [`turn`].

mod turn;

use std::sync::Arc;

use serde_json::{Value, json};

pub(crate) use self::turn::Turn;
use crate::judge::JudgedReply;
use crate::nudge::render;
use crate::reading::ParsedReply;
use crate::sending::Sender;
use crate::validate::{Validation, ValidatorFault};
use crate::{
    Action, Attempt, BackendInfo, Call, Chain, Delivery, GuardError, Listener, Model, OnExhausted,
    PrepareError, Problem, Reply, Report, Request, Rules, TextReplies, meter,
};

/// Makes a model's calls reliable. It keeps nothing between requests.
pub struct Guard {
    pub(crate) chain: Arc<Chain>,
    rules: Rules,
}

impl Guard {
    /// A guard with these plugins.
    pub fn new(chain: Chain, rules: Rules) -> Self {
        let chain = if rules.rescue { chain } else { chain.for_prompted_calls() };
        Self { chain: chain.into(), rules }
    }

    /// The same guard with other budgets; see [`Rules`].
    #[must_use]
    pub fn with_budgets(
        &self,
        max_retries: u32,
        max_tool_errors: u32,
        max_early_calls: u32,
    ) -> Self {
        let max_early_calls = Some(max_early_calls);
        let rules = Rules { max_retries, max_tool_errors, max_early_calls, ..self.rules };
        Self { chain: Arc::clone(&self.chain), rules }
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
        report: &mut Report,
    ) -> Result<Request, PrepareError> {
        Ok(self.sender(request, backend, report).await?.prepared.sent)
    }

    /// Has `model` start one inference, for a caller that reads the reply itself.
    pub async fn send<M: Model>(
        &self,
        request: &Request,
        model: &mut M,
        report: &mut Report,
    ) -> Result<(), GuardError<M::Error>> {
        let mut sender = self.sender(request, &model.backend(), report).await?;
        sender.send(model, Attempt::first(request), report).await
    }

    async fn sender<'a>(
        &'a self,
        request: &'a Request,
        backend: &BackendInfo,
        report: &mut Report,
    ) -> Result<Sender<'a>, PrepareError> {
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
        let sender = self.sender(&request, &model.backend(), report).await?;
        Turn::new(self, sender).run(model, listener, report).await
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
