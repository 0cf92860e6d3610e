//! Starting a backend. Here a script stands in for each server; `real` runs llama-server itself.

#![cfg(target_os = "linux")]

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::{Backend, Proxy, Setup, Step, assert_has, request, until};

/// Notes its arguments and starts a worker, as vLLM does.
const SERVER: &str = "#!/bin/sh\nsleep 600 &\necho \"$$ $! $*\" >> starts\necho loading\nwait";

pub(crate) fn with_program(setup: Setup, path: &str, script: &str) -> Setup {
    let setup = setup.file(path, script);
    std::fs::set_permissions(setup.path(path), PermissionsExt::from_mode(0o755)).unwrap();
    let search = format!("{}:{}", setup.path("bin").display(), std::env::var("PATH").unwrap());
    setup.env("PATH", &search)
}

fn starts(setup: &Setup) -> Vec<String> {
    std::fs::read_to_string(setup.path("starts"))
        .unwrap_or_default()
        .lines()
        .map(String::from)
        .collect()
}

/// A process that has ended stays listed until something reaps it.
fn is_running(pid: &str) -> bool {
    std::fs::read_to_string(Path::new("/proc").join(pid).join("stat"))
        .is_ok_and(|stat| !stat.contains(") Z "))
}

pub(crate) fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

pub(crate) fn signal(name: &str, pid: impl std::fmt::Display) {
    assert!(
        std::process::Command::new("sh")
            .args(["-c", &format!("kill -{name} {pid}")])
            .status()
            .unwrap()
            .success()
    );
}

