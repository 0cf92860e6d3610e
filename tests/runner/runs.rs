//! Workflows, from the command line and from Rust.

use std::sync::{Arc, Mutex};

use forgeguard::{ErrorKind, Tool, ToolOutput, Workflow};
use serde_json::{Value, json};
use tokio::sync::Barrier;

use crate::support::{Backend, Bench, Setup, Step, assert_has, counting, until};

const NOTES: &str = "\u{feff}system = \"\"\"\r\nYou keep {owner}'s\r\n{what}.\"\"\"\r\n\r\ntools = ['Read', 'Write', 'respond']\r\n\
    required_steps = ['Read']\r\nterminal_tool = 'respond'\r\nvars = { owner = 'nobody', what = 'notes' }\r\n\
    sampling.temperature = 0.5\r\n[prerequisites]\r\nWrite = [{ tool = 'Read', match_arg = 'file_path' }]\r\n";

fn done(_: usize) -> ToolOutput {
    ToolOutput::text("done")
}

#[tokio::test]
async fn a_workflow_saved_on_windows_is_carried_through_past_mistakes_and_denials() {
    let backend = Backend::start().await;
    let write = Step::call("Write", json!({"file_path": "a", "content": "new"}));
    let outside = Step::call("Read", json!({"file_path": "../f.toml"}));
    let read = Step::text("<function=Read><parameter=file_path>a</parameter></function>");
    backend.script([
        Step::respond("Early."),
        write.clone(),
        outside,
        read,
        write,
        Step::text("\u{1b}[2JSaved."),
        Step::respond("Saved it."),
    ]);
    let setup = Setup::new()
        .file("w/a", "old")
        .file("f.toml", NOTES)
        .flags("--workspace w --allow-write w --var owner=Ann");

    let (code, answer, progress) = setup
        .run_with(&format!("run f.toml --backend-url {}", backend.url()), &["Update a."])
        .await;

    assert_eq!((code, &*answer, &*setup.read("w/a")), (0, "Saved it.\n", "new"), "{progress}");
    for part in [
        "policy rejected step-missing",
        "policy rejected prerequisite-missing",
        "denied   plugin `read` may not read",
        "result   old",
    ] {
        assert_has(&progress, part);
    }
    let seen = backend.seen();
    assert_eq!(
        seen[0].json["messages"],
        json!([{"role": "system", "content": "You keep Ann's\nnotes."}, {"role": "user", "content": "Update a."}])
    );
    assert_eq!(seen[0].json["temperature"], 0.5);
    assert_has(seen[3].messages()[3]["content"].as_str().unwrap(), "may not read");
}

