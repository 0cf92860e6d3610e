//! The guardrails in someone else's loop, as a library and over HTTP.

use std::path::Path;

use forgeguard::{Check, ToolOutput};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::support::{Backend, Bench, OSLO, Proxy, Step, assert_has, history, request, tools};

fn text(content: &str) -> Value {
    json!({"role": "assistant", "content": content})
}

#[tokio::test]
async fn guardrails_keep_the_order_of_steps_and_count_only_successes() {
    let bench = Bench::start().await;
    let guardrails = bench.runtime.guardrails(&tools()).unwrap();
    let mut guardrails = guardrails.required_step("get_weather").terminal_tool("git_status");
    let finish = text("[git_status()]");

    for output in [ToolOutput::error("failed", "offline"), ToolOutput::text("Cold.")] {
        let Check::Retry { append, .. } = guardrails.check(&finish).await.unwrap() else {
            panic!()
        };
        assert_has(append[1]["content"].as_str().unwrap(), "Call these first: get_weather.");
        let Check::Execute { message, calls, .. } =
            guardrails.check(&json!({"message": text(OSLO)})).await.unwrap()
        else {
            panic!()
        };
        assert_eq!(
            (&message["tool_calls"][0]["id"], &calls[0].arguments),
            (&json!(calls[0].id), &json!({"city": "Oslo"}))
        );
        assert!(!guardrails.record(&calls[0], &output));
    }
    for _ in 0..3 {
        assert!(matches!(
            guardrails.check(&text("It is cold.")).await.unwrap(),
            Check::Retry { .. }
        ));
    }
    assert!(matches!(guardrails.check(&text("It is cold.")).await.unwrap(), Check::Fatal { .. }));
    let Check::Execute { calls, .. } = guardrails.check(&finish).await.unwrap() else { panic!() };
    assert!(guardrails.record(&calls[0], &ToolOutput::text("clean")));

    assert_has(
        &guardrails.check(&json!("words")).await.unwrap_err().to_string(),
        "must be a completion",
    );
    let error =
        guardrails.prerequisite("read_file", "reed_file", None).check(&finish).await.unwrap_err();
    assert_has(&error.to_string(), "did you mean `read_file`?");
}

#[tokio::test]
async fn forge_check_gives_the_proxys_verdicts_and_never_asks_the_backend() {
    let proxy = Proxy::start().await;
    let check = async |extra: Value| {
        let response = proxy
            .client
            .post(format!("{}/forge/check", proxy.url))
            .body(request(extra).to_string())
            .send()
            .await
            .unwrap();
        (
            response.status().as_u16(),
            serde_json::from_slice::<Value>(&response.bytes().await.unwrap()).unwrap(),
        )
    };
    let cut = json!({"message": text(OSLO), "finish_reason": "length"});
    let workflow = json!({"prerequisites": {"get_weather": ["git_status"]}});
    for (extra, action, pointer, value) in [
        (
            json!({"replies": [text(OSLO)]}),
            "execute",
            "/message/tool_calls/0/function/arguments",
            r#"{"city":"Oslo"}"#,
        ),
        (
            json!({"replies": [{"choices": [{"message": text("<think>Hm.</think>Cold.")}]}]}),
            "answer",
            "/message/content",
            "Cold.",
        ),
        (json!({"replies": [cut, cut]}), "retry", "/append/3/role", "user"),
        (json!({"replies": [cut, cut, cut, cut]}), "fatal", "/problems/0/code", "truncated"),
        (
            json!({"replies": [text(OSLO)], "workflow": workflow}),
            "retry",
            "/problems/0/code",
            "prerequisite-missing",
        ),
        (
            json!({"replies": [cut, text(OSLO)], "workflow": workflow, "messages": history(&[("git_status", "{}", "clean")])}),
            "execute",
            "/message/role",
            "assistant",
        ),
    ] {
        let (_, verdict) = check(extra).await;
        assert_eq!(
            (&verdict["action"], verdict.pointer(pointer)),
            (&json!(action), Some(&json!(value))),
            "{verdict}"
        );
    }
    for (extra, cause) in [
        (json!({}), "`replies` must hold"),
        (json!({"replies": [7]}), "must be a completion"),
        (json!({"replies": [text(OSLO), text(OSLO)]}), "the turn ended with reply 1"),
        (json!({"replies": [text(OSLO)], "workflow": {"steps": []}}), "unknown field `steps`"),
    ] {
        let (status, error) = check(extra).await;
        assert_eq!(status, 400);
        assert_has(error["error"]["message"].as_str().unwrap(), cause);
    }
    assert!(proxy.backend.seen().is_empty());
}

async fn assert_example_works(example: &mut Command, backend: &Backend) {
    backend.script([
        Step::call("get_weather", json!({})),
        Step::text(OSLO),
        Step::text("It rains."),
    ]);
    let output = example
        .arg("Rain in Oslo?")
        .env("XDG_CACHE_HOME", env!("CARGO_TARGET_TMPDIR"))
        .env("no_proxy", "127.0.0.1")
        .output()
        .await
        .unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stdout).trim(), "It rains.", "{output:?}");
    assert_has(&backend.seen()[1].text, "is a required property");
    assert_eq!(
        (backend.seen()[2].messages().len(), &*backend.last_heard()),
        (3, "Light rain in \"Oslo\".")
    );
}

/// `cargo test` builds the example, unless it is told to build only this test.
#[tokio::test]
async fn the_rust_example_works() {
    let backend = Backend::start().await;
    let example =
        Path::new(env!("CARGO_BIN_EXE_forgeguard")).with_file_name("examples/foreign_loop");
    assert_example_works(Command::new(example).arg(backend.url()), &backend).await;
}

#[tokio::test]
#[ignore = "needs python3; `make test-python` runs it"]
async fn the_python_example_works() {
    let proxy = Proxy::start().await;
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/foreign_loop.py");
    assert_example_works(
        Command::new("python3").args([example, &proxy.backend.url(), &proxy.url]),
        &proxy.backend,
    )
    .await;
}