/// Answers on the port once the script has started, and so after the proxy has found it free.
async fn start(program: &str, flags: &str, setup: Setup) -> Proxy {
    let (setup, port) = (with_program(setup, program, SERVER), free_port());
    let started = setup.path("starts");
    let serve = async {
        until(|| started.exists()).await;
        let backend = Backend::start_on(port).await;
        backend.tells("/v1/models", 200, r#"{"data": [{"id": "m", "max_model_len": 512}]}"#);
        backend.model(|_| Step::text("Hi."));
        backend
    };
    let command = format!("proxy --port 0 --backend-port {port} {flags}");
    let (proxy, backend) = tokio::join!(setup.start_as(&command), serve);
    Proxy { backend, ..proxy }
}

async fn usage(proxy: &Proxy) -> Value {
    let response = proxy.client.get(format!("{}/forge/usage", proxy.url)).send().await.unwrap();
    serde_json::from_str(&response.text().await.unwrap()).unwrap()
}

#[tokio::test]
async fn vllm_is_started_and_nothing_of_it_outlives_a_killed_proxy() {
    let sampling = r#"{"temperature": 0.7, "repetition_penalty": 1.1, "bos_token_id": 1}"#;
    let setup = Setup::new().file("model/generation_config.json", sampling);
    let flags = "--backend vllm --model-path model --budget-mode manual --budget-tokens 600 --recommended-sampling --extra-flags --seed 1";
    let mut proxy = start("bin/vllm", flags, setup).await;

    proxy.chat(&request(json!({}))).await;
    let sent = proxy.backend.seen().pop().unwrap().json;
    assert_eq!(
        [&sent["model"], &sent["temperature"], &sent["bos_token_id"]],
        [&json!("model"), &json!(0.7), &Value::Null]
    );
    assert_eq!(usage(&proxy).await["context_window_source"], "managed_backend");
    let (line, port) = (starts(&proxy.setup).remove(0), proxy.backend.address.port());
    assert_has(
        &line,
        &format!("serve model --host 127.0.0.1 --port {port} --seed 1 --max-model-len 600"),
    );
    assert_has(&proxy.setup.read(&format!("data/forgeguard/backend-{port}.log")), "loading");

    proxy.child.kill().await.unwrap();
    until(|| !line.split(' ').take(2).any(is_running)).await;
}

#[tokio::test]
async fn the_newest_llamafile_runtime_is_started_with_its_own_flags_and_stopped_with_the_proxy() {
    for (version, flag) in [("0.9.3", "--nobrowser"), ("0.10.0", "--jinja")] {
        let setup =
            Setup::new().file("m/big-00001-of-00003.gguf", "").file("m/llamafile-0.9.0", "");
        let flags = "--backend llamafile --gguf m/big-00001-of-00003.gguf";
        let mut proxy = start(&format!("m/llamafile-{version}"), flags, setup).await;
        proxy.chat(&request(json!({"model": null, "tools": []}))).await;
        assert_eq!(proxy.backend.seen().pop().unwrap().json["model"], "big");
        let line = starts(&proxy.setup).remove(0);
        assert_has(&line, &format!("--server {flag} -m m/big-00001-of-00003.gguf -ngl 999 --host"));
        signal("TERM", proxy.child.id().unwrap());
        assert!(proxy.child.wait().await.unwrap().success());
        assert!(!line.split(' ').take(2).any(is_running));
    }
}

#[tokio::test]
async fn ollama_gets_the_context_of_the_cards_and_is_unloaded_at_the_end() {
    let cards = "#!/bin/sh\necho 'RTX 3090, 24576'; echo 'RTX 3090, 24576'";
    for (flags, tokens) in [("", 262_144), ("--max-vram-gb 24 --budget-mode forge-fast", 16_384)] {
        let (setup, backend) =
            (with_program(Setup::new(), "bin/nvidia-smi", cards), Backend::start().await);
        backend.model(|_| Step::raw(200, r#"{"message": {"content": "Hi."}, "done": true}"#));
        let command = format!(
            "proxy --port 0 --backend ollama --model m:1b --backend-port {} {flags}",
            backend.address.port()
        );
        let mut proxy = setup.start_as(&command).await;

        assert_eq!(proxy.chat(&request(json!({}))).await.text, "Hi.");
        let sent = backend.seen().pop().unwrap().json;
        assert_eq!((&sent["model"], &sent["options"]["num_ctx"]), (&json!("m:1b"), &json!(tokens)));
        signal("TERM", proxy.child.id().unwrap());
        proxy.child.wait().await.unwrap();
        assert_eq!(backend.seen().pop().unwrap().json, json!({"model": "m:1b", "keep_alive": 0}));
    }
}

#[tokio::test]
async fn a_start_that_fails_says_why() {
    let setup = with_program(
        Setup::new().file("m.gguf", ""),
        "bin/llama-server",
        "#!/bin/sh\necho \"bad magic$FORGE_BACKEND_API_KEY; $*\"; exit 3",
    );
    let (setup, taken) = (setup.env("FORGE_BACKEND_API_KEY", "ours"), Backend::start().await);
    let llama = |more: &str| format!("--backend llamaserver --gguf m.gguf {more}");
    for (flags, code, cause) in [
        (llama(&format!("--backend-port {}", free_port())), 1, "ends with:\nbad magic; -m m.gguf"),
        (
            llama(&format!("--backend-port {} --extra-flags --api-key=hunter2", free_port())),
            1,
            "--api-key=***",
        ),
        (llama(&format!("--backend-port {}", taken.address.port())), 1, "--backend-port"),
        (llama("--model m"), 2, "`model` does not apply"),
        (llama("--budget-mode manual"), 2, "needs `budget_tokens`"),
        (llama("--budget-tokens 9"), 2, "needs the `budget_mode`"),
        (llama("--extra-flags --ctx-size=9"), 2, "may not hold --ctx-size"),
        (llama("--recommended-sampling"), 2, "[sampling.\"m\"]"),
        (llama("--backend-url http://127.0.0.1:1"), 2, "`gguf` does not apply with `backend_url`"),
        ("--backend llamaserver --gguf absent.gguf".into(), 2, "no file absent.gguf"),
        ("--backend ollama".into(), 2, "needs `model`"),
    ] {
        let (status, _, error) = setup.run(&format!("proxy --port 0 {flags}")).await;
        assert_eq!(status, code, "{error}");
        assert_has(&error, cause);
    }
}
