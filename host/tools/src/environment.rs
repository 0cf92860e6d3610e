//! Tools for a loop that is not ours.

use std::sync::{Arc, Mutex};

use forgeguard_core::{Caller, Conversation, Output, ToolSpec};
use forgeguard_sandbox::{PluginState, ToolSource};
use serde_json::{Value, json};

use crate::audit::random_id;
use crate::scope::{CallScope, EnvironmentState};
use crate::{Ids, ToolEntry, ToolSession, Toolbox, name_matches};

/// The tools for one conversation. It keeps their processes, paused cells and added permissions, and
/// knows which calls have succeeded. Dropping it, with its clones, ends the processes.
#[derive(Clone)]
pub struct Environment {
    toolbox: Arc<Toolbox>,
    session: Arc<dyn ToolSession>,
    state: Arc<EnvironmentState>,
    /// It has a call log, and no messages.
    conversation: Arc<Mutex<Conversation>>,
    /// Ties its lines in the audit log together.
    id: String,
    caller: Option<Caller>,
}

impl Toolbox {
    /// The tools for one conversation of a caller's own loop.
    pub fn environment(self: &Arc<Self>, session: Arc<dyn ToolSession>) -> Environment {
        self.warn_of_idle_rules(std::iter::empty());
        let (state, conversation) = Default::default();
        Environment {
            toolbox: Arc::clone(self),
            session,
            state,
            conversation,
            id: random_id(),
            caller: None,
        }
    }
}

impl Environment {
    /// The same environment, with calls that speak to `session`.
    #[must_use]
    pub fn with_tool_session(self, session: impl ToolSession + 'static) -> Self {
        Self { session: Arc::new(session), ..self }
    }

    /// The same environment, for the holder of a key.
    #[doc(hidden)]
    #[must_use]
    pub fn with_caller(self, caller: Option<Caller>) -> Self {
        Self { caller, ..self }
    }

    /// The same environment, after its plugins have been reloaded.
    #[doc(hidden)]
    #[must_use]
    pub fn with_toolbox(self, toolbox: Arc<Toolbox>) -> Self {
        Self { toolbox, ..self }
    }

    /// Whether a call to `tool` could succeed here, as far as the grants and the caller's key go.
    #[doc(hidden)]
    pub fn can_use(&self, tool: &ToolEntry) -> bool {
        let allowed = self.caller.as_ref().and_then(|caller| caller.allowed_tools.as_ref());
        let was_granted = |plugin: &ToolSource| {
            plugin.lack(&PluginState::default()).is_some()
                && plugin.lack(&self.state.plugin_state).is_none()
        };
        allowed.is_none_or(|names| names.iter().any(|name| name_matches(name, &tool.spec.name)))
            && (tool.lack.is_none() || tool.plugin().is_some_and(was_granted))
    }

    /// The offered tools, as the `tools` of a Chat Completions request. Their names have no dots.
    pub fn tools(&self) -> Value {
        let all = self.toolbox.offered();
        let describe = |tool @ ToolSpec { description, parameters, .. }: &ToolSpec| {
            let (name, parameters) =
                (tool.portable_name(&all), serde_json::from_str::<Value>(parameters).ok());
            json!({"type": "function", "function": {"name": name, "description": description, "parameters": parameters}})
        };
        all.iter().map(describe).collect()
    }

    /// Runs one call, through the validators, the approval and the filters. Dropping the future stops it.
    pub async fn call_tool(&self, name: &str, arguments: &Value) -> Output {
        self.call_as_written(name, &arguments.to_string()).await
    }

    /// The same for arguments as a model wrote them, which may need repair.
    pub async fn call_as_written(&self, name: &str, arguments: &str) -> Output {
        let Self { toolbox, session, state, conversation, id, caller } = self.clone();
        let ids = Ids {
            caller: caller.as_ref().map(|caller| caller.name.clone()),
            ..Ids::fresh(Some(&id))
        };
        let index = toolbox.index();
        let mut request = CallScope::direct_request(&index, Conversation::default());
        // The policy compares whole names, and the config may have patterns or the names that a host sees.
        let meant = |written: Vec<String>| {
            let names = index.tools.iter().map(|tool| &tool.spec.name);
            names
                .filter(|name| written.iter().any(|written| name_matches(written, name)))
                .cloned()
                .collect()
        };
        request.facts.caller = caller
            .map(|caller| Caller { allowed_tools: caller.allowed_tools.map(meant), ..caller });
        CallScope::new(toolbox, index, state, session, request, ids)
            .call_and_log(name, arguments, &conversation)
            .await
    }
}

impl std::fmt::Debug for Environment {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Environment").finish_non_exhaustive()
    }
}
