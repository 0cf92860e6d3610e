//! What a binding for another language needs beyond the public API.

use std::sync::Arc;

use async_trait::async_trait;
use forgeguard_core::{
    Conversation, Guard, GuardError, Message, Model, Problem, Reply, Report, Request,
};
use forgeguard_llm::{Credentials, Router};
use forgeguard_tools::{Error, ErrorKind};
use serde_json::Value;

use crate::inference::backend_error;
use crate::{Runner, no_backend};

/// Follows a run more closely than its events do, and may reword what the model is told.
#[async_trait]
#[allow(unused_variables, reason = "the names document the arguments")]
pub trait Hooks: Send + Sync {
    /// Takes each record, in the form that sessions store.
    fn recorded(&self, record: &dyn Fn() -> Value) {}

    /// Learns that a reply begins, perhaps in place of one that broke off.
    fn asking(&self) {}

    /// Takes the reply so far, each time that it has grown, and once more when it is whole.
    fn replying(&self, reply: &Reply, is_whole: bool) {}

    /// May shorten the copy of the conversation that is about to be sent.
    fn sending(&self, conversation: &mut Conversation) {}

    /// Takes a refused reply and the nudges after it, before the model is asked again.
    async fn refused(&self, messages: &mut [Message], problems: &[&Problem]) {}

    /// The words of a warning about the context, or `None` for no warning.
    async fn warning(&self, text: String, tokens: usize, budget: usize) -> Option<String> {
        Some(text)
    }

    /// Takes the sizes of the conversation around a compaction, as `[before, after]`.
    fn compacted(&self, tokens: [usize; 2], messages: [usize; 2], budget: Option<usize>) {}
}

pub(crate) struct NoHooks;

impl Hooks for NoHooks {}

impl Runner {
    /// The guard of its runs.
    pub fn guard(&self) -> &Guard {
        &self.toolbox.guard
    }

    /// Asks the model once, and shows `hooks` the reply, unchecked.
    pub async fn infer(&self, mut request: Request, hooks: &dyn Hooks) -> Result<(), Error> {
        let destination = &self.backends.as_ref().ok_or_else(no_backend)?.main;
        let mut router =
            Router::without_client(destination, &request).await.map_err(backend_error)?;
        request.facts.after_user = request.conversation.after_user();
        self.guard().send(&request, &mut router, &mut Report::default()).await.map_err(
            |error| match error {
                GuardError::Model(error) => backend_error(error),
                GuardError::Prepare(error) => Error::new(ErrorKind::Plugin, error),
                GuardError::Validator(fault) => Error::validator(fault),
                GuardError::Exhausted(_) => Error::new(ErrorKind::InvalidReplies, "no reply"),
            },
        )?;
        let reply = router.follow_to_end(None, |reply| hooks.replying(reply, false)).await;
        reply.map(|reply| hooks.replying(&reply, true)).map_err(backend_error)
    }

    /// The size of the model's context, if the settings or the backend tell it.
    pub async fn context_tokens(&self) -> Result<Option<u64>, Error> {
        let destination = &self.backends.as_ref().ok_or_else(no_backend)?.main;
        let (backend, credentials) = (Arc::clone(destination.backend()), Credentials::default());
        let model = destination.served_model(&credentials).await.map_err(backend_error)?;
        Ok(backend.context(&model, &credentials).await.map(|(tokens, _)| tokens))
    }
}
