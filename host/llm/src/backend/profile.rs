//! What is known about each of a backend's models: what the server tells, and what its refusals have shown.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use forgeguard_core::ToolSupport;
use quick_cache::sync::Cache;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

use super::Backend;
use crate::{BackendError, BackendKind, Credentials};

/// A server may be started again with another model under the same name.
const LIFETIME: Duration = Duration::from_secs(60);
/// The same may go for its flags, which it does not tell.
const LESSON_LIFETIME: Duration = Duration::from_secs(3600);
/// For a server that was busy, or did not take the client's key.
const UNSURE_LIFETIME: Duration = Duration::from_secs(10);
/// Requests wait for the answer.
pub(super) const PATIENCE: Duration = Duration::from_secs(2);
/// Clients choose the names of models.
const MAX_MODELS: usize = 256;
const MAX_NAME_BYTES: usize = 256;

/// What is known about one model on one backend.
#[derive(Clone, Default)]
pub struct Profile {
    /// The kind of server that it has turned out to be.
    pub kind: Option<&'static BackendKind>,
    /// The size of its context.
    pub context_tokens: Option<u64>,
    /// The largest context that Ollama could give it.
    pub trained_tokens: Option<u64>,
    /// What it can be shown of tools.
    pub tool_support: ToolSupport,
    pub(crate) quirks: &'static [&'static str],
    /// What the backend has said when it refused a request, by the phrase that a preparer knows.
    pub(crate) refusals: BTreeMap<String, String>,
    /// The number of tokens that the prompt and `max_tokens` must stay within together, on a server that insists.
    pub(crate) shared_limit: Option<u64>,
}

#[derive(Default)]
struct Entry {
    profile: Arc<Profile>,
    expires: Option<Instant>,
    /// What the server has last told, and since when.
    told: Option<(Option<u64>, ToolSupport, Instant)>,
}

impl Entry {
    /// What has been learnt stays while the server tells the same. An Ollama that has unloaded the model tells no size.
    fn update(&mut self, told: Profile) {
        let is_same = self.told.is_some_and(|(tokens, support, since)| {
            told.context_tokens.or(tokens) == tokens
                && told.tool_support == support
                && since.elapsed() < LESSON_LIFETIME
        });
        if !is_same {
            self.told = Some((told.context_tokens, told.tool_support, Instant::now()));
            self.profile = told.into();
        }
    }
}

pub(super) struct Profiles(Cache<String, Arc<Mutex<Entry>>>);

impl Default for Profiles {
    fn default() -> Self {
        Self(Cache::new(MAX_MODELS))
    }
}

impl Profiles {
    fn entry(&self, model: &str) -> Arc<Mutex<Entry>> {
        let name = &model[..model.floor_char_boundary(MAX_NAME_BYTES)];
        let Ok(entry) =
            self.0.get_or_insert_with(name, || Ok::<_, std::convert::Infallible>(Arc::default()));
        entry
    }
}

impl Backend {
    /// What is known about `model`. The server is asked at most once a minute, and if it fails, the last answer stands.
    pub async fn profile(&self, model: &str, credentials: &Credentials) -> Arc<Profile> {
        let entry = self.profiles.entry(model);
        let mut entry = entry.lock().await;
        if entry.expires.is_none_or(|time| time <= Instant::now()) {
            let lifetime = match timeout(PATIENCE, self.describe(model, credentials)).await {
                Ok(Ok(profile)) => {
                    entry.update(profile);
                    LIFETIME
                }
                Ok(Err(BackendError::Connection(_))) => Duration::ZERO,
                _ if entry.profile.quirks.is_empty() => {
                    Arc::make_mut(&mut entry.profile).quirks = self.capabilities().quirks;
                    UNSURE_LIFETIME
                }
                _ => UNSURE_LIFETIME,
            };
            entry.expires = Some(Instant::now() + lifetime);
        }
        Arc::clone(&entry.profile)
    }

    /// The size of the context, and who has told it.
    pub async fn context(
        &self,
        model: &str,
        credentials: &Credentials,
    ) -> Option<(u64, &'static str)> {
        Some(match self.config.window {
            Some(tokens) if self.config.is_managed => (tokens, "managed_backend"),
            Some(tokens) => (tokens, "operator_config"),
            None => (self.profile(model, credentials).await.context_tokens?, "backend_metadata"),
        })
    }

    /// Keeps what refusals have shown.
    pub(crate) async fn remember(&self, model: &str, profile: Arc<Profile>) {
        self.profiles.entry(model).lock().await.profile = profile;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_lesson_lasts_until_the_server_changes_or_an_hour_has_passed() {
        let told = |context_tokens| Profile { context_tokens, ..Profile::default() };
        for (next, seconds, is_kept) in [
            (Some(8192), 60, true),
            (None, 60, true),
            (Some(4096), 60, false),
            (Some(8192), 3600, false),
        ] {
            let mut entry = Entry::default();
            entry.update(told(Some(8192)));
            Arc::make_mut(&mut entry.profile).shared_limit = Some(1);
            tokio::time::advance(Duration::from_secs(seconds)).await;
            entry.update(told(next));
            assert_eq!(entry.profile.shared_limit.is_some(), is_kept, "{next:?} {seconds}");
        }
    }
}
