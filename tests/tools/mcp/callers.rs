//! `mcp --http` for several callers.

use serde_json::{Value, json};

use crate::support::{Proxy, Setup, assert_has};

const CONFIG: &str = "workspace = 'w'\nallow_run = true\nshell.unmatched = 'allow'\naudit_log = 'audit'\n\
    callers.ann.key_env = 'ANN'\ncallers.bob.key_env = 'BOB'\n\
    callers.reader = {key_env = 'READER', allowed_tools = ['Rea*', 'exec']}\n\
    callers.slow = {key_env = 'SLOW', requests_per_minute = 1}";

fn setup() -> Setup {
    let keyed =
        |setup: Setup, name: &str| setup.env(&name.to_uppercase(), &format!("key-of-{name}"));
    ["ann", "bob", "reader", "slow"]
        .into_iter()
        .fold(Setup::new().file("w/a", "text").config(CONFIG), keyed)
}

fn hello() -> Value {
    json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}})
}

struct Host<'a> {
    server: &'a Proxy,
    name: &'a str,
    session: Option<String>,
}

impl<'a> Host<'a> {
    async fn connect(server: &'a Proxy, name: &'a str) -> Self {
        let host = Self { server, name, session: None };
        let answer = host.post("initialize", hello()).await;
        Self { session: Some(answer.headers()["mcp-session-id"].to_str().unwrap().into()), ..host }
    }

    async fn post(&self, method: &str, params: Value) -> reqwest::Response {
        self.send(json!({"id": 1, "method": method, "params": params})).await
    }

    async fn send(&self, mut message: Value) -> reqwest::Response {
        message["jsonrpc"] = "2.0".into();
        let request =
            self.server.client.post(&self.server.url).bearer_auth(format!("key-of-{}", self.name));
        let request =
            self.session.iter().fold(request, |request, id| request.header("mcp-session-id", id));
        let request = request
            .header("content-type", "application/json")
            .header("accept", "application/json, text/event-stream");
        request.body(message.to_string()).send().await.unwrap()
    }

    async fn ask(&self, method: &str, params: Value) -> Value {
        let events = self.post(method, params).await.text().await.unwrap();
        let data = events.lines().filter_map(|line| line.strip_prefix("data:")).next_back();
        serde_json::from_str::<Value>(data.expect(&events)).unwrap()["result"].take()
    }

    async fn call(&self, name: &str, arguments: Value) -> Value {
        self.ask("tools/call", json!({"name": name, "arguments": arguments})).await
    }
}

#[tokio::test]
async fn each_caller_has_its_own_tools_processes_sessions_and_rate() {
    let server = setup().start_as("mcp --http 127.0.0.1:0").await;
    let (ann, bob, reader) = (
        Host::connect(&server, "ann").await,
        Host::connect(&server, "bob").await,
        Host::connect(&server, "reader").await,
    );

    let listed = reader.ask("tools/list", json!({})).await;
    let names: Vec<_> =
        listed["tools"].as_array().unwrap().iter().map(|tool| &tool["name"]).collect();
    assert_eq!(names, ["Read", "exec"]);
    assert_eq!(reader.call("Read", json!({"file_path": "a"})).await["content"][0]["text"], "text");
    for (tool, arguments) in [
        ("Bash", json!({"command": "true"})),
        ("exec", json!({"source": "tools.Bash(command='true')"})),
    ] {
        assert_has(&reader.call(tool, arguments).await.to_string(), "`Bash` is not allowed");
    }

    let started = ann.call("exec_command", json!({"cmd": "cat", "yield_time_ms": 250})).await;
    let typed = json!({"session_id": started["structuredContent"]["session_id"], "chars": "a\n"});
    assert_has(&bob.call("write_stdin", typed.clone()).await.to_string(), "There is no session");
    assert_eq!(ann.call("write_stdin", typed).await["isError"], false);
    assert_eq!(Host { name: "bob", ..ann }.post("tools/list", json!({})).await.status(), 404);

    let slow = Host::connect(&server, "slow").await;
    let cancellation = json!({"method": "notifications/cancelled", "params": {"requestId": 1}});
    assert_eq!(slow.send(cancellation).await.status(), 202);
    let slow = slow.post("tools/list", json!({})).await;
    assert_eq!((slow.status().as_u16(), slow.headers().contains_key("retry-after")), (429, true));
    crate::support::until(|| {
        server.setup.records("audit").iter().any(|line| line["caller"] == "reader")
    })
    .await;

    let get = async |path: &str, key: &str| {
        let answer = server
            .client
            .get(server.url.replace("/mcp", path))
            .bearer_auth(key)
            .send()
            .await
            .unwrap();
        (answer.status().as_u16(), answer.text().await.unwrap())
    };
    assert_eq!([get("/forge/health", "none").await.0, get("/metrics", "none").await.0], [200, 401]);
    assert_has(
        &get("/metrics", "key-of-bob").await.1,
        "forge_tool_calls_total{tool=\"Read\",verdict=\"ok\"} 1\n",
    );
}

#[tokio::test]
async fn a_token_keeps_the_callers_of_the_proxy_out() {
    let server =
        setup().env("FORGE_MCP_TOKEN", "key-of-owner").start_as("mcp --http 127.0.0.1:0").await;
    for (name, status) in [("ann", 401), ("owner", 200)] {
        assert_eq!(
            Host { server: &server, name, session: None }
                .post("initialize", hello())
                .await
                .status(),
            status
        );
    }
}
