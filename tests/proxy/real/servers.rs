//! Requests in awkward shapes, to real servers. The tiny model writes one token, so only their acceptance counts.

use std::process::Stdio;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::process::{Child, Command};

use crate::proxy::managed::{free_port, signal};
use crate::support::{MESSAGES, Proxy, RESPONSES, Setup, assert_has};

const CHAT: &str = "/v1/chat/completions";
/// As published, from llama.cpp's own collection.
const TEMPLATES: [&str; 10] = [
    "openai-gpt-oss-120b",
    "Qwen3.5-4B",
    "mistralai-Mistral-Nemo-Instruct-2407",
    "mistralai-Ministral-3-14B-Reasoning-2512",
    "google-gemma-2-2b-it",
    "google-gemma-4-31B-it",
    "meta-llama-Llama-3.1-8B-Instruct",
    "ibm-granite-granite-3.3-2B-Instruct",
    "ibm-granite-granite-4.0",
    "Qwen-Qwen3-0.6B",
];

fn schema() -> Value {
    let path = json!({"type": "string", "pattern": "[a-z]", "maxLength": 524_288});
    json!({"type": "object", "properties": {"path": path, "more": true}, "required": ["path"]})
}

/// The three turns of a conversation: a question, two calls with their results and a remark, and a second question.
fn turns(route: &str) -> Vec<Value> {
    let said = |role: &str, text: &str| json!({"role": role, "content": text});
    let ids = ["call_0123456789", "toolu_ab-cd"];
    let arguments = [r#"{"path": "a"}"#, r#"{"path": "#];
    let (opening, step, mut request) = match route {
        CHAT => {
            let calls = [0, 1].map(|at| json!({"id": ids[at], "type": "function", "function": {"name": "read", "arguments": arguments[at]}}));
            let mut step = vec![
                json!({"role": "assistant", "content": "Looking.", "reasoning_content": "Hm.", "tool_calls": calls}),
            ];
            step.extend(
                ids.map(|id| json!({"role": "tool", "tool_call_id": id, "content": "heron"})),
            );
            let tool = json!({"type": "function", "function": {"name": "read", "description": "Reads.", "parameters": schema()}});
            (
                vec![said("system", "One."), said("developer", "Two.")],
                step,
                json!({"tools": [tool], "max_tokens": 1}),
            )
        }
        MESSAGES => {
            let calls = ids.map(
                |id| json!({"type": "tool_use", "id": id, "name": "read", "input": {"path": "a"}}),
            );
            let results =
                ids.map(|id| json!({"type": "tool_result", "tool_use_id": id, "content": "heron"}));
            let step = vec![
                json!({"role": "assistant", "content": calls}),
                json!({"role": "user", "content": results}),
            ];
            let tool = json!({"name": "read", "description": "Reads.", "input_schema": schema()});
            (Vec::new(), step, json!({"system": "One.", "tools": [tool], "max_tokens": 1}))
        }
        _ => {
            let calls = [0, 1].map(|at| json!({"type": "function_call", "call_id": ids[at], "name": "read", "arguments": arguments[at]}));
            let results = ids.map(
                |id| json!({"type": "function_call_output", "call_id": id, "output": "heron"}),
            );
            let tool = json!({"type": "function", "name": "read", "description": "Reads.", "parameters": schema()});
            let request =
                json!({"tools": [tool], "max_output_tokens": 1, "reasoning": {"effort": "xhigh"}});
            (
                vec![said("developer", "One."), said("developer", "Two.")],
                [calls, results].concat(),
                request,
            )
        }
    };
    let additions = [
        [opening, vec![said("user", "Where."), said("user", "Read a.")]].concat(),
        [step, vec![said("user", "Be brief.")]].concat(),
        vec![said("assistant", "A heron."), said("user", "Sure?"), said("system", "Late.")],
    ];
    let key = if route == RESPONSES { "input" } else { "messages" };
    let with = |count: usize| {
        request[key] = additions[..count].concat().into();
        request.clone()
    };
    (1..=3).map(with).collect()
}

async fn post(proxy: &Proxy, route: &str, model: &str, mut request: Value) -> (u16, Value) {
    request["model"] = model.into();
    let response = proxy.post_to(route, request).send().await.unwrap();
    (response.status().as_u16(), serde_json::from_str(&response.text().await.unwrap()).unwrap())
}

async fn assert_accepts_all(proxy: &Proxy, model: &str) {
    for route in [CHAT, MESSAGES, RESPONSES] {
        for (turn, request) in turns(route).into_iter().enumerate() {
            let (status, answer) = post(proxy, route, model, request).await;
            assert_eq!(status, 200, "{model}, {route}, turn {turn}: {answer}");
        }
    }
}

#[tokio::test]
#[ignore = "needs llama-server, a model and the templates"]
async fn llama_server_takes_a_conversation_in_each_protocol_under_each_familys_template() {
    let [gguf, folder] = ["TEST_GGUF", "TEST_TEMPLATES"].map(|name| std::env::var(name).unwrap());
    for template in TEMPLATES {
        let flags = format!(
            "--gguf {gguf} --backend-port {} --extra-flags -t 1 -np 1 --chat-template-file {folder}/{template}.jinja",
            free_port()
        );
        let mut proxy = Setup::new()
            .start_as(&format!("proxy --port 0 --max-retries 0 --backend llamaserver {flags}"))
            .await;
        assert_accepts_all(&proxy, template).await;
        signal("TERM", proxy.child.id().unwrap());
        proxy.child.wait().await.unwrap();
    }
}

/// A server that has the tiny model as `plain`, and as `tools` with a template that shows them.
async fn ollama(setup: &Setup, address: &str) -> Child {
    let command = |arguments: &[&str]| {
        let mut command = Command::new("ollama");
        command
            .args(arguments)
            .env("HOME", setup.path(""))
            .env("OLLAMA_HOST", address)
            .env("OLLAMA_NO_CLOUD", "1");
        command.stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true);
        command
    };
    let mut server = command(&["serve"]).spawn().unwrap();
    while !command(&["list"]).status().await.unwrap().success() {
        assert!(server.try_wait().unwrap().is_none());
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    let turns = "{{range .Messages}}{{.Role}}: {{.Content}}\n{{end}}assistant:";
    for (name, tools) in [("plain", ""), ("tools", "{{.Tools}}\n")] {
        let (gguf, file) = (std::env::var("TEST_GGUF").unwrap(), setup.path("Modelfile"));
        std::fs::write(
            &file,
            format!("FROM {gguf}\nPARAMETER num_thread 1\nTEMPLATE \"\"\"{tools}{turns}\"\"\""),
        )
        .unwrap();
        assert!(
            command(&["create", name, "--file", file.to_str().unwrap()])
                .status()
                .await
                .unwrap()
                .success()
        );
    }
    server
}

#[tokio::test]
#[ignore = "needs Ollama and a model"]
async fn ollama_takes_a_conversation_in_each_protocol_and_cuts_none_short() {
    let (home, address) = (Setup::new(), format!("127.0.0.1:{}", free_port()));
    let mut server = ollama(&home, &address).await;
    let proxy = Setup::new()
        .start_as(&format!(
            "proxy --port 0 --max-retries 0 --backend ollama --backend-url http://{address}"
        ))
        .await;
    assert_accepts_all(&proxy, "tools").await;

    let long =
        json!({"max_tokens": 1, "messages": [{"role": "user", "content": "a b ".repeat(9000)}]});
    assert_has(&post(&proxy, MESSAGES, "tools", long).await.1.to_string(), "prompt is too long");
    let tool = json!({"type": "function", "function": {"name": "job", "description": "A job. ".repeat(3000)}});
    let crowded =
        json!({"max_tokens": 1, "messages": [{"role": "user", "content": "Hi."}], "tools": [tool]});
    assert_eq!(post(&proxy, CHAT, "tools", crowded).await.0, 200);
    assert_accepts_all(&proxy, "plain").await;
    signal("TERM", server.id().unwrap());
    server.wait().await.unwrap();
}
