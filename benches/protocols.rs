//! The proxy's CPU time for one long request, in each protocol.

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    reason = "they fail the benchmark"
)]

#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../tests"]
mod tests {
    pub(crate) mod support;
}

use serde_json::{Value, json};

use self::tests::support::process::cpu_time;
use self::tests::support::{MESSAGES, Proxy, RESPONSES, Step, request, request_for};

const STEPS: usize = 30;
const ROUNDS: usize = 10;
const REQUESTS: usize = 200;

#[tokio::main]
async fn main() {
    let proxy = Proxy::start().await;
    let routes = [
        ("/v1/chat/completions", request(json!({"messages": history(chat_step)}))),
        (MESSAGES, request_for(MESSAGES, json!({"messages": history(messages_step)}))),
        (RESPONSES, request_for(RESPONSES, json!({"input": history(responses_step)}))),
    ];
    let mut totals = [0; 3];
    for _ in 0..ROUNDS {
        for ((route, body), total) in routes.iter().zip(&mut totals) {
            let before = cpu_time(&proxy.child);
            for _ in 0..REQUESTS {
                assert_eq!(proxy.ask_at(route, body, &[Step::weather("Oslo")]).await.0, 200);
            }
            *total += cpu_time(&proxy.child).saturating_sub(before).as_nanos();
        }
    }
    for ((route, body), total) in routes.iter().zip(totals) {
        let (size, each) =
            (body.to_string().len() / 1000, total as usize / (ROUNDS * REQUESTS) / 1000);
        println!(
            "{route:22}{size:4} KB {each:6} µs {:5.2} × chat",
            total as f64 / totals[0] as f64
        );
    }
}

fn history(step: fn(&str, &str) -> [Value; 2]) -> Vec<Value> {
    let source = "12\tlog(\"part \u{2192} {}\", rows[12])\n".repeat(100);
    let steps = (0..STEPS).flat_map(|id| step(&id.to_string(), &source));
    [json!({"role": "user", "content": "Fix the parser."})].into_iter().chain(steps).collect()
}

fn chat_step(id: &str, result: &str) -> [Value; 2] {
    let call = json!({"id": id, "function": {"name": "read_file", "arguments": r#"{"path":"a"}"#}});
    [
        json!({"role": "assistant", "tool_calls": [call]}),
        json!({"role": "tool", "tool_call_id": id, "content": result}),
    ]
}

fn messages_step(id: &str, result: &str) -> [Value; 2] {
    let call = json!({"type": "tool_use", "id": id, "name": "read_file", "input": {"path": "a"}});
    let result = json!({"type": "tool_result", "tool_use_id": id, "content": result});
    [json!({"role": "assistant", "content": [call]}), json!({"role": "user", "content": [result]})]
}

fn responses_step(id: &str, result: &str) -> [Value; 2] {
    [
        json!({"type": "function_call", "call_id": id, "name": "read_file", "arguments": r#"{"path":"a"}"#}),
        json!({"type": "function_call_output", "call_id": id, "output": result}),
    ]
}