#[tokio::test]
async fn json_prints_the_events_and_prompt_mode_works_in_a_run() {
    let backend = Backend::start().await;
    backend.script([
        Step::text(r#"<tool_call>{"name": "Read", "arguments": {"file_path": "a"}}</tool_call>"#),
        Step::text("It says hi."),
    ]);
    let setup = Setup::new()
        .file("w/a", "hi")
        .file("f.toml", "tools = ['Read']")
        .flags("--workspace w --json --backend-capability prompt");
    let (_, printed, _) =
        setup.run(&format!("run f.toml go --backend-url {}", backend.url())).await;

    let events: Vec<Value> =
        printed.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let names: Vec<_> = events.iter().map(|event| event["event"].as_str().unwrap()).collect();
    assert_eq!(names, ["asking", "guarded", "tool_started", "tool_finished", "asking", "finished"]);
    assert_eq!(events[5]["output"], json!({"content": "It says hi.", "is_error": false}));
    assert_eq!(
        (backend.seen()[1].json.get("tools"), &*backend.last_heard()),
        (None, "<tool_response>\nhi\n</tool_response>")
    );
}

#[tokio::test]
async fn a_wrong_workflow_is_refused_before_any_inference_with_its_line() {
    let bench = Bench::start().await;
    for (line, cause) in [
        (
            "max_iteration = 3",
            "unknown key `max_iteration`\n  help: did you mean `max_iterations`?",
        ),
        ("schema_version = 2", "this forgeguard reads `schema_version` 1, not 2"),
        (
            "required_steps = ['read']",
            "\"read\" is not among the `tools`\n  help: did you mean `Read`?",
        ),
        ("required_steps = ['Read']", "required steps need a terminal tool"),
        ("terminal_tool = ['Write', 'Submit']", "\"Submit\" is not among"),
        (
            "prerequisites.Write = [{ tool = 'Read', match_arg = 'filepath' }]",
            "`Read` has no argument \"filepath\"\n  help: did you mean `file_path`?",
        ),
        (
            "prerequisites = { Write = ['Read'], Read = ['Write'] }",
            "`Read` would have to wait for itself",
        ),
        (
            "system = 'Hi {name}'",
            "the variable {name} has no value\n  help: pass `--var name=VALUE`",
        ),
        ("vars.name = 'x'", "the system prompt has no variable \"name\""),
        ("context.compaction = 'Tiered'", "unknown variant `Tiered`"),
        ("context.threshold = 75", "`threshold` must be above 0 and at most 1"),
        ("context.keep_warm = ['Grep']", "\"Grep\" is not among"),
        ("sampling.stream = false", "`stream` is not a workflow's to set"),
    ] {
        std::fs::write(bench.setup.path("f.toml"), format!("tools = ['Read', 'Write']\n{line}"))
            .unwrap();
        let error =
            async { bench.play(&Workflow::from_file(bench.setup.path("f.toml"))?, &[]).await }
                .await
                .unwrap_err();
        assert_eq!((error.kind(), bench.backend.seen().len()), (ErrorKind::Config, 0));
        assert_has(&error.to_string(), &format!("f.toml:2: {cause}"));
    }

    let setup = Setup::new().file("f.toml", "tools = [\n'Read',\n'Grepp',\n]");
    let (code, _, error) = setup.run("run f.toml go --backend-url http://127.0.0.1:1").await;
    assert_eq!(code, 2);
    assert_has(
        &error,
        "f.toml:3: no plugin offers a tool named \"Grepp\"\n  help: did you mean `Grep`?",
    );
    assert_has(
        &setup.file("f.toml", "\n").run("run f.toml go").await.2,
        "f.toml: a workflow needs",
    );
    let bench = Bench::with(Setup::new(), "plugins.policy.enabled = false").await;
    let workflow = Workflow::new("").tool("Read").tool("respond").required_step("Read");
    assert_has(
        &bench.play(&workflow, &[]).await.unwrap_err().to_string(),
        "need the `policy` plugin",
    );
}

#[tokio::test]
async fn a_native_terminal_tool_ends_the_run_even_with_an_empty_result() {
    let bench = Bench::start().await;
    let ((look, _), (submit, submitted)) =
        (counting("look", done), counting("submit", |_| ToolOutput::text("")));
    let workflow = Workflow::new("")
        .native_tool(look)
        .native_tool(submit)
        .required_step("look")
        .terminal_tool("submit");
    let both = Step::calls(&[("look", "{}"), ("submit", "{}")]);
    let steps = [
        both,
        Step::call("look", json!({})),
        Step::text("All set."),
        Step::call("look", json!({})),
        Step::call("submit", json!({})),
    ];

    assert_eq!(bench.play(&workflow, &steps).await.unwrap(), "");
    assert_eq!((submitted(), bench.events("tool_started").len()), (1, 2));
    assert_has(&bench.backend.last_heard(), "end with: submit");
}

#[tokio::test]
async fn prose_is_the_answer_when_the_model_can_only_repeat_itself() {
    let bench = Bench::start().await;
    let (refund, refunds) = counting("refund", done);
    let workflow = Workflow::new("").native_tool(refund).tool("respond").required_step("refund");
    let call = Step::call("refund", json!({"order": 7}));
    assert_eq!(
        bench.play(&workflow, &[call.clone(), Step::text("Refunded."), call]).await.unwrap(),
        "Refunded."
    );
    assert_eq!(refunds(), 1);
}

#[tokio::test]
async fn the_answer_passes_the_filters_and_needs_no_general_approval() {
    let bench = Bench::with(
        Setup::new(),
        "approval = 'deny'\nplugins.redact.settings.patterns = ['\\d{4}']",
    )
    .await;
    let answer =
        bench.play(&Workflow::new("").tool("respond"), &[Step::respond("It is 1234.")]).await;
    assert_eq!(answer.unwrap(), "It is [redacted].");
}

#[tokio::test]
async fn parallel_safe_neighbours_run_together_and_results_keep_their_order() {
    let bench = Bench::start().await;
    let (barrier, order) = (Arc::new(Barrier::new(3)), Arc::new(Mutex::new(Vec::new())));
    let tool = |name: &'static str, meets_others: bool| {
        let (barrier, order) = (Arc::clone(&barrier), Arc::clone(&order));
        Tool::new(name, "", json!({}), move |arguments| {
            let (barrier, order) = (Arc::clone(&barrier), Arc::clone(&order));
            async move {
                if meets_others {
                    barrier.wait().await;
                }
                order.lock().unwrap().push(name);
                ToolOutput::text(arguments["n"].to_string())
            }
        })
    };
    let workflow = Workflow::new("")
        .native_tool(tool("meet", true).parallel_safe())
        .native_tool(tool("alone", false));
    let calls = [
        ("meet", r#"{"n":1}"#),
        ("meet", r#"{"n":2}"#),
        ("meet", r#"{"n":3}"#),
        ("alone", r#"{"n":4}"#),
    ];
    bench.play(&workflow, &[Step::calls(&calls), Step::text("Done.")]).await.unwrap();

    assert_eq!(*order.lock().unwrap(), ["meet", "meet", "meet", "alone"]);
    let results: Value = bench.backend.seen()[1].messages()[2..]
        .iter()
        .map(|message| message["content"].clone())
        .collect();
    assert_eq!(results, json!(["1", "2", "3", "4"]));
}

#[tokio::test]
async fn each_budget_ends_the_run_with_its_own_error() {
    let bench = Bench::start().await;
    let tools = [
        counting("fail", |_| ToolOutput::error("failed", "broken")).0,
        counting("seek", |_| ToolOutput::error("not-found", "none")).0,
    ];
    let workflow = tools
        .into_iter()
        .fold(Workflow::new(""), Workflow::native_tool)
        .tool("respond")
        .required_step("seek")
        .max_iterations(6);
    for (tool, kind, inferences, cause) in [
        (
            "fail",
            ErrorKind::ToolFailed,
            3,
            "`fail` failed in the last of 3 failing steps in a row: broken",
        ),
        ("seek", ErrorKind::MaxIterations, 6, "the required step `seek` has not succeeded"),
        ("nothing", ErrorKind::InvalidReplies, 4, "There is no tool named `nothing`"),
    ] {
        let steps: Vec<_> = (0..9).map(|n| Step::call(tool, json!({"n": n}))).collect();
        let error = bench.play(&workflow, &steps).await.unwrap_err();
        assert_eq!((error.kind(), bench.backend.seen().len()), (kind, inferences));
        assert_has(&error.to_string(), cause);
    }
    let error =
        bench.play(&workflow.max_iterations(2), &vec![Step::text("Hm."); 4]).await.unwrap_err();
    assert_eq!((error.kind(), bench.backend.seen().len()), (ErrorKind::MaxIterations, 2));
}

#[tokio::test]
async fn cancelling_interrupts_the_model_or_the_tool() {
    let config =
        "plugins_dir = 'plugins'\naudit_log = 'audit.jsonl'\ntools.try.timeout_ms = 3600000";
    let bench = Bench::with(Setup::new().guest("escapist"), config).await;
    let workflow = Workflow::new("").tool("try");

    let tap = bench.backend.tap();
    let cancelled =
        bench.run(&workflow, "Go.").cancel_on(until(|| bench.backend.seen().len() == 1)).await;
    assert_eq!(cancelled.unwrap_err().kind(), ErrorKind::Cancelled);
    tap.closed().await;

    bench.backend.script([Step::call("try", json!({"deed": "sleep"}))]);
    let cancelled = bench
        .run(&workflow, "Go.")
        .cancel_on(until(|| !bench.events("tool_started").is_empty()))
        .await;
    assert_eq!(cancelled.unwrap_err().kind(), ErrorKind::Cancelled);
    assert_eq!(bench.events("failed")[0]["kind"], "cancelled");
    assert_has(&bench.setup.read("audit.jsonl"), r#""verdict":"cancelled","tool":"try""#);
}

#[tokio::test]
async fn an_urgent_run_takes_the_slot_and_the_other_is_resumed() {
    let bench = Bench::start().await;
    let (work, worked) = counting("work", done);
    let workflow = Workflow::new("").native_tool(work);
    bench.backend.script([Step::call("work", json!({}))]);
    let tap = bench.backend.tap();
    bench.backend.then(["1", "2", "3"].map(Step::text));

    let slow = bench.run(&workflow, "slow").priority(5).into_future();
    let peer = bench.runtime.run(&workflow, "peer").priority(5).into_future();
    let urgent = async {
        until(|| bench.backend.seen().len() == 2).await;
        bench.runtime.run(&workflow, "urgent").priority(1).await
    };
    let (slow, peer, urgent) = tokio::join!(biased; slow, peer, urgent);

    tap.closed().await;
    assert_eq!([urgent, slow, peer].map(|result| result.unwrap().content), ["1", "2", "3"]);
    assert_eq!((worked(), bench.events("preempted").len()), (1, 1));
    assert_eq!(bench.backend.seen()[3].json, bench.backend.seen()[1].json);
}
