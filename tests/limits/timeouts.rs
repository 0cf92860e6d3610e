//! The timeouts that are too long to wait for, on a clock that skips ahead whenever all is idle.

use std::time::Duration;

use forgeguard::{Question, ToolOutput, ToolSession, async_trait};
use serde_json::{Value, json};
use tokio::time::{self, Instant};

use super::sandbox::greedy;
use super::tools::shell;
use crate::support::{Bench, Setup, assert_has};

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
    for (asked, seconds) in [(0, 10), (601_000, 600)] {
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

#[tokio::test]
async fn a_silent_download_is_given_up() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/a.wasm", listener.local_addr().unwrap());
    let location: forgeguard_authoring::Location = url.parse().unwrap();
    let hear = async {
        let (socket, _) = listener.accept().await.unwrap();
        socket.peek(&mut [0]).await.unwrap();
        time::pause();
        (socket, Instant::now())
    };
    let (fetched, (_socket, start)) = tokio::join!(location.fetch(), hear);
    assert!(fetched.is_err() && (20..=30).contains(&start.elapsed().as_secs()));
}
