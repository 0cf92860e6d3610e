//! The real Claude Code, Codex and opencode, through `launch`, on a scripted model. `make test-agents` installs them, and
//! runs this where only loopback can be reached.

#![cfg(target_os = "linux")]

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use crate::support::{Backend, Seen, Setup, Step, assert_has};

const ANSWER: &str = "The bird is a heron, and the test passes.";

struct Agent {
    name: &'static str,
    arguments: &'static str,
    read: fn(&str) -> Step,
    edit: fn(&str) -> Step,
    run: fn(&str) -> Step,
}

const CLAUDE: Agent = Agent {
    name: "claude",
    arguments: "--allowedTools Read,Edit,Bash --print",
    read: |path| Step::call("Read", json!({"file_path": path})),
    edit: |path| {
        Step::call(
            "Edit",
            json!({"file_path": path, "old_string": "sparrow", "new_string": "heron"}),
        )
    },
    run: |command| Step::call("Bash", json!({"command": command})),
};

const CODEX: Agent = Agent {
    name: "codex",
    arguments: "exec --skip-git-repo-check --sandbox workspace-write --config analytics.enabled=false",
    read: |path| Step::call("exec_command", json!({"cmd": format!("cat {path}")})),
    // Its prompt asks for this tool, and it does not offer it.
    edit: |path| {
        let patch = format!(
            "*** Begin Patch\n*** Update File: {path}\n@@\n-sparrow\n+heron\n*** End Patch"
        );
        Step::call("apply_patch", json!({"input": patch}))
    },
    run: |command| Step::call("exec_command", json!({"cmd": command})),
};

const OPENCODE: Agent = Agent {
    name: "opencode",
    arguments: "run",
    read: |path| Step::call("read", json!({"filePath": path})),
    edit: |path| {
        Step::call("edit", json!({"filePath": path, "oldString": "sparrow", "newString": "heron"}))
    },
    run: |command| Step::call("bash", json!({"command": command})),
};

/// Claude Code keeps offering its tools when it asks for one.
fn wants_summary(seen: &Seen) -> bool {
    let last = seen.messages().iter().rfind(|message| message["role"] != "system").unwrap();
    seen.json.get("tools").is_none()
        || last["role"] == "user" && last["content"].to_string().contains("<summary>")
}

/// Runs `agent` until it has given the answer, and returns its log.
async fn launch(agent: &Agent, setup: &Setup, backend: &Backend, more: &[&str]) -> String {
    let mut command = setup.command(&format!(
        "launch {} --backend-url {} -- {}",
        agent.name,
        backend.url(),
        agent.arguments
    ));
    let home = tempfile::tempdir().unwrap();
    command
        .args(more)
        .env_clear()
        .env("PATH", std::env::var("PATH").unwrap())
        .env("HOME", home.path());
    command.env("XDG_CACHE_HOME", env!("CARGO_TARGET_TMPDIR"));
    command.envs(
        ["AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD"]
            .map(|name| (format!("OPENCODE_DISABLE_{name}"), "1")),
    );
    let output = tokio::time::timeout(std::time::Duration::from_secs(600), command.output())
        .await
        .unwrap()
        .unwrap();
    let [printed, said] =
        [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes).into_owned());
    assert!(output.status.success() && printed.contains(ANSWER), "{printed:.2000}\n{said:.4000}");
    said
}

