//! Changes what a request says before any backend gets it. A provider then only puts it in that backend's form.
//!
//! The preparers edit a copy. The client's own request stays as it is, and replies are checked against that.

mod edit;
mod prompt_mode;
mod trigger;

use std::sync::Arc;

use serde::Serialize;
use serde_json::{Value, json};

use crate::{Action, Chain, Fault, Report, Request};

/// What the preparers are told about the backend. `wit/plugin.wit` documents the JSON form.
#[derive(Debug, Clone, Default, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct BackendInfo {
    /// The kind of server, as `--backend` names it.
    pub kind: &'static str,
    /// The model's name, as the backend is sent it.
    pub model: String,
    /// The size of the model's context, if the operator has set it or has had the backend started.
    pub context_tokens: Option<u64>,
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

/// Returns the request to send: `request` after each preparer that it triggers, and then after prompt mode.
/// The only change to `request` itself is that it gains the tools for answering that preparers have added.
pub(crate) async fn prepare(
    request: &mut Request,
    chain: &Chain,
    backend: &BackendInfo,
    report: &mut Report,
) -> Result<Request, PrepareError> {
    let mut prepared = request.clone();
    for entry in &chain.preparers {
        let about = entry.about();
        if !about.triggers.iter().any(|trigger| trigger::fires(trigger, &prepared)) {
            continue;
        }
        let input = json!({"backend": backend, "parameters": parameters(&prepared)}).to_string();
        let answer = entry.plugin.prepare(&input, &Arc::new(prepared.clone())).await;
        let applied = answer.and_then(|answer| {
            let count =
                edit::apply(&answer.value, &mut prepared, request).map_err(Fault::Nonsense)?;
            Ok((count, answer.notes))
        });
        let (count, notes) = applied.map_err(|fault| {
            entry.record_fault(fault.clone(), report);
            PrepareError::Preparer { plugin: about.name.clone(), fault }
        })?;
        if count > 0 {
            tracing::debug!("plugin `{}` {}", about.name, Action::Prepared(count));
            entry.record(Action::Prepared(count), report);
        }
        entry.record_notes(notes, report);
    }
    if prepared.facts.prompted {
        prompt_mode::rewrite(&mut prepared, chain, report).await?;
    }
    Ok(prepared)
}

fn parameters(request: &Request) -> Value {
    let parameters = request.extra.iter().filter(|(name, _)| *name != "tools");
    parameters
        .map(|(name, json)| (name, serde_json::from_slice::<Value>(json).unwrap_or_default()))
        .collect()
}
