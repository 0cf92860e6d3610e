//! What goes to and from an MCP peer.

use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use forgeguard::async_trait;
use forgeguard_core::Output;
use forgeguard_mcp::{Door, Offered, Person, Refusal, Tools, serve_http};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::time;

use super::bench;
use crate::support::{Backend, Setup, Step, assert_has};

/// A server on HTTP with this many tools, and its table in the config. A tool's result has `bytes`
/// or never comes, and a resource has as many as its URI ends in.
async fn server(tools: usize) -> String {
    let server = Backend::start().await;
    server.model(move |seen| {
        let (id, parameters) = (&seen.json["id"], &seen.json["params"]);
        let tool = |n| {
            let description = "é".repeat(if n == 0 { 8001 } else { 1 });
            json!({"name": format!("t{n}"), "description": description, "inputSchema": {"type": "object"}})
        };
        let result = match seen.json["method"].as_str() {
            None => return Step::raw(405, ""),
            Some("initialize") => json!({
                "protocolVersion": "2025-06-18", "capabilities": {"tools": {}, "resources": {}},
                "serverInfo": {"name": "test", "version": "1"},
            }),
            Some("tools/list") => json!({"tools": (0..tools).map(tool).collect::<Value>()}),
            Some("tools/call") if parameters["arguments"]["bytes"].is_u64() => {
                let text = "x".repeat(parameters["arguments"]["bytes"].as_u64().unwrap() as usize);
                json!({"content": [{"type": "text", "text": text}]})
            }
            Some("resources/read") => {
                let (_, bytes) = parameters["uri"].as_str().unwrap().split_once(':').unwrap();
                json!({"contents": [{"uri": "a:b", "text": "x".repeat(bytes.parse().unwrap())}]})
            }
            _ => return Step::raw(202, ""),
        };
        let answer = json!({"jsonrpc": "2.0", "id": id, "result": result});
        let (kind, body) = match parameters["arguments"]["as_event"].as_bool() {
            Some(true) => ("text/event-stream", format!("data: {answer}\n\n")),
            _ => ("application/json", answer.to_string()),
        };
        Step::Raw(http::Response::builder().header("content-type", kind).body(body).unwrap())
    });
    format!("[mcp_servers.s]\nurl = '{}'\nrequired = true", server.url())
}

#[tokio::test]
async fn a_server_offers_1000_tools_and_the_operator_hears_of_the_rest() {
    for (tools, is_warned) in [(1000, false), (1001, true)] {
        let (_, listed, log) =
            Setup::new().config(&server(tools).await).run("tool list --json").await;
        let mut listed: Vec<Value> = serde_json::from_str(&listed).unwrap();
        listed.retain(|tool| tool["name"].as_str().unwrap().starts_with("mcp__s__"));
        let first = listed.iter().find(|tool| tool["name"] == "mcp__s__t0").unwrap();
        assert!(first["description"] == "é".repeat(8000));
        assert_eq!((listed.len(), log.contains("only the first 1000")), (1000, is_warned), "{log}");
    }
}

#[tokio::test]
async fn an_answer_or_a_resource_that_is_too_large_is_an_error_and_the_server_stays() {
    let bench = bench(Setup::new(), &server(1).await).await;
    for (as_event, limit) in [(false, "size of 33554432 bytes"), (true, "larger than 32 MiB")] {
        let answer = |bytes: usize| json!({"bytes": bytes, "as_event": as_event});
        assert_has(&bench.error("mcp__s__t0", answer(32 << 20)).await, limit);
        assert_eq!(bench.text("mcp__s__t0", answer(1)).await, "x");
    }

    let read = |uri: String| json!({"server": "s", "uri": uri});
    let long = |bytes: usize| read(format!("{:a>bytes$}", ":1"));
    bench.refuses_past(8 << 10, "at most 8192 bytes", "read_mcp_resource", long).await;
    let empty = bench.text("read_mcp_resource", read("a:0".into())).await.len();
    let large = |bytes: usize| read(format!("a:{}", bytes - empty));
    bench.refuses_past(2 << 20, "larger than 2 MiB", "read_mcp_resource", large).await;
}

#[tokio::test]
async fn a_call_may_take_two_minutes() {
    let bench = bench(Setup::new(), &server(1).await).await;
    let (output, _) = super::timeouts::skipping(&bench, "mcp__s__t0", json!({})).await;
    assert_eq!(output.error_class(), Some("timeout"));
    assert_has(&output.content, "120s");
}

