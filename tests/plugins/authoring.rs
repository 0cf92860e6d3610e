//! `forgeguard plugin`, as far as it needs no toolchain. The rest is in `languages`.

use serde_json::{Value, json};

use crate::support::{Backend, Setup, Step, assert_has, guest, rival, sha256, tools};

const MANIFEST: &str = "name = 'arrows'\nlanguage = 'rust'";
const CASE: &str = r#"{"id": "Oslo", "message": {"content": "==> get_weather ~ city: Oslo <=="},
    "expect": {"calls": [{"name": "get_weather", "arguments": {"city": "Oslo"}}]}}"#;

fn project(name: &str, fixtures: &str) -> Setup {
    let setup = Setup::new().file("plugin.toml", MANIFEST).file("arrows.wasm", guest(name));
    setup.file("tools.json", tools().to_string()).file("fixtures.jsonl", fixtures)
}

/// Never rebuild these: they stand for the plugins and projects that users have.
#[tokio::test]
async fn the_frozen_plugins_still_pass_their_fixtures() {
    for role in ["parser", "validator", "nudge", "tool", "filter", "imports", "preparer"] {
        let folder = format!("{}/../../tests/fixtures/frozen/{role}", env!("CARGO_MANIFEST_DIR"));
        let (code, printed, log) = Setup::new().run_with("plugin test", &[&folder]).await;
        assert_eq!(code, 0, "{printed}{log}");
    }
}

#[tokio::test]
async fn a_project_is_refused_a_bad_name_or_a_folder_in_use() {
    let setup = Setup::new().file("taken/notes.txt", "mine");
    for (name, cause) in
        [("taken", "exists already"), ("../up", "must be up to 64"), ("Big", "must be up to 64")]
    {
        let (code, _, error) = setup.run_with("plugin new --kind tool", &[name]).await;
        assert_eq!(code, 2);
        assert_has(&error, cause);
    }
    assert!(!setup.path("taken/plugin.toml").exists());
}

#[tokio::test]
async fn a_missing_toolchain_gets_the_command_that_installs_it() {
    let setup = Setup::new().env("PATH", "/nonexistent");
    for (language, command) in [
        ("rust", "https://sh.rustup.rs"),
        ("python", "python3 -m venv python/.venv && python/.venv/bin/pip install componentize-py"),
        ("js", "npm install --prefix js --save-dev @bytecodealliance/jco"),
        ("c", "apt-get install clang lld wasi-libc"),
    ] {
        setup.run(&format!("plugin new {language} --kind parser --lang {language}")).await;
        let (code, _, error) = setup.run(&format!("plugin build {language}")).await;
        assert_eq!(code, 1);
        assert_has(&error, command);
    }
}

#[tokio::test]
async fn fixtures_pass_however_they_were_saved_and_the_corpus_is_one() {
    let saved = format!("\u{feff}\n{CASE}\n\n{CASE}\n\n").replace('\n', "\r\n");
    for (fixtures, total) in
        [(&*saved, "2 passed"), (include_str!("../fixtures/replies.jsonl"), "177 passed")]
    {
        let (code, printed, log) = project("arrows", fixtures).run("plugin test").await;
        assert_eq!(code, 0, "{printed}{log}");
        assert_has(&printed, total);
    }
}

