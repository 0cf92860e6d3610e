//! The loop: ask, execute, conclude.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use forgeguard_core::compaction::clip;
use forgeguard_core::{Call, CallLog, Conversation, Facts, Message, Output, Request, Source};
use forgeguard_tools::{
    CallScope, EnvironmentState, Error, ErrorKind, Ids, ToolSession, random_id,
};
use serde_json::{Value, json};

use super::Setup;
use super::context_session::ContextSession;
use super::gauge::Gauge;
use super::tracking::{Tracking, may_change_files};
use crate::changes::Tracker;
use crate::event::Observer;
use crate::inference::InferenceContext;
use crate::journal::{Record, Stage, State};
use crate::offer::Offer;
use crate::sessions::Session;
use crate::slot::Ticket;
use crate::workflow::Plan;
use crate::{Backends, Event, Hooks, Runner, Workflow, no_backend};

/// These say that the call was sound, so only `max_iterations` bounds them.
const BLAMELESS_ERRORS: [&str; 4] = ["not-found", "denied", "exit", "skipped"];
const QUOTED_ERROR_BYTES: usize = 400;

pub(super) struct Driver<'a> {
    pub(super) runner: &'a Runner,
    pub(super) backends: &'a Backends,
    pub(super) workflow: &'a Workflow,
    pub(super) plan: Plan,
    pub(super) observer: &'a Observer<'a>,
    pub(super) hooks: &'a dyn Hooks,
    pub(super) state: State,
    pub(super) offer: Offer,
    pub(super) gauge: Gauge,
    /// The audit log's ids for the current step.
    pub(super) ids: Ids,
    pub(super) iterations: u32,
    pub(super) has_failed_verify: bool,
    pub(super) environment: Arc<EnvironmentState>,
    pub(super) wants_new_context: Arc<AtomicBool>,
    /// After `environment`, so that commands are ended before its last look at the files.
    session: Option<Session>,
    /// If it has a session, and may change files.
    tracking: Option<Arc<Tracking>>,
    tool_session: Arc<dyn ToolSession>,
    ticket: Option<Ticket<'a>>,
    failing_steps: u32,
    rollbacks: u32,
}

impl<'a> Driver<'a> {
    pub(super) async fn new(
        runner: &'a Runner,
        workflow: &'a Workflow,
        plan: Plan,
        Setup { session, priority, tool_session, hooks }: Setup<'a>,
        observer: &'a Observer<'a>,
    ) -> Result<Self, Error> {
        let backends = runner.backends.as_ref().ok_or_else(no_backend)?;
        let ticket = priority.map(|priority| runner.slot.join(priority));
        let ids = Ids::fresh(Some(&session.clone().unwrap_or_else(random_id)));
        let environment = Arc::<EnvironmentState>::default();
        let (session, state) = match (session, runner.sessions.clone()) {
            (None, _) => (None, State::default()),
            (Some(name), Some(path)) => {
                let (session, state) =
                    Session::open(path, name, Arc::clone(&environment.plugin_state)).await?;
                (Some(session), state)
            }
            (Some(_), None) => {
                return Err(Error::config("there is no safe place for sessions")
                    .help("name a file outside the write grants with --sessions"));
            }
        };
        let (context, rules) = (&workflow.context, &plan.rules);
        let is_pinned = |tool: &str| {
            [&context.keep_warm, &rules.required_steps, &rules.terminal_tools]
                .iter()
                .any(|list| list.iter().any(|name| name == tool))
        };
        let gauge = Gauge::new(context.budget_tokens.or(backends.budget_tokens));
        let specs = plan.index.set.specs().cloned().collect();
        let offer = Offer::new(
            specs,
            context.tool_budget_tokens.map(|tokens| gauge.bytes(tokens)),
            is_pinned,
        );
        Ok(Self {
            runner,
            backends,
            workflow,
            plan,
            observer,
            hooks,
            state,
            offer,
            gauge,
            ids,
            iterations: 0,
            has_failed_verify: false,
            environment,
            wants_new_context: Arc::default(),
            session,
            tracking: None,
            tool_session,
            ticket,
            failing_steps: 0,
            rollbacks: 0,
        })
    }