/// An `initialize` request of this size.
fn hello(bytes: usize) -> String {
    let client = json!({"name": "test", "version": "1"});
    let parameters =
        json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client});
    let hello = json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": parameters})
        .to_string();
    " ".repeat(bytes - hello.len()) + &hello
}

#[tokio::test]
async fn a_hosts_message_may_have_32_mib() {
    let token = "a-token-for-the-test";
    let server =
        Setup::new().env("FORGE_MCP_TOKEN", token).start_as("mcp --http 127.0.0.1:0").await;
    for (bytes, status) in [(32 << 20, 200), ((32 << 20) + 1, 413)] {
        let post = server.client.post(&server.url).bearer_auth(token).body(hello(bytes));
        let post = post
            .header("content-type", "application/json")
            .header("accept", "application/json, text/event-stream");
        assert_eq!(post.send().await.unwrap().status(), status);

        let mut command = server.setup.command("mcp");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = command.spawn().unwrap();
        // It may stop reading before the end.
        let _ = child.stdin.take().unwrap().write_all((hello(bytes - 1) + "\n").as_bytes()).await;
        let printed = String::from_utf8(child.wait_with_output().await.unwrap().stdout).unwrap();
        assert_eq!(printed.contains("serverInfo"), status == 200, "{printed}");
    }
}

#[tokio::test]
async fn a_request_that_is_too_large_is_told_so_wherever_its_id_is_and_the_host_stays() {
    let parameters = json!({"name": "Read", "arguments": {"file_path": "x".repeat(32 << 20)}});
    let call = format!(r#""jsonrpc":"2.0","method":"tools/call","params":{parameters}"#);
    let lines = [
        hello(200),
        json!({"jsonrpc": "2.0", "method": "notifications/initialized"}).to_string(),
        format!(r#"{{"id":"first",{call}}}"#),
        format!("{{{call},\"id\":\"last\"}}\r"),
        format!("{{{call}"),
        json!({"jsonrpc": "2.0", "id": "ping", "method": "ping"}).to_string(),
    ];
    let setup = Setup::new();
    let mut command = setup.command("mcp");
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut child = command.spawn().unwrap();
    child.stdin.as_mut().unwrap().write_all((lines.join("\n") + "\n").as_bytes()).await.unwrap();

    let mut printed = BufReader::new(child.stdout.take().unwrap()).lines();
    let mut answers = json!({});
    while answers.as_object().unwrap().len() < 4 {
        let answer: Value = printed.next_line().await.unwrap().unwrap().parse().unwrap();
        answers[answer["id"].as_str().unwrap_or("hello")] = answer.clone();
    }
    let refusal = json!({"code": -32600, "message": "A message may have at most 32 MiB."});
    assert_eq!([&answers["first"]["error"], &answers["last"]["error"]], [&refusal; 2]);
    assert_eq!(answers["ping"]["result"], json!({}));
}

#[tokio::test]
async fn a_hosts_session_may_idle_for_a_day() {
    struct Nothing;

    #[async_trait]
    impl Tools for Nothing {
        fn list(&self) -> Vec<Offered> {
            Vec::new()
        }

        fn reloads(&self) -> tokio::sync::watch::Receiver<()> {
            tokio::sync::watch::channel(()).1
        }

        async fn call(&self, _: &str, _: &str, _: Person) -> Output {
            Output::text("")
        }
    }

    impl Door for Nothing {
        fn admit(&self, _: &http::HeaderMap, _: bool) -> Result<String, Refusal> {
            Ok(String::new())
        }

        fn metrics(&self) -> String {
            String::new()
        }
    }

    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/mcp", listener.local_addr().unwrap());
    tokio::spawn(serve_http(
        listener,
        None,
        Box::new(Nothing),
        [(String::new(), Arc::new(Nothing) as _)].into(),
    ));
    let post = |body: String| {
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        let post =
            client.post(&url).bearer_auth("token").header("content-type", "application/json");
        post.header("accept", "application/json, text/event-stream").body(body)
    };
    let session = post(hello(200)).send().await.unwrap().headers()["mcp-session-id"].clone();
    for (hours, status) in [(0, 200), (23, 200), (25, 404)] {
        time::pause();
        time::sleep(Duration::from_secs(hours * 3600)).await;
        time::resume();
        let ping = post(json!({"jsonrpc": "2.0", "id": 2, "method": "ping"}).to_string());
        let answer = ping.header("mcp-session-id", &session).send().await.unwrap();
        assert_eq!(answer.status(), status, "after {hours} h");
        answer.text().await.unwrap();
    }
}
