//! The timeouts that are too long to wait for, on a clock that skips ahead whenever all is idle.

use std::net::SocketAddr;
use std::time::Duration;

use forgeguard::{Question, Runtime, ToolOutput, ToolSession, Workflow, async_trait};
use forgeguard_authoring::Location;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::time::{self, Instant};

use super::sandbox::greedy;
use super::tools::shell;
use crate::support::{Bench, Setup, Step, assert_has};

const CACHED: &str = concat!("cache_dir = '", env!("CARGO_TARGET_TMPDIR"), "/forgeguard'");

/// The output, and the whole seconds that were skipped for it.
pub(super) async fn skipping(bench: &Bench, tool: &str, arguments: Value) -> (ToolOutput, u64) {
    time::pause();
    let start = Instant::now();
    let ended = (bench.call(tool, arguments).await, start.elapsed().as_secs());
    time::resume();
    ended
}

#[tokio::test]
async fn a_tool_has_30_seconds_and_may_ask_for_15_minutes() {
    for (config, cause) in [
        ("", "its 30s deadline"),
        ("plugins.greedy.settings.timeout_ms = 901_000", "its 900s deadline"),
        ("tools.take.timeout_ms = 901_000", "its 901s deadline"),
    ] {
        let (output, _) = skipping(&greedy(config).await, "take", json!({"what": "time"})).await;
        assert_eq!(output.error_class(), Some("timeout"));
        assert_has(&output.content, cause);
    }
}

#[tokio::test]
async fn no_wait_for_a_command_is_endless() {
    let bench = shell().await;
    for (asked, seconds) in [(0, 120), (601_000, 600)] {
        let arguments = json!({"command": "sleep 900", "timeout_ms": asked});
        let (output, skipped) = skipping(&bench, "Bash", arguments).await;
        assert_eq!((output.error_class(), skipped), (Some("timeout"), seconds));
    }
    let start = json!({"cmd": "sleep 900", "tty": false, "yield_time_ms": 31_000});
    let (output, skipped) = skipping(&bench, "exec_command", start).await;
    assert_eq!(skipped, 30);
    let id = &output.structured.unwrap()["session_id"];
    let typed = json!({"session_id": id, "chars": "x".repeat(1 << 20)});
    let (output, skipped) = skipping(&bench, "write_stdin", typed).await;
    assert_eq!(skipped, 5);
    assert_has(&output.content, "it has stopped reading");
}

#[tokio::test]
async fn a_question_waits_1_to_4_minutes() {
    struct Away;

    #[async_trait]
    impl ToolSession for Away {
        async fn ask(&self, _: &Question) -> Option<String> {
            time::sleep(Duration::from_secs(3600)).await;
            None
        }
    }

    let bench = Bench::built(Setup::new(), "", |builder| builder.tool_session(Away)).await;
    let questions = json!([{"id": "a", "header": "", "question": "Tea?"}]);
    for (asked, seconds) in [(1, 60), (241_000, 240)] {
        let arguments = json!({"questions": questions, "autoResolutionMs": asked});
        let (output, skipped) = skipping(&bench, "request_user_input", arguments).await;
        assert_eq!(
            (&output.structured.unwrap()["auto_resolved"], skipped),
            (&json!(true), seconds)
        );
    }
}

/// What `ask` gives when the server at its address stays silent, and the whole seconds until then.
async fn unanswered<T>(ask: impl AsyncFnOnce(SocketAddr) -> T) -> (T, u64) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let hear = async {
        let (socket, _) = listener.accept().await.unwrap();
        socket.peek(&mut [0]).await.unwrap();
        time::pause();
        (socket, Instant::now())
    };
    let (answer, (_socket, start)) = tokio::join!(ask(address), hear);
    let seconds = start.elapsed().as_secs();
    time::resume();
    (answer, seconds)
}

#[tokio::test]
async fn a_silent_download_is_given_up() {
    // A registry gets two requests of 600 s each, and 30 s may be skipped for a connection too.
    for (scheme, expected) in [("http", 20..=30), ("oci", 1190..=1230)] {
        let fetch = async |address| {
            format!("{scheme}://{address}/a:1").parse::<Location>().unwrap().fetch().await
        };
        let (fetched, seconds) = unanswered(fetch).await;
        assert!(fetched.is_err() && expected.contains(&seconds), "{scheme}: {seconds}");
    }
}

#[tokio::test]
async fn a_backend_may_be_silent_for_5_minutes() {
    let run = async |address| {
        let url = format!("http://{address}");
        let setup = Setup::new().file("a.toml", format!("{CACHED}\nbackend_url = '{url}'"));
        let runtime = Runtime::builder().config(setup.path("a.toml")).build().await.unwrap();
        let workflow = Workflow::new("").recovery(|recovery| recovery.backend_retries = 0);
        runtime.run(&workflow, "Go.").await.unwrap_err().to_string()
    };
    assert_has(&unanswered(run).await.0, "sent nothing for 300s");
}

#[tokio::test]
async fn an_mcp_server_has_30_seconds_to_start() {
    let start = async |address| {
        let server = format!("mcp_servers.mute = {{ url = 'http://{address}', required = true }}");
        let setup = Setup::new().file("a.toml", format!("{CACHED}\n{server}"));
        Runtime::builder().config(setup.path("a.toml")).build().await.unwrap_err().to_string()
    };
    assert_has(&unanswered(start).await.0, "was not ready in 30s");
}

#[tokio::test]
async fn five_failures_open_the_circuit_breaker_for_30_seconds() {
    let bench = Bench::start().await;
    let workflow = Workflow::new("").recovery(|recovery| recovery.backend_retries = 0);
    let reaches_backend = async || {
        bench.play(&workflow, &[Step::raw(503, "down")]).await.unwrap_err();
        !bench.backend.seen().is_empty()
    };
    for _ in 0..5 {
        assert!(reaches_backend().await);
    }
    for (seconds, is_closed) in [(20, false), (10, true)] {
        time::pause();
        time::advance(Duration::from_secs(seconds)).await;
        time::resume();
        assert_eq!(reaches_backend().await, is_closed);
    }
}
