//! A loop of your own, with the guardrails as a library.
//!
//! `cargo run --example foreign_loop -- http://127.0.0.1:8080 "Is it raining in Oslo?"`

use anyhow::{Context, bail};
use forgeguard::{Check, Runtime, ToolOutput};
use serde_json::{Value, json};

const MAX_REQUESTS: usize = 10;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let mut arguments = std::env::args().skip(1);
    let (backend, task) =
        arguments.next().zip(arguments.next()).context("usage: foreign_loop URL TASK")?;
    let parameters =
        json!({"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]});
    let tools = json!([{"type": "function", "function": {"name": "get_weather", "parameters": parameters}}]);

    let runtime = Runtime::builder().build().await?;
    let mut guardrails = runtime.guardrails(&tools)?;
    let client = reqwest::Client::new();
    let mut messages = vec![json!({"role": "user", "content": task})];
    let mut retry = Vec::new();
    for _ in 0..MAX_REQUESTS {
        let request = json!({"messages": ([&messages[..], &std::mem::take(&mut retry)].concat()), "tools": tools});
        let post = client
            .post(format!("{backend}/v1/chat/completions"))
            .header("content-type", "application/json");
        let response = post.body(request.to_string()).send().await?.error_for_status()?;
        let completion: Value = serde_json::from_slice(&response.bytes().await?)?;
        match guardrails.check(&completion).await? {
            Check::Retry { append, .. } => retry = append,
            Check::Execute { message, calls, .. } => {
                messages.push(message);
                for call in calls {
                    let output =
                        ToolOutput::text(format!("Light rain in {}.", call.arguments["city"]));
                    guardrails.record(&call, &output);
                    messages.push(
                        json!({"role": "tool", "tool_call_id": call.id, "content": output.content}),
                    );
                }
            }
            Check::Answer { text, .. } => {
                println!("{text}");
                return Ok(());
            }
            other => bail!("the model gave no valid reply: {other:?}"),
        }
    }
    bail!("no answer after {MAX_REQUESTS} requests")
}
