//! Changes what a request says before any backend gets it. A provider then only puts it in that backend's form.
//!
//! The preparers edit a copy. The client's own request stays as it is, and replies are checked against that.

mod compacting;
mod edit;
mod prompt_mode;
mod trigger;

use std::sync::Arc;

use serde::Serialize;
use serde_json::{Value, json};

use crate::chain::ChainEntry;
use crate::compaction::{BYTES_PER_TOKEN, decoded_size};
use crate::{Action, Chain, Fault, Need, Note, Report, Request};

/// What the preparers are told about the backend. `wit/plugin.wit` documents the JSON form.
#[derive(Debug, Clone, Default, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct BackendInfo {
    /// The kind of server, as `--backend` names it.
    pub kind: &'static str,
    /// The model's name, as the backend is sent it.
    pub model: String,
    /// The size of the model's context, if it is known.
    pub context_tokens: Option<u64>,
    /// What the server gets wrong with no word of refusal.
    pub quirks: &'static [&'static str],
    /// What it has said when it refused a request to this model for its shape, in lower case.
    #[serde(skip)]
    pub refusals: Vec<String>,
    /// What the model can be shown of tools.
    #[serde(skip)]
    pub tool_support: ToolSupport,
    /// Whether the operator wants its tools in the prompt.
    #[serde(skip)]
    pub prompted: bool,
}

/// How much of tool calling a backend and its chat template can show to the model. The rest is put into words.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum ToolSupport {
    /// The tools, the earlier calls and their results.
    #[default]
    Full,
    /// Only the tools.
    NoPastCalls,
    /// None of it.
    None,
}

/// Why a request could not be prepared. It is then not sent.
#[derive(Debug, thiserror::Error)]
pub enum PrepareError {
    /// A preparer gave no answer, and it may have been there to hide something.
    #[error("preparer `{plugin}` {fault}")]
    Preparer {
        /// The preparer's name.
        plugin: String,
        /// What went wrong.
        fault: Fault,
    },
    /// No nudge plugin had this kind of text.
    #[error("no nudge plugin wrote the `{0}` text that prompt mode needs")]
    MissingPromptText(&'static str),
}

/// The two forms of a request that has been prepared.
pub(crate) struct Prepared {
    /// The client's own, with the tools that preparers have added for answering or for themselves.
    pub(crate) checked: Arc<Request>,
    pub(crate) sent: Request,
}

/// One pass of the preparers over a request.
pub(crate) struct Preparation<'a> {
    pub(crate) chain: &'a Chain,
    pub(crate) backend: &'a BackendInfo,
    pub(crate) report: &'a mut Report,
}

impl Preparation<'_> {
    /// The preparers come first, then compaction and prompt mode, and last the preparers that adapt the result to the
    /// backend. `overflows` is `None` for no compaction.
    pub(crate) async fn prepare(
        mut self,
        client: &Request,
        overflows: Option<u32>,
    ) -> Result<Prepared, PrepareError> {
        let (chain, mut checked) = (self.chain, client.clone());
        checked.facts.prompted |= self.backend.prompted;
        let needs_prompt =
            self.backend.tool_support == ToolSupport::None && !client.tools.is_empty();
        if needs_prompt && !std::mem::replace(&mut checked.facts.prompted, true) {
            self.note("prompt-mode");
        }
        let mut sent = checked.clone();
        for entry in &chain.preparers {
            self.call(entry, &mut sent, &mut checked).await?;
        }
        if let Some(overflows) = overflows {
            let (before, tokens) = (sent.clone(), self.backend.context_tokens);
            if compacting::compact(&mut sent, tokens, overflows, chain, self.report).await {
                self.report.record(
                    "guard",
                    Action::Prepared { edits: 1, saved_tokens: saved_tokens(&before, &sent) },
                );
                self.note("compacted-history");
            }
        }
        if sent.facts.prompted {
            prompt_mode::spell_out_tools(&mut sent, chain, self.report).await?;
        }
        self.adapt(&mut sent, &mut checked).await?;
        Ok(Prepared { checked: checked.into(), sent })
    }

    /// The last part of [`Self::prepare`], which the messages of a retry need too.
    pub(crate) async fn adapt(
        &mut self,
        sent: &mut Request,
        checked: &mut Request,
    ) -> Result<(), PrepareError> {
        if sent.facts.prompted || self.backend.tool_support != ToolSupport::Full {
            prompt_mode::spell_out_steps(sent, self.chain, self.report).await?;
        }
        for entry in &self.chain.adapters {
            self.call(entry, sent, checked).await?;
        }
        Ok(())
    }

    /// Calls a preparer if the request is one for it, and makes its edits.
    async fn call(
        &mut self,
        entry: &ChainEntry,
        sent: &mut Request,
        checked: &mut Request,
    ) -> Result<(), PrepareError> {
        let (about, backend) = (entry.about(), self.backend);
        let is_known =
            |refusal: &&String| about.refusals.iter().any(|phrase| refusal.contains(phrase));
        let refusals: Vec<_> = backend.refusals.iter().filter(is_known).collect();
        if refusals.is_empty()
            && !about.triggers.iter().any(|trigger| trigger::fires(trigger, sent, backend))
        {
            return Ok(());
        }
        // Few requests get here, and this future would make all of theirs larger.
        Box::pin(self.edit(entry, refusals, sent, checked)).await
    }

    async fn edit(
        &mut self,
        entry: &ChainEntry,
        refusals: Vec<&String>,
        sent: &mut Request,
        checked: &mut Request,
    ) -> Result<(), PrepareError> {
        let (about, backend) = (entry.about(), self.backend);
        // A refusal may quote a conversation.
        let refusals =
            if about.needs.contains(&Need::Conversation) { refusals } else { Vec::new() };
        let input =
            json!({"backend": backend, "refusals": refusals, "parameters": parameters(sent)})
                .to_string();
        let before = Arc::new(sent.clone());
        let applied = entry.plugin.prepare(&input, &before).await.and_then(|answer| {
            Ok((edit::apply(&answer.value, sent, checked).map_err(Fault::Nonsense)?, answer.notes))
        });
        let (edits, notes) = applied.map_err(|fault| {
            entry.record_fault(fault.clone(), self.report);
            PrepareError::Preparer { plugin: about.name.clone(), fault }
        })?;
        if edits > 0 {
            entry.record(
                Action::Prepared { edits, saved_tokens: saved_tokens(&before, sent) },
                self.report,
            );
        }
        entry.record_notes(notes, self.report);
        Ok(())
    }

    fn note(&mut self, code: &str) {
        self.report
            .record("guard", Action::Noted(Note { code: code.to_owned(), message: String::new() }));
    }
}

fn saved_tokens(before: &Request, after: &Request) -> usize {
    let has_new_messages = !before.conversation.is_same(&after.conversation);
    let bytes = |request: &Request| {
        let messages =
            has_new_messages.then(|| request.conversation.messages().map(decoded_size).sum());
        request.tools.bytes() + messages.unwrap_or(0)
    };
    (bytes(before).saturating_sub(bytes(after)) as f64 / BYTES_PER_TOKEN) as usize
}

fn parameters(request: &Request) -> Value {
    let parameters = request.extra.iter().filter(|(name, _)| *name != "tools");
    parameters
        .map(|(name, json)| (name, serde_json::from_slice::<Value>(json).unwrap_or_default()))
        .collect()
}
