//! What a plugin's tool may ask of the runner while it runs.

use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use forgeguard_core::{Conversation, Facts, Need, Output, Request};
use forgeguard_sandbox::{McpQuery, Services};

use super::CallScope;
use crate::{Proposal, Question, ToolEntry, ToolIndex};

pub(super) struct ToolServices {
    scope: CallScope,
    /// The scope of the calls that the tool itself makes, and the conversation with those calls in its log.
    inner: OnceLock<(CallScope, Mutex<Conversation>)>,
}

impl ToolServices {
    pub(super) fn new(scope: CallScope) -> Self {
        Self { scope, inner: OnceLock::new() }
    }

    fn inner(&self) -> &(CallScope, Mutex<Conversation>) {
        self.inner.get_or_init(|| {
            let CallScope { index, request, .. } = &self.scope;
            let ends_run = |tool: &ToolEntry| {
                tool.spec.answer_argument().is_some()
                    || request
                        .facts
                        .workflow
                        .iter()
                        .any(|rules| rules.terminal_tools.contains(&tool.spec.name))
            };
            let calls_tools = |tool: &ToolEntry| {
                tool.plugin().is_some_and(|plugin| plugin.needs.contains(&Need::Tools))
            };
            let index = ToolIndex::new(
                index
                    .tools
                    .iter()
                    .filter(|tool| !ends_run(tool) && !calls_tools(tool))
                    .cloned()
                    .collect(),
            );

            // `after_user` keeps a script's repeated calls from being taken for a model that is stuck.
            let facts = Facts { after_user: true, for_program: true, ..request.facts.clone() };
            let conversation = Mutex::new(request.conversation.clone());
            let request =
                Arc::new(Request { tools: Arc::clone(&index.set), facts, ..Request::default() });
            (CallScope { index, request, ..self.scope.clone() }, conversation)
        })
    }
}

#[async_trait]
impl Services for ToolServices {
    async fn approve_command(
        &self,
        script: &str,
        folder: Option<&Path>,
        cause: String,
        reason: Option<String>,
    ) -> Result<(), String> {
        let what = format!("this command ({cause})");
        let why = reason.iter().fold(cause, |cause, reason| {
            format!("{cause}; the model says {:?}", format!("{reason:.500}"))
        });
        self.scope
            .require_approval(
                &Proposal::Command { script: script.into(), folder: folder.map(Into::into), why },
                &what,
            )
            .await
    }

    async fn update_plan(&self, plan: &str) -> Result<(), String> {
        let plan =
            serde_json::from_str(plan).map_err(|error| format!("The plan is wrong: {error}."))?;
        self.scope.session.update_plan(&plan).await;
        Ok(())
    }

    async fn ask(
        &self,
        questions: &str,
        timeout: Option<Duration>,
    ) -> Result<Option<Vec<String>>, String> {
        let questions: Vec<Question> = serde_json::from_str(questions)
            .map_err(|error| format!("The questions are wrong: {error}."))?;
        let asking = async {
            let mut answers = Vec::new();
            for question in &questions {
                answers.push(
                    self.scope
                        .session
                        .ask(question)
                        .await
                        .ok_or("Nobody has answered. Go on without, or stop.")?,
                );
            }
            Ok(answers)
        };
        tokio::time::timeout(timeout.unwrap_or(Duration::MAX), asking).await.ok().transpose()
    }

    fn tokens_remaining(&self) -> Option<u64> {
        self.scope.session.tokens_remaining()
    }

    async fn new_context(&self) -> Result<(), String> {
        self.scope
            .session
            .new_context()
            .await
            .then_some(())
            .ok_or_else(|| "The caller keeps this conversation, and does not renew it.".into())
    }

    fn installable(&self) -> String {
        self.scope.toolbox.limits.catalog_json()
    }

    fn mcp_servers(&self) -> Vec<String> {
        self.scope.toolbox.servers.names()
    }

    async fn query_mcp(&self, server: &str, query: McpQuery) -> Result<String, String> {
        let servers = &self.scope.toolbox.servers;
        match query {
            McpQuery::Resources(cursor) => servers.list_resources(server, cursor).await,
            McpQuery::Templates(cursor) => servers.list_templates(server, cursor).await,
            McpQuery::Read(uri) => servers.read_resource(server, uri).await,
        }
    }

    fn tool_names(&self) -> Vec<String> {
        self.inner().0.index.set.specs().map(|tool| tool.name.clone()).collect()
    }

    async fn call_tool(&self, name: &str, arguments: &str) -> Output {
        let (scope, conversation) = self.inner();
        scope.call_and_log(name, arguments, conversation).await
    }
}
