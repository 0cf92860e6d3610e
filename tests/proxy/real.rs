//! The official Python clients, and the real llama-server and Ollama. `make test-real` installs them.

#![cfg(target_os = "linux")]

mod failover;
mod servers;

use serde_json::{Value, json};
use tokio::process::Command;

use crate::proxy::managed::{free_port, signal};
use crate::support::{
    MESSAGES, OSLO, Proxy, Seen, Setup, Step, assert_has, request, request_for, until,
};

/// Runs a Python client against a model that calls a tool and then answers, and returns what that model has seen.
async fn run_client(script: &str) -> Vec<Seen> {
    let proxy = Proxy::start().await;
    proxy.backend.tells("/v1/models", 200, json!({"data": [{"id": "m"}]}));
    proxy.backend.model(|seen| {
        match seen.messages().last().unwrap()["content"].as_str().unwrap() {
            "Busy?" => Step::raw(429, "slow down"),
            "rain" => Step::text("It rains."),
            _ => Step::text(&format!("<think>Hm.</think>Looking.\n{OSLO}")),
        }
    });
    let script = format!("{}/../../tests/proxy/real/{script}", env!("CARGO_MANIFEST_DIR"));
    let output = Command::new("python3")
        .args([&script, &proxy.url])
        .env("no_proxy", "127.0.0.1")
        .output()
        .await
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    proxy.backend.seen()
}

#[tokio::test]
#[ignore = "needs the openai and anthropic packages"]
async fn the_official_clients_run_a_tool_loop_in_every_protocol() {
    assert_eq!(run_client("clients.py").await.len(), 15);
}

#[tokio::test]
#[ignore = "needs the ollama and openai-agents packages"]
async fn ollamas_client_and_the_agents_sdk_run_a_tool_loop() {
    let lengths: Vec<_> =
        run_client("agent_clients.py").await.iter().map(|seen| seen.messages().len()).collect();
    assert_eq!(lengths, [1, 3].repeat(6));
}

/// Of each llama-server so far.
fn pids(proxy: &Proxy) -> Vec<String> {
    let log = proxy.log();
    log.lines().filter_map(|line| Some(line.split_once("pid=")?.1.to_owned())).collect()
}

#[tokio::test]
#[ignore = "needs llama-server and a model"]
async fn llama_server_is_fitted_restarted_and_stopped() {
    let (gguf, port) = (std::env::var("TEST_GGUF").unwrap(), free_port());
    let command = format!(
        "proxy --port 0 --backend llamaserver --gguf {gguf} --backend-port {port} --budget-mode forge-fast --extra-flags -t 1"
    );
    let mut proxy = Setup::new().start_as(&command).await;
    let post = async |route: &str, body: Value| {
        let response = proxy.post_to(route, body).send().await.unwrap();
        serde_json::from_str::<Value>(&response.text().await.unwrap()).unwrap()
    };
    let question = request_for(MESSAGES, json!({"tools": [], "max_tokens": 4}));

    let usage = post(MESSAGES, question.clone()).await["usage"].take();
    assert_eq!(
        post("/v1/messages/count_tokens", question.clone()).await["input_tokens"],
        usage["input_tokens"]
    );
    let snapshot = proxy.client.get(format!("{}/forge/usage", proxy.url)).send().await.unwrap();
    assert_has(&snapshot.text().await.unwrap(), "\"context_window_tokens\":4096");
    let long = json!({"tools": [], "messages": [{"role": "user", "content": "a b ".repeat(3000)}]});
    assert_has(
        &post(MESSAGES, request_for(MESSAGES, long)).await.to_string(),
        "tokens > 4096 maximum",
    );
    let tools = [crate::support::tools()[0].clone()];
    let prompted = proxy.chat(&request(json!({"max_tokens": 1, "tools": tools}))).await;
    assert!(prompted.usage["prompt_tokens"].as_u64().unwrap() > 150, "{prompted:?}");

    signal("KILL", &pids(&proxy)[1]);
    until(|| proxy.log().matches("the backend is ready").count() == 3).await;
    assert_eq!(post(MESSAGES, question).await["type"], "message");

    signal("TERM", proxy.child.id().unwrap());
    assert!(proxy.child.wait().await.unwrap().success());
    assert!(pids(&proxy).iter().all(|pid| !std::path::Path::new("/proc").join(pid).exists()));
}
