//! `GET /forge/usage`: how full the context was in the last request.

use std::sync::{Mutex, MutexGuard, PoisonError};

use forgeguard_llm::{Backend, Credentials};
use http::HeaderMap;
use serde_json::{Value, json};

/// A size of the context that the backend need not be asked for.
#[derive(Debug, Clone, Copy)]
pub enum Window {
    /// That of a backend which the proxy has started.
    Managed(u64),
    /// The operator's word.
    Configured(u64),
}

/// A request that is under way.
#[derive(Clone)]
pub(crate) struct Observation {
    pub(crate) model: String,
    /// The id and its source.
    pub(crate) session: Option<(String, &'static str)>,
    pub(crate) credentials: Credentials,
    /// No other caller is shown it.
    pub(crate) caller: Option<String>,
}

#[derive(Default)]
pub(crate) struct Usage {
    pub(crate) window: Option<Window>,
    last: Mutex<Option<(Observation, u64, jiff::Timestamp)>>,
}

pub(crate) fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok().map(str::trim).filter(|value| !value.is_empty())
}

/// A subagent's context is not the one that the user is watching.
pub(crate) fn is_from_subagent(headers: &HeaderMap) -> bool {
    ["x-claude-code-agent-id", "x-claude-code-parent-agent-id"]
        .iter()
        .any(|name| header(headers, name).is_some())
}

/// The size of the prompt, if this piece of a relayed answer has the usage. Inside a string the
/// quotes would be escaped.
pub(crate) fn find_tokens(json: &[u8]) -> Option<u64> {
    let count = |key: &str| {
        let rest =
            json[memchr::memmem::rfind(json, key.as_bytes())? + key.len()..].trim_ascii_start();
        let digits = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
        std::str::from_utf8(&rest[..digits]).ok()?.parse::<u64>().ok()
    };
    let cached = || {
        [r#""cache_read_input_tokens":"#, r#""cache_creation_input_tokens":"#]
            .into_iter()
            .filter_map(count)
    };
    count(r#""prompt_tokens":"#)
        .or_else(|| Some(cached().fold(count(r#""input_tokens":"#)?, u64::saturating_add)))
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Usage {
    /// A reply that does not count its tokens clears the snapshot.
    pub(crate) fn record(&self, observation: Option<Observation>, tokens: Option<u64>) {
        if let Some(observation) = observation {
            *lock(&self.last) = tokens.map(|tokens| (observation, tokens, jiff::Timestamp::now()));
        }
    }

    pub(crate) async fn snapshot(&self, backend: &Backend, asker: Option<&str>) -> Option<Value> {
        let last = lock(&self.last).clone().filter(|(last, ..)| last.caller.as_deref() == asker);
        let (Observation { model, session, credentials, .. }, tokens, time) = last?;
        let (window, source) = match self.window {
            Some(Window::Managed(window)) => (window, "managed_backend"),
            Some(Window::Configured(window)) => (window, "operator_config"),
            None => {
                (backend.profile(&model, &credentials).await.context_tokens?, "backend_metadata")
            }
        };
        let mut snapshot = json!({
            "current_usage_tokens": tokens,
            "context_window_tokens": window,
            "usage_percent": 100.0 * tokens as f64 / window as f64,
            "model": model,
            "context_window_source": source,
            "observed_at": format!("{time:.3}"),
        });
        if let Some((id, source)) = session {
            snapshot["session"] = json!({"id": id, "source": source});
        }
        Some(snapshot)
    }
}
