//! Conversations that outlive their process.

use forgeguard::{Compaction, ErrorKind, ToolOutput, Workflow};
use serde_json::{Value, json};

use crate::support::{Backend, Bench, Setup, Step, assert_has, counting, until};

#[tokio::test]
async fn a_killed_run_is_resumed_without_repeating_a_call_that_may_have_had_its_effect() {
    let (backend, site) = (Backend::start().await, Backend::start().await);
    let flags = format!(
        "--session job --workspace w --allow-write w --allow-net {} --backend-url {}",
        site.url(),
        backend.url()
    );
    let setup = Setup::new()
        .guest("escapist")
        .file("w/a", "x")
        .file("f.toml", "tools = ['Edit', 'try', 'web.run', 'respond']\nrequired_steps = ['Edit']")
        .flags(&flags);
    let (grow, hang, fetch) = (
        r#"{"file_path": "a", "old_string": "x", "new_string": "x+"}"#,
        json!({"deed": "get", "a": site.address}).to_string(),
        json!({"url": site.url()}).to_string(),
    );
    backend.script([
        Step::calls(&[("Edit", grow), ("try", &hang), ("web.run", &fetch)]),
        Step::respond("Done."),
    ]);
    let _unanswered = [site.tap(), site.tap()];
    site.then([Step::raw(200, "page")]);

    // Killed during `try`, which is not idempotent, and then during `web.run`, which is.
    for (requests, command) in [(1, "run f.toml go"), (2, "run f.toml go")] {
        let mut child = setup.command(command).stderr(std::process::Stdio::null()).spawn().unwrap();
        until(|| site.seen().len() == requests).await;
        if requests == 1 {
            assert_has(&setup.run("run f.toml").await.2, "session `job` is in use by another run");
        }
        child.kill().await.unwrap();
    }
    let (code, answer, progress) = setup.run("run f.toml").await;

    assert_eq!((code, &*answer, &*setup.read("w/a")), (0, "Done.\n", "x+"), "{progress}");
    assert_eq!((site.seen().len(), backend.seen().len()), (3, 2));
    let resumed = &backend.seen()[1];
    let [_, _, edited, cut, fetched] = resumed.messages() else { panic!("{}", resumed.text) };
    assert_eq!(json!([edited["content"], fetched["content"]]), json!(["ok", "page"]));
    assert_has(cut["content"].as_str().unwrap(), "may have had its effect");
    assert_eq!((&*setup.run("run f.toml").await.1, backend.seen().len()), ("Done.\n", 2));
}

#[tokio::test]
async fn a_session_is_continued_listed_searched_exported_and_deleted() {
    let backend = Backend::start().await;
    backend.script([
        Step::call("Read", json!({"file_path": "a"})),
        Step::text("Å is there."),
        Step::text("Yes."),
    ]);
    let setup = Setup::new().file("w/a", "one\n100% ÅLESUND\n").file("f.toml", "tools = ['Read']");
    for (session, task) in [("trip", "Look."), ("trip", "Sure?"), ("broken", "Fail.")] {
        std::fs::write(setup.path("f.toml"), "tools = ['Read']\nrecovery.backend_retries = 0")
            .unwrap();
        setup
            .run(&format!(
                "run f.toml {task} --session {session} --workspace w --backend-url {}",
                backend.url()
            ))
            .await;
    }
    let json = async |command: &str| {
        serde_json::from_str::<Value>(&setup.run(&format!("session {command}")).await.1).unwrap()
    };

    let said: Value =
        backend.seen()[2].messages().iter().map(|message| message["content"].clone()).collect();
    assert_eq!(said, json!(["Look.", "", "one\n100% ÅLESUND\n", "Å is there.", "Sure?"]));
    let listed: Value = json("list --json")
        .await
        .as_array()
        .unwrap()
        .iter()
        .map(|one| json!([one["name"], one["finished"], one["task"]]))
        .collect();
    assert_eq!(listed, json!([["broken", false, "Fail."], ["trip", true, "Sure?"]]));
    assert_has(&setup.run("session search ålesund").await.1, "100% ÅLESUND");
    assert_eq!(json("search % --json").await.as_array().unwrap().len(), 1);
    let export = json("export trip").await;
    assert_eq!(
        json!([export["version"], export["records"][1]["step"]["calls"][0]["name"]]),
        json!([1, "Read"])
    );

    assert_eq!(setup.run("session delete broken").await.0, 0);
    assert_eq!(setup.run("session list").await.1.lines().count(), 2);
    assert_has(&setup.run("session export trap").await.2, "did you mean `trip`?");
    assert_has(&setup.run("session delete ../trip").await.2, "a session's name must be");
}

