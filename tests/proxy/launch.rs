//! `forgeguard launch`, with a script in the agent's place. `agents` runs the real ones.

#![cfg(target_os = "linux")]

use serde_json::json;

use crate::proxy::managed::{free_port, signal, with_program};
use crate::support::{Backend, Setup, assert_has, until};

async fn server() -> Backend {
    let backend = Backend::start().await;
    backend.tells("/v1/models", 200, json!({"data": [{"id": "small"}]}));
    backend.has_context(32768);
    backend
}

#[tokio::test]
async fn each_agent_is_told_the_address_the_model_and_the_limits_and_gives_its_status() {
    let backend = server().await;
    let script = "#!/bin/sh\necho \"$@\"; env; for word; do case $word in *.json) cat \"$word\";; esac; done; exit 7";
    for (agent, settings) in [
        ("claude", ["ANTHROPIC_MODEL=small", "CLAUDE_CODE_MAX_CONTEXT_TOKENS=41672"]),
        ("codex", ["model=\"small\"", "model_auto_compact_token_limit=28672"]),
        ("opencode", ["\"forgeguard/small\"", r#"{"context":32768,"output":4096}"#]),
        ("aider", ["--model=openai/small", "\"max_input_tokens\":28672"]),
    ] {
        let setup = with_program(Setup::new(), &format!("bin/{agent}"), script)
            .env("FORGE_BACKEND_API_KEY", "hunter2hunter2");
        let setup = setup.file("plugins/planted.wasm", "no component");
        let (status, printed, said) = setup
            .run(&format!("launch {agent} --backend-port {} -- --own flag", backend.address.port()))
            .await;
        assert_eq!(status, 7, "{said}");
        assert_has(
            &said,
            &format!(
                "Using small on {} (llamaserver), with a context of 32768 tokens.",
                backend.url()
            ),
        );
        let url = said.split_whitespace().find_map(|word| word.strip_suffix("/forge/ui")).unwrap();
        settings.iter().chain(&[url, "--own flag"]).for_each(|part| assert_has(&printed, part));
        assert!(!printed.contains("hunter2"));
    }
}

#[tokio::test]
async fn ctrl_c_is_left_to_the_agent_and_a_request_to_end_is_passed_on() {
    let (backend, script) = (
        server().await,
        "#!/bin/sh\ntrap 'exit 9' TERM; touch started; while :; do sleep 0.1; done",
    );
    let setup = with_program(Setup::new(), "bin/codex", script);
    let mut launch = setup
        .command(&format!("launch codex --backend-url {}", backend.url()))
        .stderr(std::process::Stdio::null())
        .spawn()
        .unwrap();
    until(|| setup.path("started").exists()).await;
    ["INT", "TERM"].iter().for_each(|name| signal(name, launch.id().unwrap()));
    assert_eq!(launch.wait().await.unwrap().code(), Some(9));
}

#[tokio::test]
async fn what_is_missing_is_named() {
    let (backend, setup) = (server().await, with_program(Setup::new(), "bin/aider", "#!/bin/sh"));
    backend.tells("/v1/models", 200, json!({"data": [{"id": "a"}, {"id": "b"}]}));
    let folder = setup.path("bin");
    let setup = setup.env("PATH", folder.to_str().unwrap());
    for (arguments, cause) in [
        (format!("claude --backend-url {}", backend.url()), "`claude` is not on the PATH"),
        (
            format!("aider --backend-port {}", free_port()),
            "no server on this machine lists a model",
        ),
        (format!("aider --backend-url {}", backend.url()), "--model: a, b"),
    ] {
        let (status, _, error) = setup.run(&format!("launch {arguments}")).await;
        assert_eq!(status, 2, "{error}");
        assert_has(&error, cause);
    }
}
