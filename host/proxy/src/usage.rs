//! `GET /forge/usage`: how full the context was in the last request.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use forgeguard_core::Caller;
use forgeguard_llm::{Backend, ClientRequest, Credentials, Exchange};
use http::HeaderMap;
use serde_json::{Value, json};

/// Whose request it is.
#[derive(Clone)]
pub(crate) struct Asker {
    /// The id and its source.
    session: Option<(String, &'static str)>,
    /// No other caller is shown it.
    caller: Option<String>,
}

/// A request, and where it was answered.
#[derive(Clone)]
pub(crate) struct Observation {
    asker: Asker,
    backend: Arc<Backend>,
    model: String,
    credentials: Credentials,
}

#[derive(Default)]
pub(crate) struct Usage {
    last: Mutex<Option<(Observation, u64, jiff::Timestamp)>>,
}

impl Asker {
    /// `None` for a subagent, whose context is not the one that the user is watching.
    pub(crate) fn of(
        client: &ClientRequest,
        headers: &HeaderMap,
        caller: Option<&Caller>,
    ) -> Option<Self> {
        let header = |name: &str| {
            headers.get(name)?.to_str().ok().map(str::trim).filter(|value| !value.is_empty())
        };
        let agents = ["x-claude-code-agent-id", "x-claude-code-parent-agent-id"];
        if agents.into_iter().any(|name| header(name).is_some()) {
            return None;
        }
        let litellm = || {
            let id = client.parameter::<String>("litellm_session_id").ok()??;
            Some((id, "litellm")).filter(|(id, _)| !id.trim().is_empty())
        };
        let session = header("x-claude-code-session-id").map(|id| (id.to_owned(), "claude_code"));
        Some(Self {
            session: session.or_else(litellm),
            caller: caller.map(|caller| caller.name.clone()),
        })
    }

    pub(crate) fn at(self, exchange: &Exchange) -> Observation {
        let (backend, credentials) = exchange.server();
        Observation {
            asker: self,
            backend: Arc::clone(backend),
            model: exchange.model().to_owned(),
            credentials: credentials.clone(),
        }
    }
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

    pub(crate) async fn snapshot(&self, caller: Option<&str>) -> Option<Value> {
        let last =
            lock(&self.last).clone().filter(|(last, ..)| last.asker.caller.as_deref() == caller);
        let (Observation { asker, backend, model, credentials }, tokens, time) = last?;
        let (window, source) = backend.context(&model, &credentials).await?;
        let mut snapshot = json!({
            "current_usage_tokens": tokens,
            "context_window_tokens": window,
            "usage_percent": 100.0 * tokens as f64 / window as f64,
            "model": model,
            "context_window_source": source,
            "observed_at": format!("{time:.3}"),
        });
        if let Some((id, source)) = asker.session {
            snapshot["session"] = json!({"id": id, "source": source});
        }
        Some(snapshot)
    }
}