#[tokio::test]
async fn a_session_goes_on_from_its_compacted_form_and_still_knows_what_has_succeeded() {
    let bench = Bench::start().await;
    let workflow = Workflow::new("")
        .native_tool(
            counting("page", |run| ToolOutput::text(format!("<{run}>{}", "x".repeat(2000)))).0,
        )
        .native_tool(counting("cite", |_| ToolOutput::text("cited")).0)
        .prerequisite("cite", "page", Some("n"))
        .context(|context| {
            (context.budget_tokens, context.compaction) = (Some(3000), Compaction::Sliding)
        });
    let mut script = (0..9).map(|n| Step::call("page", json!({"n": n}))).chain([
        Step::text("Read."),
        Step::call("cite", json!({"n": 0})),
        Step::text("Cited."),
    ]);
    bench.backend.model(move |_| script.next().unwrap());
    bench.run(&workflow, "Read.").session("s").await.unwrap();
    let workflow = workflow.context(|context| context.budget_tokens = None);
    bench.run(&workflow, "Cite.").session("s").await.unwrap();

    let seen = bench.backend.seen();
    assert_eq!(seen[10].messages()[..seen[9].messages().len()], *seen[9].messages());
    assert!(!seen[10].text.contains("<0>"));
    assert_eq!(bench.backend.last_heard(), "cited");
    assert_eq!(bench.runtime.resume(&workflow, "s").await.unwrap().content, "Cited.");
    assert_eq!(bench.runtime.resume(&workflow, "new").await.unwrap_err().kind(), ErrorKind::Config);
}

#[tokio::test]
async fn a_task_that_was_too_long_does_not_spoil_its_session() {
    let bench = Bench::start().await;
    let workflow = Workflow::new("").context(|context| context.budget_tokens = Some(1000));
    bench.backend.script([Step::text("Hello.")]);
    let error = bench.run(&workflow, &"word ".repeat(2000)).session("s").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::ContextFull);
    assert_eq!(bench.run(&workflow, "Hi.").session("s").await.unwrap().content, "Hello.");
}

#[tokio::test]
async fn a_database_of_the_first_version_opens_whole() {
    let bench = Bench::start().await;
    rusqlite::Connection::open(bench.setup.path("sessions.db"))
        .unwrap()
        .execute_batch(include_str!("../fixtures/sessions-v1.sql"))
        .unwrap();
    bench.backend.script([Step::text("Resumed.")]);
    assert_eq!(bench.runtime.resume(&Workflow::new(""), "old").await.unwrap().content, "Resumed.");
    let said: Value = bench.backend.seen()[0]
        .messages()
        .iter()
        .map(|message| message["content"].clone())
        .collect();
    assert_eq!(
        said,
        json!([
            "First.\n\nTwo steps were removed.",
            "Looking.",
            "found",
            "Hm.",
            "Go on.\n\nSecond.\n\nPlan again."
        ])
    );
}

#[tokio::test]
async fn a_database_that_is_not_ours_or_is_newer_is_left_alone() {
    for (statement, cause) in [
        ("CREATE TABLE other (a)", "another program's database"),
        ("PRAGMA user_version = 99", "a newer forgeguard"),
    ] {
        let setup = Setup::new();
        rusqlite::Connection::open(setup.path("s.db")).unwrap().execute_batch(statement).unwrap();
        let before = std::fs::read(setup.path("s.db")).unwrap();
        assert_has(&setup.run("session list --sessions s.db").await.2, cause);
        assert_eq!(std::fs::read(setup.path("s.db")).unwrap(), before);
    }
    let setup = Setup::new()
        .file("w/f.toml", "system = 'Hi.'")
        .flags("--allow-write w --sessions w/s.db --backend-url http://127.0.0.1:1");
    assert_has(&setup.run("run w/f.toml go --session s").await.2, "outside the write grants");
}

#[tokio::test]
async fn old_sessions_are_pruned_with_their_copies_unless_they_are_in_use() {
    let backend = Backend::start().await;
    let setup = Setup::new().file("w/a", "").flags("--sessions s.db");
    for name in ["old", "busy", "new"] {
        let write = Step::call("Write", json!({"file_path": name, "content": "x"}));
        backend.script([write, Step::text(&"Done. ".repeat(20))]);
        let run = format!("run --workspace w --allow-write w --session {name}");
        assert_eq!(
            setup.run_with(&run, &["--backend-url", &backend.url(), "Write it."]).await.0,
            0
        );
    }
    let age = "UPDATE records SET time = strftime('%FT%TZ', 'now', iif(session = 'new', '-6 days', '-8 days'))";
    rusqlite::Connection::open(setup.path("s.db")).unwrap().execute(age, []).unwrap();
    let in_use = std::fs::File::open(setup.path("s.db.locks/busy.lock")).unwrap();
    in_use.lock().unwrap();

    assert_eq!(setup.run("session prune --days 7").await, (0, "old\n".into(), String::new()));
    let listed: Vec<Value> =
        serde_json::from_str(&setup.run("session list --json").await.1).unwrap();
    assert_eq!(listed.iter().map(|session| &session["name"]).collect::<Vec<_>>(), ["new", "busy"]);
    let has_copies = |name| setup.path(&format!("s.db.changes/{name}.db")).exists();
    assert_eq!(["old", "busy", "new"].map(has_copies), [false, true, true]);
}
