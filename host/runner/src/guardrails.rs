//! The guard for a loop that someone else runs.

use std::sync::Arc;
use std::time::Instant;

use forgeguard_core::{
    Call, CallLog, CheckOutcome, Conversation, Facts, Output, Reply, Report, Request, ToolSet,
    WorkflowRules,
};
use forgeguard_llm::ClientRequest;
use forgeguard_llm::chat::check;
use forgeguard_tools::{Error, Ids, SourceFile, ToolCall, random_id};
use serde_json::{Value, json};

use crate::Runner;
use crate::workflow::check_rules;

/// What to do about a reply. Messages are in the form of the Chat Completions API.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's line explains its fields")]
pub enum Check {
    /// Add `message` to the conversation, run `calls`, and [`record`](Guardrails::record) each.
    #[non_exhaustive]
    Execute { message: Value, calls: Vec<ToolCall> },
    /// The model has answered with `text`, which `message` holds.
    #[non_exhaustive]
    Answer { message: Value, text: String },
    /// Ask again, with `append` after the conversation. It covers all attempts at this turn, so it
    /// replaces an earlier one.
    #[non_exhaustive]
    Retry { append: Vec<Value> },
    /// The retries are spent.
    #[non_exhaustive]
    Fatal { reason: String },
}

/// The guardrails for one task. You ask the model and run the tools.
#[must_use]
pub struct Guardrails<'a> {
    runner: &'a Runner,
    tools: Arc<ToolSet>,
    rules: WorkflowRules,
    conversation: Conversation,
    /// The replies since the last accepted one.
    attempts: Vec<Reply>,
    recorded: Vec<(Call, Output)>,
    after_user: bool,
    id: String,
}

impl<'a> Guardrails<'a> {
    #[doc(hidden)]
    pub fn new(runner: &'a Runner, tools: &Value) -> Result<Self, Error> {
        let tools =
            Arc::new(check::read_tools(tools).map_err(|error| Error::config(error.message()))?);
        runner.toolbox.warn_of_idle_rules(tools.specs());
        let (rules, attempts, recorded) = Default::default();
        let conversation = Conversation::with_call_log(CallLog::default());
        Ok(Self {
            runner,
            tools,
            rules,
            conversation,
            attempts,
            recorded,
            after_user: true,
            id: random_id(),
        })
    }

    /// Holds the terminal tools back until this one has succeeded.
    pub fn required_step(mut self, tool: &str) -> Self {
        self.rules.required_steps.push(tool.to_owned());
        self
    }

    /// The task ends with this tool, and so not with text.
    pub fn terminal_tool(mut self, tool: &str) -> Self {
        self.rules.terminal_tools.push(tool.to_owned());
        self
    }

    /// Holds `tool` back until `needed` has succeeded, with the same value for `match_arg` if given.
    pub fn prerequisite(mut self, tool: &str, needed: &str, match_arg: Option<&str>) -> Self {
        self.rules.add_prerequisite(tool, needed, match_arg);
        self
    }

    /// Shows the validators the conversation, which is the `messages` that you send to the model, without any `append`.
    /// Call it before each [`check`](Self::check) if a plugin reads the conversation, since that is empty otherwise.
    pub fn set_messages(&mut self, messages: &Value) -> Result<(), Error> {
        let client = ClientRequest::from_json(&json!({"messages": messages}));
        let client = client.map_err(|error| Error::config(error.message()))?;
        self.conversation.set_messages(client.request.conversation);
        Ok(())
    }

    /// Judges the model's reply: a completion, one of its choices, or just the message. The last
    /// has no `finish_reason`, so a call that was cut off is harder to tell.
    pub async fn check(&mut self, reply: &Value) -> Result<Check, Error> {
        let names: Vec<_> = self.tools.specs().map(|tool| tool.name.as_str()).collect();
        check_rules(&self.rules, &names, self.runner.has_policy, &SourceFile::default())?;
        if !self.recorded.is_empty() {
            self.conversation.log_step(
                std::mem::take(&mut self.after_user),
                &std::mem::take(&mut self.recorded),
            );
        }
        let mut attempts = self.attempts.clone();
        attempts.push(check::read_reply(reply).map_err(|error| Error::config(error.message()))?);
        let facts = Facts {
            parallel_calls: true,
            after_user: self.after_user,
            workflow: Some(self.rules.clone()),
            ..Facts::default()
        };
        let request = Request {
            tools: Arc::clone(&self.tools),
            conversation: self.conversation.clone(),
            facts,
            ..Request::default()
        };
        let (mut report, start) = (Report::default(), Instant::now());
        let checked = self
            .runner
            .toolbox
            .guard
            .check(request, &attempts, &mut report)
            .await
            .map_err(Error::validator);
        if let Some(audit) = &self.runner.toolbox.audit {
            let error = checked.is_err().then(|| "unjudged".to_owned());
            audit.reply(
                &Ids::fresh(Some(&self.id)),
                &report,
                start.elapsed(),
                None,
                error,
                || json!({"reply": reply}),
            );
        }
        self.attempts.clear();
        Ok(match checked? {
            CheckOutcome::Accepted(delivery) if delivery.calls.is_empty() => Check::Answer {
                message: check::accepted_json(&delivery),
                text: delivery.text.prose,
            },
            CheckOutcome::Accepted(delivery) => Check::Execute {
                message: check::accepted_json(&delivery),
                calls: delivery.calls.iter().map(ToolCall::of).collect(),
            },
            CheckOutcome::Retry(messages) => {
                self.attempts = attempts;
                Check::Retry { append: messages.iter().map(check::message_json).collect() }
            }
            CheckOutcome::Exhausted => Check::Fatal {
                reason: report
                    .last_problems()
                    .map(|problem| &*problem.message)
                    .collect::<Vec<_>>()
                    .join("\n"),
            },
        })
    }

    /// Takes note of a call's result, and says whether that has ended the task.
    pub fn record(
        &mut self,
        ToolCall { id, name, arguments, .. }: &ToolCall,
        output: &Output,
    ) -> bool {
        let call = Call {
            id: id.clone(),
            name: name.clone(),
            arguments: arguments.to_string(),
            ..Call::default()
        };
        self.recorded.push((call, output.clone()));
        !output.is_error && self.rules.terminal_tools.contains(name)
    }
}

impl std::fmt::Debug for Guardrails<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Guardrails").finish_non_exhaustive()
    }
}