/// Has `agent` read so many long files and then do its task, and returns how often it has had its history summed up.
async fn work(agent: &Agent, context: usize, long_files: usize) -> usize {
    let mut setup = Setup::new()
        .file("bird.txt", "sparrow\n")
        .file("test.sh", "grep -q heron bird.txt && echo passed | tee result.txt");
    let folder = setup.path("");
    let path = |name: &str| folder.join(name).display().to_string();
    let parts: Vec<_> = (0..long_files).map(|at| format!("part{at}.txt")).collect();
    for part in &parts {
        setup = setup.file(
            part,
            (0..100)
                .map(|line| format!("{part} {line} {}\n", "word ".repeat(20)))
                .collect::<String>(),
        );
    }
    let task = format!(
        "In {}, read {} bird.txt, change its sparrow to heron, and run sh test.sh.",
        path(""),
        parts.join(" ")
    );
    let last = [
        (agent.read)(&path("bird.txt")),
        (agent.edit)(&path("bird.txt")),
        (agent.run)("sh test.sh"),
    ];
    let mut steps = parts
        .iter()
        .map(|part| (agent.read)(&path(part)))
        .chain(last)
        .collect::<Vec<_>>()
        .into_iter();

    let (backend, summaries) = (Backend::start().await, Arc::new(AtomicUsize::new(0)));
    backend.tells("/v1/models", 200, json!({"data": [{"id": "small"}]}));
    backend.has_context(context);
    let (count, summary) = (Arc::clone(&summaries), format!("The task: {task}"));
    backend.model(move |seen| {
        if seen.tokens() > context {
            Step::overflow(seen.tokens(), context)
        } else if wants_summary(seen) {
            // opencode also asks for a title.
            count.fetch_add(usize::from(!seen.text.contains("title generator")), Ordering::Relaxed);
            Step::text(&summary)
        } else {
            steps.next().unwrap_or(Step::text(ANSWER))
        }
    });

    let said = launch(agent, &setup, &backend, &[&task]).await;
    assert_eq!([setup.read("bird.txt"), setup.read("result.txt")], ["heron\n", "passed\n"]);
    let is_test_result = |message: &Value| {
        message["role"] == "tool" && message["content"].to_string().contains("passed")
    };
    assert!(backend.seen().iter().any(|seen| seen.messages().iter().any(is_test_result)));
    assert_has(&said, &format!("a context of {context} tokens"));
    summaries.load(Ordering::Relaxed)
}

async fn finishes_short_and_long_tasks(agent: &Agent) {
    assert_eq!(work(agent, 8192, 0).await, 0);
    assert!(work(agent, 32_768, 14).await > 0);
}

#[tokio::test]
#[ignore = "needs Claude Code"]
async fn claude_code_works_in_8k_and_compacts_in_32k() {
    finishes_short_and_long_tasks(&CLAUDE).await;
}

#[tokio::test]
#[ignore = "needs Codex"]
async fn codex_works_in_8k_and_compacts_in_32k() {
    finishes_short_and_long_tasks(&CODEX).await;
}

#[tokio::test]
#[ignore = "needs opencode"]
async fn opencode_works_in_8k_and_compacts_in_32k() {
    finishes_short_and_long_tasks(&OPENCODE).await;
}

#[tokio::test]
#[ignore = "needs Codex"]
async fn codex_reads_a_file_through_our_mcp_server_without_asking() {
    let (setup, backend) =
        (Setup::new().file("w/bird.txt", "a grey heron\n"), Backend::start().await);
    backend.tells("/v1/models", 200, json!({"data": [{"id": "small"}]}));
    backend.has_context(65_536);
    backend.model(|seen| {
        if seen.messages().iter().any(|message| message["role"] == "tool") {
            return Step::text(ANSWER);
        }
        let mut names = seen.json["tools"]
            .as_array()
            .unwrap()
            .iter()
            .filter_map(|tool| tool["function"]["name"].as_str());
        let read = names.find(|name| name.ends_with("Read")).expect(&seen.text);
        Step::call(read, json!({"file_path": "bird.txt"}))
    });
    let server = format!(
        "mcp_servers.files = {{command = {:?}, args = ['mcp', '--workspace', 'w'], env_vars = ['XDG_CACHE_HOME'], \
         required = true, startup_timeout_sec = 300}}",
        env!("CARGO_BIN_EXE_forgeguard")
    );
    launch(&CODEX, &setup, &backend, &["--config", &server, "Read bird.txt."]).await;
    assert_has(&backend.last_heard(), "a grey heron");
}