    pub(super) async fn drive(
        mut self,
        task: Option<String>,
        history: Option<Conversation>,
    ) -> Result<Output, Error> {
        let result = self.carry_out(task, history).await;
        drop(self.environment);
        match self.session {
            Some(session) => session.track(Tracker::finish).await.and(result),
            None => result,
        }
    }

    async fn carry_out(
        &mut self,
        task: Option<String>,
        history: Option<Conversation>,
    ) -> Result<Output, Error> {
        let is_unfinished = !matches!(self.state.stage, Stage::Idle | Stage::Finished(_));
        let folder =
            self.runner.toolbox.limits.grants.base().map(|base| base.display().to_string());
        match task.filter(|task| !is_unfinished || *task != self.state.task) {
            Some(text) => {
                self.abandon_calls().await?;
                self.record(Record::Task {
                    text,
                    folder,
                    verify: self.workflow.verify.as_ref().map(|verify| verify.command.clone()),
                })
                .await?;
                if let Some(history) = history {
                    self.state.conversation = Conversation::with_call_log(CallLog::default());
                    self.state.conversation.set_messages(history);
                }
            }
            None => {
                // The same relative paths would mean other files.
                if let Some((then, now)) = self.state.folder.as_ref().zip(folder)
                    && is_unfinished
                    && *then != now
                {
                    let error = Error::config(format_args!(
                        "this task was begun in {then}, and cannot go on in {now}"
                    ));
                    return Err(error.help(format_args!(
                        "resume it with `--workspace {then}`, or give a new task"
                    )));
                }
                if let Some(command) = self
                    .state
                    .verify
                    .as_ref()
                    .filter(|_| is_unfinished && self.workflow.verify.is_none())
                {
                    return Err(Error::config(format_args!(
                        "this task may finish only when {command:?} passes"
                    ))
                    .help("resume it with --verify, or give a new task"));
                }
                self.review_calls().await?;
            }
        }
        let may_change =
            self.workflow.verify.is_some() || self.plan.index.tools.iter().any(may_change_files);
        if let Some(session) = self.session.clone().filter(|_| may_change) {
            let tracking = Tracking::start(
                session,
                self.state.task_number,
                &self.runner.toolbox,
                &self.environment.plugin_state,
            );
            self.tracking = Some(tracking.await?.into());
        }
        // The result may be from before the command was set, or the files have changed since.
        if let (Stage::Finished(result), Some(_)) = (&self.state.stage, &self.workflow.verify) {
            self.finish(result.clone()).await?;
        }
        loop {
            let advanced = match &mut self.state.stage {
                Stage::Idle => {
                    return Err(Error::config(
                        "there is no task, and no session with one to resume",
                    ));
                }
                Stage::Finished(output) => return Ok(std::mem::take(output)),
                Stage::Asking => self.ask().await,
                Stage::Executing(_) => self.execute_calls().await,
                Stage::Concluding(results) => {
                    let results = std::mem::take(results);
                    self.conclude(&results).await
                }
            };
            if let Err(error) = advanced {
                // If this fails too, the first error says more.
                let _ = self.record(Record::Failed { message: error.to_string() }).await;
                return Err(error);
            }
        }
    }

