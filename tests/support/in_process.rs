//! The real guard and the bundled components with no HTTP, for tests that judge many replies.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::{Arc, LazyLock};

use forgeguard_core::{
    Action, Attempt, BackendInfo, Facts, Guard, Listener, Model, Outcome, Progress, Reply, Report,
    Request, Rules, Text, ToolSet, ToolSpec,
};
use forgeguard_sandbox::{Bundled, Grants, Listing, Registry, Sandbox, Setup, Trust};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

const BUNDLED: &[Bundled] = include!(concat!(env!("OUT_DIR"), "/bundled.rs"));

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
static GUARD: LazyLock<Guard> = LazyLock::new(|| {
    let cache = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("forgeguard/compiled");
    let sandbox = Sandbox::new(Some(&cache)).unwrap();
    let setup = Setup {
        shell: None,
        sandbox,
        trust: Trust::All,
        configs: Default::default(),
        tool_grants: Grants::default(),
        secrets: Arc::default(),
    };
    let registry = RUNTIME.block_on(Registry::load(&setup, BUNDLED, &Listing::default()));
    Guard::new(registry.unwrap().chain(), Rules { max_retries: 0, ..Rules::default() })
});

/// What becomes of one reply.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Verdict {
    /// Each is `{"name", "arguments"}`. The text is what the client gets beside them.
    Calls(Vec<Value>, String),
    Text(String),
    /// Calls that are only doubted count as calls, since they are delivered if the model insists.
    Retry,
}

pub(crate) fn text_reply(content: &str) -> Reply {
    Reply { content: content.into(), finish_reason: Some("stop".into()), ..Reply::default() }
}

/// Judges `reply` under the OpenAI-style `tools`, streamed in pieces of these many characters if any.
/// No plugin may fail on it.
pub(crate) fn judge(reply: &Reply, tools: &Value, pieces: &[usize]) -> Verdict {
    let spec = |tool: &Value| ToolSpec {
        name: tool["function"]["name"].as_str().unwrap().into(),
        parameters: tool["function"]["parameters"].to_string(),
        ..ToolSpec::default()
    };
    let tools = Arc::new(ToolSet::new(tools.as_array().unwrap().iter().map(spec)));
    let request = Request {
        tools,
        facts: Facts { parallel_calls: true, ..Facts::default() },
        ..Request::default()
    };
    let mut model = Recording::new(reply, pieces);
    let (guard, mut streamed, mut report) = (&*GUARD, Streamed::default(), Report::default());
    let listener = (!pieces.is_empty()).then_some(&mut streamed);
    let delivery = RUNTIME.block_on(guard.run(request, &mut model, listener, &mut report)).unwrap();

    let fault = report.events.iter().find(|event| matches!(event.action, Action::Faulted(_)));
    assert_eq!(fault, None, "{reply:?}");
    let text = streamed.0 + &delivery.text.prose;
    let calls = delivery.calls.iter().map(|call| {
        json!({"name": call.name, "arguments": serde_json::from_str::<Value>(&call.arguments).unwrap()})
    });
    let is_doubted =
        report.events.iter().any(|event| event.action == Action::DeliveredDespiteDoubt);
    match report.outcome {
        _ if is_doubted && delivery.calls.is_empty() => Verdict::Retry,
        Outcome::Exhausted => Verdict::Retry,
        _ if delivery.calls.is_empty() => Verdict::Text(text),
        _ => Verdict::Calls(calls.collect(), text),
    }
}

#[derive(Default)]
struct Streamed(String);

impl Listener for Streamed {
    async fn send_text(&mut self, text: Text) {
        self.0 += &text.prose;
    }
}

struct Recording {
    whole: Reply,
    pieces: VecDeque<String>,
}

impl Recording {
    fn new(reply: &Reply, lengths: &[usize]) -> Self {
        let mut characters = reply.content.chars();
        let pieces = lengths
            .iter()
            .cycle()
            .map(|&length| characters.by_ref().take(length).collect::<String>());
        Self {
            whole: reply.clone(),
            pieces: pieces.take_while(|piece| !piece.is_empty()).collect(),
        }
    }
}

impl Model for Recording {
    type Error = Infallible;

    fn backend(&self) -> BackendInfo {
        BackendInfo::default()
    }

    fn takes_constraint(&self, _: &Request) -> bool {
        false
    }

    async fn ask(&mut self, _: Attempt<'_>) -> Result<(), Infallible> {
        Ok(())
    }

    async fn read(&mut self, reply: &mut Reply) -> Result<Progress, Infallible> {
        let Some(piece) = self.pieces.pop_front() else {
            reply.clone_from(&self.whole);
            return Ok(Progress::Complete);
        };
        reply.content += &piece;
        Ok(Progress::Streaming)
    }
}
