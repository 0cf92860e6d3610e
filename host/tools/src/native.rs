//! Tools that are closures of the embedding program, and calls as such a program sees them.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use forgeguard_core::{Call, Output, ToolSpec};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A call that has passed the validators.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ToolCall {
    /// Pairs the call with its result.
    pub id: String,
    /// The tool.
    pub name: String,
    /// An object that fits the tool's schema.
    pub arguments: Value,
}

impl ToolCall {
    #[doc(hidden)]
    pub fn of(Call { id, name, arguments, .. }: &Call) -> Self {
        Self {
            id: id.clone(),
            name: name.clone(),
            arguments: serde_json::from_str(arguments).unwrap_or_default(),
        }
    }
}

/// A tool that runs in your program, outside any sandbox. Its calls still pass the validators, the
/// approval, the filters and the audit log.
#[derive(Clone)]
#[must_use]
pub struct Tool {
    pub(crate) spec: ToolSpec,
    pub(crate) timeout: Option<Duration>,
    work: Arc<dyn Fn(Value) -> BoxFuture<'static, Output> + Send + Sync>,
}

impl Tool {
    /// `work` gets arguments that fit the JSON Schema `parameters`. On a timeout or cancellation its
    /// future is dropped, so it must not block its thread.
    pub fn new<F>(
        name: &str,
        description: &str,
        parameters: Value,
        work: impl Fn(Value) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Output> + Send + 'static,
    {
        let spec = ToolSpec {
            name: name.into(),
            description: description.into(),
            parameters: parameters.to_string(),
            meta: String::new(),
        };
        Self { spec, timeout: None, work: Arc::new(move |arguments| work(arguments).boxed()) }
    }

    /// Says that running a call twice does no more than running it once, so it may be retried.
    pub fn idempotent(self) -> Self {
        Self { spec: self.spec.flagged("idempotent"), ..self }
    }

    /// Lets its calls run at the same time as other such calls.
    pub fn parallel_safe(self) -> Self {
        Self { spec: self.spec.flagged("parallel-safe"), ..self }
    }

    /// Says that it changes nothing, so a call still runs after an earlier one of its step has failed.
    pub fn read_only(self) -> Self {
        Self { spec: self.spec.flagged("read-only"), ..self }
    }

    /// For one call, unless the config sets another. The default is 30 s.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    #[doc(hidden)]
    pub fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    /// `None` if it panicked.
    pub(crate) async fn run(&self, call: &Call) -> Option<Output> {
        AssertUnwindSafe(async { (self.work)(ToolCall::of(call).arguments).await })
            .catch_unwind()
            .await
            .ok()
    }
}

impl fmt::Debug for Tool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Tool").field(&self.spec.name).finish()
    }
}