    async fn conclude(&mut self, results: &[(Call, Output)]) -> Result<(), Error> {
        let ends_run = |(call, output): &&(Call, Output)| {
            !output.is_error && self.plan.rules.terminal_tools.contains(&call.name)
        };
        if let Some((_, output)) = results.iter().rfind(ends_run) {
            return self.finish(output.clone()).await;
        }
        let is_failure = |(_, output): &&(Call, Output)| {
            output.error_class().is_some_and(|class| !BLAMELESS_ERRORS.contains(&class))
        };
        let failures: Vec<_> = results.iter().filter(is_failure).collect();
        self.failing_steps = if failures.is_empty() { 0 } else { self.failing_steps + 1 };
        let fatal = failures.iter().find(|(_, output)| output.error_class() == Some("fatal"));
        let Some((call, output)) = fatal
            .or(failures.first().filter(|_| self.failing_steps > self.workflow.max_tool_errors))
        else {
            self.state.stage = Stage::Asking;
            return Ok(());
        };
        let mut cause = output.content.clone();
        clip(&mut cause, QUOTED_ERROR_BYTES);
        let recovery = &self.workflow.recovery;
        if !recovery.rollback_step || self.rollbacks >= recovery.max_rollbacks {
            let how = if fatal.is_some() {
                "fatally".to_owned()
            } else {
                format!("in the last of {} failing steps in a row", self.failing_steps)
            };
            let message = format_args!("`{}` failed {how}: {cause}", call.name);
            return Err(
                Error::new(ErrorKind::ToolFailed, message).with_details(json!({"call": call}))
            );
        }
        (self.rollbacks, self.failing_steps) = (self.rollbacks + 1, 0);
        let tools: Vec<_> = results
            .iter()
            .filter(|(_, output)| output.is_error)
            .map(|(call, _)| call.name.clone())
            .collect();
        let text = self
            .notice(json!({"code": "rolled-back", "tools": tools.join(", "), "error": cause}))
            .await;
        (self.observer)(&Event::RolledBack { tools });
        self.record(Record::RolledBack { text }).await
    }

    /// Does `work`, which is so many `calls` that may change files.
    pub(super) async fn tracked<T>(
        &self,
        calls: usize,
        work: impl Future<Output = T>,
    ) -> Result<T, Error> {
        match self.tracking.as_ref().filter(|_| calls > 0) {
            Some(tracking) => tracking.during(calls, work).await,
            None => Ok(work.await),
        }
    }

    pub(super) async fn record(&mut self, record: Record) -> Result<(), Error> {
        self.store(&record).await?;
        self.state.apply(record);
        Ok(())
    }

    /// Leaves the state alone.
    pub(super) async fn store(&self, record: &Record) -> Result<(), Error> {
        self.hooks.recorded(&|| json!(record));
        match &self.session {
            Some(session) => session.append(record.clone()).await,
            None => Ok(()),
        }
    }

    /// The request as the plugins see it between two inferences.
    pub(super) fn request(&self) -> Request {
        self.request_with(&self.plan.system)
    }

    pub(super) fn request_with(&self, system: &str) -> Request {
        let mut conversation = self.state.conversation.clone();
        let system = (!system.is_empty()).then(|| Message::new(Source::System, system).into());
        conversation.lazy_messages_mut().splice(..0, system);
        let facts = Facts {
            attempt: 1,
            parallel_calls: self
                .workflow
                .sampling
                .get("parallel_tool_calls")
                .is_none_or(|allowed| *allowed != false),
            after_user: self.state.after_user,
            prompted: self.backends.main.first_backend().config.prompted,
            workflow: Some(self.plan.rules.clone()),
            ..Facts::default()
        };
        Request {
            tools: Arc::clone(&self.offer.callable),
            conversation,
            facts,
            ..Request::default()
        }
    }

    pub(super) fn scope(&self) -> CallScope {
        self.scope_that(false)
    }

    /// One that `approves` asks nobody about a call or a command.
    pub(super) fn scope_that(&self, approves: bool) -> CallScope {
        let session = ContextSession {
            approves,
            tracking: self.tracking.clone(),
            user: Arc::clone(&self.tool_session),
            tokens_remaining: self.gauge.spare_tokens(&self.state.conversation),
            wants_new_context: Arc::clone(&self.wants_new_context),
        };
        let (toolbox, index) = (Arc::clone(&self.runner.toolbox), Arc::clone(&self.plan.index));
        let state = Arc::clone(&self.environment);
        CallScope::new(toolbox, index, state, Arc::new(session), self.request(), self.ids.clone())
    }

    pub(super) fn inference_context(&self) -> InferenceContext<'_> {
        InferenceContext {
            breaker: &self.runner.breaker,
            ticket: self.ticket.as_ref(),
            recovery: &self.workflow.recovery,
            observer: self.observer,
            hooks: self.hooks,
            can_shrink: self.can_shrink(),
        }
    }

    pub(super) async fn notice(&self, data: Value) -> String {
        self.runner.toolbox.guard.notice(&data, &Arc::new(self.request())).await
    }
}
