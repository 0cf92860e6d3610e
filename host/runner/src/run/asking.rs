//! Gets the next step from the model.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use forgeguard_core::{Call, Delivery, GuardError, Message, Output, Reply, Report, Source};
use forgeguard_llm::Router;
use forgeguard_tools::{Error, ErrorKind, Ids, ToolIndex};
use serde_json::json;

use super::compacting::Pressure;
use super::driver::Driver;
use crate::Event;
use crate::inference::{Failure, StepModel};
use crate::journal::{Reasoning, Record};

/// Each halves the conversation.
const MAX_OVERFLOWS: u32 = 3;

impl Driver<'_> {
    pub(super) async fn ask(&mut self) -> Result<(), Error> {
        self.ids = Ids::fresh(self.ids.session.as_deref());
        self.follow_requests().await?;
        let system = self.system_prompt().await;
        self.gauge.fixed_bytes = system.len() + self.offer.bytes();
        self.make_room(Pressure::Growth).await?;
        let mut overflows = 0;
        loop {
            let mut report = Report::default();
            let cause = match self.guarded_reply(&system, &mut report).await {
                Ok(delivery) => return self.record_delivery(delivery).await,
                Err(GuardError::Model(Failure::NoRoom)) => {
                    "a retry does not fit in the budget".to_owned()
                }
                Err(GuardError::Model(Failure::Overflow(error))) => {
                    self.gauge.learn_limit(&self.state.conversation);
                    error.in_full()
                }
                Err(error) => return Err(self.explain(error, &report)),
            };
            overflows += 1;
            if overflows > MAX_OVERFLOWS
                || !self.can_shrink()
                || !self.make_room(Pressure::Overflow).await?
            {
                return Err(self.context_full(format_args!(
                    "the conversation cannot be made shorter, and {cause}"
                )));
            }
        }
    }

    /// Does what the last step's tools have asked for.
    async fn follow_requests(&mut self) -> Result<(), Error> {
        let installed = std::mem::take(&mut *self.environment.installed());
        if !installed.is_empty() {
            self.offer.add(
                installed.iter().filter(|tool| tool.is_offered()).map(|tool| tool.spec.clone()),
            );
            self.plan.index = ToolIndex::new([&self.plan.index.tools[..], &installed].concat());
        }
        if self.wants_new_context.swap(false, Ordering::Relaxed) {
            self.renew_context().await?;
        }
        Ok(())
    }

    async fn system_prompt(&self) -> String {
        match self.offer.deferred().join(", ") {
            tools if tools.is_empty() => self.plan.system.clone(),
            tools => format!(
                "{}\n\n{}",
                self.plan.system,
                self.notice(json!({"code": "tools-deferred", "tools": tools})).await
            ),
        }
    }

    async fn guarded_reply(
        &mut self,
        system: &str,
        report: &mut Report,
    ) -> Result<Delivery, GuardError<Failure>> {
        let (warning, mut request) = (self.context_warning().await, self.request_with(system));
        self.hooks.sending(&mut request.conversation);
        let messages = request.conversation.lazy_messages_mut();
        messages.extend(warning.map(|text| Message::new(Source::Guard, text).into()));
        self.workflow.sampling.iter().for_each(|(name, value)| request.set_parameter(name, value));
        let router = Router::without_client(&self.backends.main, &request).await;
        let mut model = StepModel {
            inference_context: self.inference_context(),
            router: router.map_err(|error| GuardError::Model(error.into()))?,
            waits: 0,
            iterations: self.iterations,
            max_iterations: self.workflow.max_iterations,
            tokens: self.gauge.tokens(&self.state.conversation),
            spare_bytes: self.gauge.spare_bytes(&self.state.conversation),
            reply: Reply::default(),
            shown: 0,
            refusals: Vec::new(),
        };
        // Each backend that may get the request says for itself whether its tools go in the prompt.
        request.facts.prompted = false;
        model.router.begin();
        let start = Instant::now();
        let result = self
            .runner
            .toolbox
            .guard
            .run(request, &mut model, None::<&mut Infallible>, report)
            .await;

        let StepModel { mut router, iterations, reply, shown, .. } = model;
        router.finish(report);
        let usage = router.usage();
        if let Some(tokens) = usage.as_ref().and_then(|usage| usage["prompt_tokens"].as_u64()) {
            self.gauge.calibrate(&self.state.conversation, tokens);
        }
        if let Some(audit) =
            self.runner.toolbox.audit.as_ref().filter(|_| iterations > self.iterations)
        {
            let is_unjudged =
                result.as_ref().is_err_and(|error| !matches!(error, GuardError::Exhausted(_)));
            let body = || json!({"reply": {"content": reply.content, "calls": reply.calls}});
            audit.reply(
                &self.ids,
                report,
                start.elapsed(),
                usage,
                is_unjudged.then(|| "unjudged".into()),
                body,
            );
        }
        self.iterations = iterations;
        report.events[shown..].iter().for_each(|event| (self.observer)(&Event::guarded(event)));
        if self.backends.main.backends().count() > 1 {
            (self.observer)(&Event::routed(report));
        }
        result
    }

    fn explain(&self, error: GuardError<Failure>, report: &Report) -> Error {
        match error {
            GuardError::Model(Failure::Other(error)) => error,
            GuardError::Model(_) => {
                let done = self.state.conversation.logged_tools();
                let pending =
                    self.plan.rules.required_steps.iter().filter(|step| !done.contains(step));
                let error = Error::new(
                    ErrorKind::MaxIterations,
                    format_args!(
                        "the model was asked {} times, which is `max_iterations`",
                        self.iterations
                    ),
                );
                let error = match self.has_failed_verify {
                    true => error.help("the `verify` command has not passed"),
                    false => error,
                };
                pending.fold(error, |error, step| {
                    error.help(format_args!("the required step `{step}` has not succeeded"))
                })
            }
            GuardError::Exhausted(ref problems) => {
                let cause = problems.first().map_or("", |problem| &problem.message);
                let details = json!({"problems": problems, "attempts": report.attempts});
                Error::new(
                    ErrorKind::InvalidReplies,
                    format_args!(
                        "the model gave no valid reply in {} attempts: {cause}",
                        report.attempts
                    ),
                )
                .with_details(details)
            }
            GuardError::Validator(fault) => Error::validator(fault),
            GuardError::Prepare(error) => Error::new(ErrorKind::Plugin, error),
        }
    }

    async fn record_delivery(
        &mut self,
        Delivery { text, calls, finish_reason, provider_data }: Delivery,
    ) -> Result<(), Error> {
        if ["length", "content_filter"].contains(&finish_reason.as_str()) {
            (self.observer)(&Event::Said { text: text.prose });
            let message =
                format!("the model's answer was cut off, with the reason `{finish_reason}`");
            return Err(Error::new(ErrorKind::InvalidReplies, message)
                .help("raise `max_tokens` under [sampling], or the size of the model's context"));
        }
        let (text, reasoning) = (text.prose, Reasoning::new(text.reasoning, provider_data));
        if calls.is_empty() && self.plan.rules.terminal_tools.is_empty() {
            self.record(Record::Said { text: text.clone() }).await?;
            return self.finish(Output::text(text)).await;
        }
        if calls.is_empty()
            && let Some(calls) = self.as_answer(&text).await?
        {
            return self.record(Record::Step { text: String::new(), calls, reasoning: None }).await;
        }
        if !text.trim().is_empty() {
            (self.observer)(&Event::Said { text: text.clone() });
        }
        if calls.is_empty() {
            self.record(Record::Said { text }).await?;
            let text = self.notice(json!({"code": "keep-going", "tools": self.plan.rules.terminal_tools.join(" or ")})).await;
            return self.record(Record::Notice { text }).await;
        }
        calls.iter().for_each(|call| self.offer.mark_used(&call.name));
        self.record(Record::Step { text, calls, reasoning }).await
    }

    /// The guard gives text for a call to the tool for answering, and for prose after which the model
    /// could only repeat itself. Both become that call, if it passes, and are executed like any other.
    async fn as_answer(&self, text: &str) -> Result<Option<Vec<Call>>, Error> {
        let answering = self
            .plan
            .index
            .set
            .specs()
            .find_map(|spec| Some((&spec.name, spec.answer_argument()?)));
        let Some((name, key)) = answering else { return Ok(None) };
        let mut calls = vec![Call {
            name: name.clone(),
            arguments: json!({key: text}).to_string(),
            ..Call::default()
        }];
        let problems = self
            .runner
            .toolbox
            .guard
            .vet(&mut calls, &Arc::new(self.request()), &mut Report::default())
            .await;
        Ok(problems.map_err(Error::validator)?.is_empty().then_some(calls))
    }
}
