//! The cases that a plugin from each SDK must pass alike. They use what the templates leave out.

use serde_json::json;

use crate::support::{Backend, Setup, Step, assert_has, guest};

/// `setup` has the built project `p`. C's SDK has only the spans of calls and attempts.
pub(super) async fn passes(setup: Setup, traceback: &str, has_all_spans: bool) {
    let site = Backend::start().await;
    site.model(|seen| {
        Step::raw(if seen.headers["x-probe"] == "1" { 201 } else { 400 }, &seen.text)
    });
    let cases = [
        include_str!("../guests/probe.jsonl"),
        &include_str!("../guests/capabilities.jsonl").replace("SITE", &site.url()),
    ];
    let config = format!(
        "workspace = 'p'\nallow_write = ['p']\nallow_net = ['{}']\nallow_run = true\nshell.unmatched = 'allow'\n\
         deny = ['.env']\ninstallable.more = {{source = 'more.wasm', sha256 = '{}', description = ''}}\n\
         plugins.probe.settings.tone = 'dry'\n[secrets.KEY]",
        site.url(),
        "0".repeat(64)
    );
    let setup = setup
        .file("p/fixtures.jsonl", cases.concat())
        .file("p/tools.json", include_str!("../fixtures/tools.json"))
        .file("p/data/a.txt", "å\n")
        .file("p/data/.env", "swordfish")
        .file("p/data/sub/b.txt", "b")
        .env("KEY", "hunter2hunter2")
        .config(&config);

    let (code, printed, log) = setup.run("plugin test p").await;

    assert_eq!(code, 1, "{printed}{log}");
    let failed: Vec<_> = printed.lines().filter(|line| line.starts_with("FAIL")).collect();
    assert_eq!(failed, ["FAIL  a crash"], "{printed}{log}");
    assert_has(&log, traceback);
    assert_eq!(setup.read("p/saved.txt"), "å \"⛵\"\n");
    assert!(!setup.path("p/data/sub/b.txt").exists());

    let probe = std::fs::read(setup.path("p/probe.wasm")).unwrap();
    let proxy = Setup::new().file("plugins/probe.wasm", probe).start().await;
    let answer = proxy.play(json!({}), &["Doubt me."; 2].map(Step::text)).await;
    assert_eq!((&*answer.text, answer.header("x-forge-attempts")), ("Doubt me.", "2"));
    assert_has(&proxy.backend.last_heard(), "0 user Go ahead with Oslo");
    if has_all_spans {
        let answer = proxy.play_both(json!({}), &[Step::text("🌦 «på vei»Sun.")]).await;
        assert_eq!((&*answer.text, &*answer.reasoning), ("🌦 Sun.", "på vei"));
    }
}

#[tokio::test]
async fn the_rust_sdk_carries_the_whole_contract() {
    let setup = Setup::new()
        .file("p/plugin.toml", "name = 'probe'\nlanguage = 'rust'")
        .file("p/probe.wasm", guest("probe"));
    passes(setup, "on purpose", true).await;
}
