//! Forge's profiles, `init` and `check`.

#![cfg(target_os = "linux")]

use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use serde_json::json;
use tokio::io::AsyncWriteExt;

use crate::support::{Backend, OSLO, Setup, Step, assert_has};

const DEFAULT: &str = "config/forge/profiles/default.toml";

#[tokio::test]
async fn a_profile_with_every_key_of_forge_loads_by_its_name() {
    let profile = "schema_version = 1\nbackend = 'llamaserver'\nmodel = 'filed'\nbudget_tokens = 4096\n\
        backend_url = 'http://127.0.0.1:1'\nhost = '127.0.0.1'\nport = 1\nmax_retries = 3\nmax_tool_errors = 2\n\
        backend_capability = 'prompt'\nreasoning_replay = 'none'\nserialize = true\nno_rescue = false\n\
        inject_respond_tool = false\nverbose = true\nbackend_timeout = 30.5\nextra_flags = []";
    let setup = Setup::new().file("config/forge/profiles/work.toml", profile);
    assert_has(&setup.run("proxy --profile wrok").await.2, "did you mean `work`?");
    assert_has(&setup.run("proxy --profile ../work").await.2, "cannot be a profile's name");
    assert_has(&setup.run("proxy").await.2, "`forgeguard init`");

    let proxy = setup.flags("--profile work").start().await;
    proxy.play(json!({"model": null}), &[Step::text(OSLO)]).await;
    assert_eq!(proxy.backend.seen()[0].json["model"], "filed");
}

#[tokio::test]
async fn init_writes_only_what_is_given_and_replaces_only_by_force() {
    let setup = Setup::new().file("m.gguf", "").env("FORGE_BACKEND_API_KEY", "hunter2hunter2");
    let init = "init --non-interactive --backend LlamaServer --gguf m.gguf --no-serialize --backend-timeout 1.5 -v";
    for _ in 0..2 {
        assert_has(
            &setup.run(&format!("{init} --port 9 --extra-flags -t 2")).await.1,
            "forgeguard proxy --profile default",
        );
    }
    let expected = json!({
        "schema_version": 1, "backend": "llamaserver", "gguf": setup.path("m.gguf"), "serialize": false,
        "backend_timeout": 1.5, "verbose": true, "port": 9, "extra_flags": ["-t", "2"],
    });
    assert_eq!(json!(setup.read(DEFAULT).parse::<toml::Table>().unwrap()), expected);
    let modes = [DEFAULT, "config/forge"]
        .map(|path| setup.path(path).metadata().unwrap().permissions().mode() & 0o777);
    assert_eq!(modes, [0o600, 0o700]);

    assert_eq!(setup.run(init).await.0, 2);
    assert_eq!(
        setup
            .run(&format!("{init} --force --serialize --port 9").replace("--no-serialize", ""))
            .await
            .0,
        0
    );
    assert_has(&setup.read(DEFAULT), "serialize = true");
    assert_has(&setup.run("init --backend-api-key k").await.2, "does not apply");
    assert_has(&setup.run("init --non-interactive --backend vllm").await.2, "needs `model_path`");
}

#[tokio::test]
async fn init_asks_for_what_is_missing_and_the_proxy_then_needs_no_flag() {
    let setup = Setup::new();
    let mut init = setup
        .command("init")
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    init.stdin
        .take()
        .unwrap()
        .write_all(b"http://127.0.0.1:1\r\nOllama\r\n\r\n0\r\n")
        .await
        .unwrap();
    assert!(init.wait().await.unwrap().success());

    assert_has(&setup.read(DEFAULT), "backend = \"ollama\"");
    assert_has(&setup.start_as("proxy").await.url, "http://127.0.0.1:");
}

#[tokio::test]
async fn check_gives_a_line_for_each_profile() {
    let setup = Setup::new();
    assert_eq!(setup.run("check").await.0, 1);
    let setup = setup.file(DEFAULT, "backend_url = 'http://127.0.0.1:1'");
    assert_eq!(setup.run("check").await.0, 0);

    let (code, printed, _) =
        setup.file("config/forge/profiles/bad.toml", "prot = 1").run("check").await;

    let subjects: Vec<_> =
        printed.lines().filter_map(|line| Some(line.split_once(':')?.0)).collect();
    assert_eq!(
        (code, subjects),
        (
            1,
            vec![
                "OK     runtime",
                "ERROR  profile bad",
                "  help",
                "OK     profile default",
                "OK     listener"
            ]
        )
    );
}

#[tokio::test]
async fn the_probe_says_how_tool_calling_works_or_what_to_change() {
    let backend = Backend::start().await;
    for (steps, code, finding) in [
        (vec![Step::weather("Oslo")], 0, "calls tools natively"),
        (vec![Step::text(OSLO)], 0, "once it is rescued"),
        (
            vec![Step::text("Sunny."), Step::text(OSLO)],
            1,
            "it does call tools with --backend-capability prompt",
        ),
        (vec![Step::text("Sunny."); 2], 1, "trained to call tools"),
    ] {
        backend.script(steps);
        let (status, printed, _) =
            Setup::new().run(&format!("check --probe --backend-url {}", backend.url())).await;
        assert_eq!(status, code, "{printed}");
        assert_has(&printed, finding);
    }
}