#[tokio::test]
async fn a_failed_case_shows_a_diff_and_the_others_still_run() {
    let wrong = CASE.replace(r#""city": "Oslo""#, r#""city": "Rome""#);
    let nudge = r#"{"id": "n", "message": {"content": "==> tides <=="}, "expect": {"retry": true, "says": "Bitte"}}"#;
    let (code, printed, _) =
        project("arrows", &[&wrong, nudge, CASE].join("\n")).run("plugin test").await;

    assert_eq!(code, 1);
    let words = printed.split_whitespace().collect::<Vec<_>>().join(" ");
    assert_has(&words, r#"- "city": "Rome" + "city": "Oslo""#);
    assert_has(&words, r#"- "says": "Bitte" + "says": "Your last reply"#);
    assert_has(&printed, "1 passed, 2 failed");
}

#[tokio::test]
async fn a_fault_fails_its_case_and_shows_where_the_guest_stopped() {
    let case = r#"{"id": "a", "call": {"name": "Read", "arguments": {}}, "output": {"content": "x"}, "expect": {"content": "x"}}"#;
    let (code, printed, log) = project("broken_filter", case).run("plugin test").await;
    assert_eq!(code, 1);
    assert_has(&printed, "trapped");
    assert_has(&log, "wasm backtrace");

    let misspelt =
        r#"{"id": "a", "call": {"name": "raed", "arguments": {}}, "expect": {"is_error": true}}"#;
    assert_has(
        &project("arrows", misspelt).run("plugin test").await.1,
        "no plugin offers a tool named `raed`",
    );
}

#[tokio::test]
async fn a_wrong_project_or_case_is_refused_with_its_line() {
    let after_one = |case: &str| format!("{CASE}\n\n{case}");
    for (file, content, cause) in [
        ("fixtures.jsonl", after_one("{\"id\": "), "fixtures.jsonl:4: EOF"),
        (
            "fixtures.jsonl",
            after_one(r#"{"version": 2}"#),
            ":4: this forgeguard reads `version` 1, not 2",
        ),
        (
            "fixtures.jsonl",
            after_one(&CASE.replace("expect", "expected")),
            ":4: unknown field `expected`",
        ),
        (
            "fixtures.jsonl",
            r#"{"id": "", "message": {"content": ""}, "expect": {}}"#.into(),
            "expect one of",
        ),
        (
            "fixtures.jsonl",
            r#"{"id": "", "call": {"name": "a", "arguments": {}}, "expect": {}}"#.into(),
            "expect `content`",
        ),
        ("fixtures.jsonl", "\n".into(), "has no case"),
        ("tools.json", "\n[".into(), "tools.json:2:"),
        ("plugin.toml", "name = 'a'\nlanguage = 'pyton'".into(), "did you mean `python`?"),
        ("plugin.toml", "name = 'a'\nlanguage = 'c'".into(), "at least one role"),
        ("plugin.toml", format!("{MANIFEST}\nroles = ['tool']"), "plugin.toml:3: in Rust"),
        ("plugin.toml", "name = '../a'\nlanguage = 'rust'".into(), "plugin.toml:1: the name"),
        ("plugin.toml", "name = 'a'\nlanguage = 'rust'".into(), "a.wasm is not built yet"),
    ] {
        let (code, _, error) = project("arrows", CASE).file(file, content).run("plugin test").await;
        assert_eq!(code, 2, "{error}");
        assert_has(&error, cause);
    }
}

#[tokio::test]
async fn inspect_shows_what_would_be_denied_under_the_grants_at_hand() {
    let setup = Setup::new().file("a.wasm", guest("escapist")).file("data/x", "");
    let (_, printed, _) = setup.run("plugin inspect a.wasm --json --allow-read data").await;
    let shown: Value = serde_json::from_str(&printed).unwrap();

    assert_eq!((&shown["roles"], &shown["tools"]), (&json!(["tool"]), &json!(["try"])));
    assert_eq!(shown["sha256"], sha256(&guest("escapist")));
    assert_has(&shown["imports"].to_string(), "wasi:http/outgoing-handler");
    let denied = shown["denied"].to_string();
    assert!(!denied.contains("reading files"), "{denied}");
    for part in [
        "writing files, which it needs: pass --allow-write",
        "HTTP, which it needs",
        "sockets, always",
    ] {
        assert_has(&denied, part);
    }
    assert_has(
        &setup.run("plugin inspect a.wasm").await.1,
        "reading files, which it needs: pass --allow-read",
    );
}

#[tokio::test]
async fn add_shows_the_needs_and_grants_nothing() {
    let setup = Setup::new().file("a.wasm", guest("escapist")).file("config.toml", "");
    let (code, printed, _) = setup.run("plugin add a.wasm --config config.toml").await;

    assert_eq!((code, setup.read("config.toml")), (0, String::new()));
    assert_has(
        &printed,
        &format!("[plugins.escapist]\nsha256 = \"{}\"\n", sha256(&guest("escapist"))),
    );
    assert_has(&printed, "allow_net = [\"https://HOST\"]");
    let (content, is_error) =
        setup.call("try", json!({"deed": "get", "a": Backend::start().await.address})).await;
    assert!(is_error && content.contains("may not reach"), "{content}");
}

#[tokio::test]
async fn add_writes_nothing_that_would_not_load_or_was_not_asked_for() {
    let web = Backend::start().await;
    web.script([Step::raw(404, ""), Step::raw(200, "<html>")]);
    let setup = Setup::new()
        .file("plugins/rival.wasm", rival("Paris"))
        .file("plugins/censor.wasm", guest("arrows"));
    let setup = setup.file("next.wasm", rival("Tokyo")).file("censor.wasm", guest("censor"));
    let setup =
        setup.file("pin.toml", format!("plugins.rival.sha256 = '{}'", sha256(&rival("Paris"))));
    for (arguments, cause) in [
        ("next.wasm".to_owned(), "--force replaces it"),
        (format!("next.wasm --force --sha256 {}", sha256(b"")), "it has the SHA-256"),
        ("next.wasm --force --config pin.toml".into(), "the config pins another"),
        ("censor.wasm --force".into(), "plugins/censor.wasm holds the plugin `arrows`"),
        ("plugins".into(), "it is a folder"),
        (format!("{}/a.wasm", web.url()), "404"),
        (format!("{}/a.wasm", web.url()), "is not WebAssembly"),
    ] {
        let (code, _, error) = setup.run(&format!("plugin add {arguments}")).await;
        assert_ne!(code, 0);
        assert_has(&error, cause);
    }
    let installed = |name| std::fs::read(setup.path(&format!("plugins/{name}.wasm"))).unwrap();
    assert!(
        installed("rival") == rival("Paris")
            && setup.path("plugins").read_dir().unwrap().count() == 2
    );

    std::fs::rename(setup.path("plugins/rival.wasm"), setup.path("plugins/mine.wasm")).unwrap();
    let pin = sha256(&rival("Tokyo")).to_uppercase();
    assert_eq!(setup.run(&format!("plugin add next.wasm --force --sha256 {pin}")).await.0, 0);
    assert!(installed("mine") == rival("Tokyo"));
}
