//! A run neither builds on what did not happen, nor calls it a success.

use forgeguard::{ErrorKind, ToolOutput, Workflow};
use serde_json::json;

use crate::support::{Backend, Bench, Setup, Step, assert_has, counting, until};

const GRANTS: &str = "workspace = 'w'\nallow_write = ['w']";

#[tokio::test]
async fn after_a_failure_only_the_calls_that_change_nothing_run() {
    let config = format!("{GRANTS}\nallow_run = true\nshell.unmatched = 'allow'");
    let bench = Bench::with(Setup::new().file("w/a", "kept"), &config).await;
    let (change, changes) = counting("change", |_| ToolOutput::text("done"));
    let (look, looks) = counting("look", |_| ToolOutput::text("seen"));
    let workflow = Workflow::new("Work.")
        .tool("Bash")
        .tool("Read")
        .native_tool(change)
        .native_tool(look.read_only());
    let step = Step::calls(&[
        ("Bash", r#"{"command": "cp a missing/b"}"#),
        ("Bash", r#"{"command": "rm a"}"#),
        ("change", "{}"),
        ("look", "{}"),
        ("Read", r#"{"file_path": "a"}"#),
    ]);
    bench.play(&workflow, &[step, Step::text("It failed.")]).await.unwrap();

    assert_eq!((changes(), looks(), &*bench.backend.last_heard()), (0, 1, "kept"));
    assert_eq!(bench.backend.seen()[1].text.matches("Not run, because").count(), 2);
}

#[tokio::test]
async fn nothing_builds_on_a_command_that_is_still_running() {
    let config = format!("{GRANTS}\nallow_run = true\nshell.unmatched = 'allow'");
    let bench = Bench::with(Setup::new().file("w/a", "kept"), &config).await;
    let step = Step::calls(&[
        ("exec_command", r#"{"cmd": "read line; cp a b"}"#),
        ("exec_command", r#"{"cmd": "rm a"}"#),
    ]);
    let workflow = Workflow::new("Work.").tool("exec_command");
    bench.play(&workflow, &[step, Step::text("Later.")]).await.unwrap();
    assert_has(&bench.backend.last_heard(), "is still running");
    assert_eq!(bench.setup.read("w/a"), "kept");
}

#[tokio::test]
async fn a_resumed_step_stays_in_its_folder_and_skips_what_follows_an_interrupted_call() {
    let (backend, site) = (Backend::start().await, Backend::start().await);
    let flags = format!("--session job --allow-net {} --backend-url {}", site.url(), backend.url());
    let setup = Setup::new().guest("escapist").file("w/a", "").file("other/a", "");
    let setup = setup.file("f.toml", "tools = ['try', 'Write']").flags(&flags);
    let hang = json!({"deed": "get", "a": site.address}).to_string();
    let write = r#"{"file_path": "new", "content": ""}"#;
    backend.script([Step::calls(&[("try", &hang), ("Write", write)]), Step::text("Stopped.")]);
    let _unanswered = site.tap();
    let run_in = |folder| format!("run f.toml go --workspace {folder} --allow-write {folder}");

    let mut child =
        setup.command(&run_in("w")).stderr(std::process::Stdio::null()).spawn().unwrap();
    until(|| site.seen().len() == 1).await;
    child.kill().await.unwrap();

    let (code, _, refusal) = setup.run(&run_in("other")).await;
    assert_eq!(code, 2);
    assert_has(&refusal, "cannot go on in");
    assert_eq!(setup.run(&run_in("w")).await.1, "Stopped.\n");
    assert_has(&backend.last_heard(), "Not run, because");
    assert!(!setup.path("w/new").exists() && !setup.path("other/new").exists());
}

#[tokio::test]
async fn an_answer_is_whole_or_the_run_fails() {
    let bench = Bench::start().await;
    let cut = Step::Reply { message: json!({"content": "It is"}), finish_reason: "length".into() };
    let failure = bench.play(&Workflow::new("Work."), &[cut]).await.unwrap_err();
    assert_eq!(failure.kind(), ErrorKind::InvalidReplies);

    let (workflow, long) = (Workflow::new("Work.").tool("respond"), "word ".repeat(20_000));
    assert!(bench.play(&workflow, &[Step::respond(&long)]).await.unwrap() == long);
}

#[tokio::test]
async fn to_have_looked_for_a_file_in_vain_lets_it_be_created() {
    let bench = Bench::with(Setup::new().file("w/a", ""), GRANTS).await;
    let workflow = Workflow::new("Work.").tool("Read").tool("Write");
    let workflow = workflow.prerequisite("Write", "Read", Some("file_path"));
    let write = |content| Step::call("Write", json!({"file_path": "new", "content": content}));
    let look = Step::call("Read", json!({"file_path": "new"}));
    bench
        .play(&workflow, &[write("early"), look, write("late"), Step::text("Done.")])
        .await
        .unwrap();
    assert_eq!((&*bench.setup.read("w/new"), bench.events("tool_finished").len()), ("late", 2));
}
