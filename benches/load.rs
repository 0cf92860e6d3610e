//! The proxy's cost for one request, beside that of nginx as a plain reverse proxy.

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

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tokio::process::{Child, Command};

use self::tests::support::process::{cpu_time, resident_mib};
use self::tests::support::{Answer, Nginx, OSLO, Setup, history, request, tools, weather};

const ROUNDS: usize = 7;
const STARTS: usize = 9;
const SCRIPT: &str = r#"
wrk.method, wrk.body = "POST", io.open("request"):read("*a")
function done(summary, latency)
    io.write(string.format("\n%d %d %d", summary.requests, summary.errors.status, latency:percentile(99)))
end"#;

#[tokio::main]
async fn main() {
    let call =
        json!({"id": "1", "function": {"name": "get_weather", "arguments": r#"{"city":"Oslo"}"#}});
    let native =
        || completion("message", json!({"tool_calls": [call]}), "tool_calls".into()).to_string();
    let written = completion("message", json!({"content": OSLO}), "stop".into()).to_string();
    let few = |stream| request(json!({"tools": three_tools(), "stream": stream}));
    println!("workload            KB  nginx µs  ours µs  ratio  p99 added ms  dashboard");
    for (name, request, reply) in [
        ("clean", few(false), native()),
        ("rescue", few(false), written),
        ("agent", agent(30), native()),
        ("agent x10", agent(300), native()),
        ("agent, all read", all_read(agent(30)), native()),
        ("stream", few(true), events(500)),
        ("stream x10", few(true), events(5000)),
    ] {
        compare(name, &request, &reply).await;
    }
    start_up().await;
}

fn three_tools() -> Value {
    let names = ["read_file", "write_file", "get_weather"];
    let is_named = |tool: &&Value| names.iter().any(|name| tool["function"]["name"] == *name);
    tools().as_array().unwrap().iter().filter(is_named).cloned().collect()
}

fn completion(key: &str, words: Value, finish_reason: Value) -> Value {
    let choice = json!({"index": 0, key: words, "finish_reason": finish_reason});
    json!({"id": "chatcmpl-1", "object": "chat.completion", "created": 1, "model": "small", "choices": [choice]})
}

fn events(count: usize) -> String {
    // The numbers keep it from being stopped as a loop.
    let sentence = |number| {
        ["The", " road", " to", " Bodø", " is", " open", &format!(" {number}.\n")]
            .map(str::to_owned)
    };
    let words = (0..).flat_map(sentence).take(count);
    let chunks = words.map(|word| completion("delta", json!({"content": word}), Value::Null));
    let chunks = chunks.chain([completion("delta", json!({}), "stop".into())]);
    chunks.map(|chunk| format!("data: {chunk}\n\n")).collect::<String>() + "data: [DONE]\n\n"
}

fn agent(steps: usize) -> Value {
    let source = "12\tlog(\"part \u{2192} {}\", rows[12])\n".repeat(100);
    request(json!({"messages": history(&vec![("read_file", r#"{"path":"a"}"#, &*source); steps])}))
}

/// Only the first message has the call's value, so `grounding` reads them all.
fn all_read(mut request: Value) -> Value {
    let messages = request["messages"].as_array_mut().unwrap();
    messages[0]["content"] = "I am in Oslo.".into();
    messages.push(json!({"role": "user", "content": "And how is the weather?"}));
    request
}

async fn compare(name: &str, request: &Value, reply: &str) {
    let streams = request["stream"] == true;
    let kind = if streams { "text/event-stream" } else { "application/json" };
    // The mirror has the whole request read, and the error page turns the POST into a GET.
    let server = format!(
        "default_type {kind}; log_not_found off; location = /reply {{}} location = /read {{ return 204; }}
        location / {{ mirror /read; error_page 404 = /reply; }}"
    );
    let backend = Nginx::start(Setup::new().file("reply", reply), "", &server).await;
    let floor = Nginx::before(&[&backend.url]).await;
    let setup = Setup::new().file("request", request.to_string()).file("script.lua", SCRIPT);
    let command = format!("proxy --port 0 --backend-url {}", backend.url);
    let proxy = setup.start_as(&command).await;
    let plain = Setup::new().start_as(&format!("{command} --no-dashboard")).await;
    let answer = Answer::read(proxy.post(request).send().await.unwrap()).await;
    let is_right =
        if streams { answer.text.contains("Bodø") } else { answer.calls == [weather("Oslo")] };
    assert!(is_right, "{name}: {answer:?}");

    let targets: [(&str, &Child); 3] =
        [(&floor.url, &floor.child), (&proxy.url, &proxy.child), (&plain.url, &plain.child)];
    let mut totals = targets.map(|_| (Duration::ZERO, 0, Vec::new()));
    for _ in 0..ROUNDS {
        for ((url, process), (cpu, requests, tails)) in targets.iter().zip(&mut totals) {
            let before = cpu_time(process);
            *requests += wrk(&proxy.setup, url, 16).await.0;
            *cpu += cpu_time(process).saturating_sub(before);
            tails.push(wrk(&proxy.setup, url, 1).await.1);
        }
    }
    let [(floor, floor_tail), (ours, our_tail), (plain, _)] =
        totals.map(|(cpu, requests, mut tails)| {
            tails.sort_unstable();
            (cpu.as_secs_f64() * 1e6 / requests as f64, tails[ROUNDS / 2] as f64 / 1000.0)
        });
    let (size, ratio, added) =
        ((request.to_string().len() + reply.len()) / 1000, ours / floor, our_tail - floor_tail);
    let dashboard = (ours / plain - 1.0) * 100.0;
    println!("{name:16}{size:6}{floor:10.0}{ours:9.0}{ratio:7.1}{added:14.2}{dashboard:+10.0}%");
}

/// The requests of one second, and their 99th percentile in microseconds.
async fn wrk(setup: &Setup, url: &str, connections: usize) -> (u64, u64) {
    let mut command = Command::new("wrk");
    command.args(["-t1", "-d1", "-s", "script.lua", &format!("-c{connections}")]);
    command.arg(format!("{url}/v1/chat/completions")).current_dir(setup.path(""));
    let printed = String::from_utf8(command.output().await.unwrap().stdout).unwrap();
    let figures: Vec<u64> =
        printed.lines().last().unwrap().split(' ').flat_map(str::parse).collect();
    let [requests, 0, tail] = figures[..] else { panic!("{printed}") };
    (requests, tail)
}

async fn start_up() {
    let (mut setup, mut starts) = (Setup::new().flags("--cache-dir cache"), Vec::new());
    for _ in 0..=STARTS {
        let start = Instant::now();
        let proxy = setup.start().await;
        starts.push((start.elapsed(), resident_mib(&proxy.child)));
        setup = proxy.setup;
    }
    starts[1..].sort_by_key(|(time, _)| *time);
    for (cache, (time, memory)) in [("cold", starts[0]), ("warm", starts[1 + STARTS / 2])] {
        println!("a {cache} start: ready in {} ms, with {memory:.1} MiB", time.as_millis());
    }
}
