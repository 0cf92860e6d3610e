//! The rows of `docs/limits.md` that no other test reaches: at the limit, and just past it.

mod files;
mod mcp;
mod proxy;
mod replies;
mod runs;
mod sandbox;
mod timeouts;
mod tools;

use serde_json::Value;

use crate::support::{Bench, Setup, assert_has};

/// Large values on a busy machine must not turn into a fault of a validator or a filter.
const PATIENT: &str = "plugins.call-check.timeout_ms = 60_000\nplugins.policy.timeout_ms = 60_000\n\
    plugins.grounding.timeout_ms = 60_000\nplugins.loops.timeout_ms = 60_000\n\
    plugins.redact.timeout_ms = 60_000\nplugins.limit-output.timeout_ms = 60_000\n";

/// With the folder `w` to work in.
async fn bench(setup: Setup, config: &str) -> Bench {
    let config = format!("workspace = 'w'\nallow_write = ['w']\n{PATIENT}{config}");
    Bench::with(setup.file("w/a", "a"), &config).await
}

impl Bench {
    /// The content of a call that must succeed.
    async fn text(&self, tool: &str, arguments: Value) -> String {
        let output = self.call(tool, arguments).await;
        assert!(!output.is_error, "{tool}: {:.500}", output.content);
        output.content
    }

    /// A call works with the `arguments` for `limit`, and with those for one more fails for `cause`.
    async fn refuses_past(
        &self,
        limit: usize,
        cause: &str,
        tool: &str,
        arguments: impl Fn(usize) -> Value,
    ) {
        self.text(tool, arguments(limit)).await;
        let output = self.call(tool, arguments(limit + 1)).await;
        assert!(output.is_error, "{tool} takes more than {limit}");
        assert_has(&output.content, cause);
    }
}

/// Lengthens a file with zeros that take no room.
fn grow(setup: &Setup, path: impl AsRef<std::path::Path>, bytes: usize) {
    let file = std::fs::File::options().create(true).append(true).open(setup.path("").join(path));
    file.unwrap().set_len(bytes as u64).unwrap();
}

/// `inner` within `depth` lists.
fn nested(depth: usize, inner: Value) -> Value {
    (0..depth).fold(inner, |inner, _| Value::Array(vec![inner]))
}
