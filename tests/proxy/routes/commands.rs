//! Workflows, the library, the evaluation, `launch` and `check` take the proxy's routes.

use std::sync::Mutex;

use forgeguard::{Runtime, Workflow};
use serde_json::json;

use super::Fleet;
use super::escalation::CASCADE;
use crate::proxy::managed::with_program;
use crate::support::{Setup, Step, assert_has};

const WORKFLOW: &str =
    "system = 'Answer.'\ntools = ['respond']\nmax_iterations = 3\nrecovery.backoff_ms = 1";

fn unknown_tool() -> Step {
    Step::call("launch_rocket", json!({}))
}

#[tokio::test]
async fn a_run_takes_its_models_route_and_fails_over_with_no_wait() {
    let fleet = Fleet::start().await;
    let [a, b, c] = &fleet.0;
    let config = fleet.config(
        "routes = [{ models = ['one'], to = ['c'] }, { models = ['two'], to = ['a', 'b'] }]",
    );
    let setup = Setup::new().config(&config).file("flow.toml", WORKFLOW);
    c.script([Step::respond("First route.")]);
    assert_eq!(setup.run("run flow.toml Go.").await.1, "First route.\n");

    b.script([Step::respond("Spare.")]);
    let (_, printed, shown) = setup.run("run flow.toml Go. --model two").await;
    assert_eq!((&*printed, a.seen().len()), ("Spare.\n", 1));
    assert!(!shown.contains("retry"), "{shown}");

    // With both down it waits, and then tries the first again.
    a.script([Step::raw(503, ""), Step::respond("Back.")]);
    assert_eq!(setup.run("run flow.toml Go. --model two").await.1, "Back.\n");
    assert_eq!(setup.run("run flow.toml Go. --model three").await.0, 2);
}

#[tokio::test]
async fn the_library_escalates_and_says_so() {
    let fleet = Fleet::start().await;
    let cache = format!("cache_dir = '{}/forgeguard'\n", env!("CARGO_TARGET_TMPDIR"));
    let setup = Setup::new().file("config.toml", cache + &fleet.config(CASCADE));
    let runtime = Runtime::builder().config(setup.path("config.toml")).build().await.unwrap();
    fleet.0[0].model(|_| unknown_tool());
    fleet.0[1].script([Step::respond("Done.")]);
    let (workflow, events) = (Workflow::new("Answer.").tool("respond"), Mutex::new(Vec::new()));
    let run =
        runtime.run(&workflow, "Go.").on_event(|event| events.lock().unwrap().push(json!(event)));
    assert_eq!(run.await.unwrap().content, "Done.");

    let routed =
        events.into_inner().unwrap().into_iter().find(|event| event["event"] == "routed").unwrap();
    assert_eq!(
        json!([routed["backend"], routed["escalation"], routed["tokens"]["a"]["completion"]]),
        json!(["b", "unknown-tool", 20])
    );
}

#[tokio::test]
async fn the_evaluation_has_an_arm_that_escalates() {
    let fleet = Fleet::start().await;
    let scenario = "task = 'Who is Zoë, the cook?'\nterminal_tool = 'say'\nsolution = [{ say = { role = 'cook' } }]\n\
        [expect]\nanswer = { role = 'cook' }\n[tools.say]\ndescription = 'Say it.'\nparameters = { role = 'string' }";
    let setup = Setup::new().config(&fleet.config(CASCADE)).file("own.toml", scenario);
    fleet.0[0].model(|_| unknown_tool());
    fleet.0[1].model(|_| Step::call("say", json!({"role": "cook"})));
    let (status, report, log) = setup.run("eval --scenarios own.toml --only own --runs 1").await;
    assert_eq!(status, 0, "{log}");
    let rows = setup.records("eval-results.jsonl");
    let verdicts: Vec<_> = rows.iter().map(|row| json!([row["arm"], row["verdict"]])).collect();
    assert_eq!(
        json!(verdicts),
        json!([["ordinary", "incomplete"], ["guarded", "incomplete"], ["escalated", "correct"]])
    );
    assert_has(
        &report,
        "In the escalated arm, 1 of 1 turns (100%) went to a stronger model, 1 for unknown-tool.",
    );
    assert_has(&report, "and wrote 20; b read ");

    let (status, _, error) =
        Setup::new().run("eval --arms escalated --model m --backend-url http://127.0.0.1:9").await;
    assert_eq!(status, 2);
    assert_has(&error, "needs a stronger model");
}

#[tokio::test]
#[cfg(target_os = "linux")]
async fn claude_codes_small_model_gets_its_own_route_and_no_key() {
    let fleet = Fleet::start().await;
    let routes = "backends.a.api_key_env = 'A_KEY'\nroutes = [{ models = ['claude-haiku-*'], to = ['a'] }, { models = ['*'], to = ['b'] }]";
    let setup = Setup::new().config(&fleet.config(routes)).env("A_KEY", "hunter2hunter2");
    fleet.0[1].has_context(32768);
    let (status, printed, said) =
        with_program(setup, "bin/claude", "#!/bin/sh\nenv").run("launch claude").await;
    assert_eq!(status, 0, "{said}");
    assert_has(&said, "with a context of 32768 tokens");
    for setting in ["HAIKU_MODEL=claude-haiku-any", "OPUS_MODEL=model-b", "ANTHROPIC_MODEL=model-b"]
    {
        assert_has(&printed, setting);
    }
    assert!(!printed.contains("hunter2"));
}

#[tokio::test]
async fn the_probe_asks_each_backend() {
    let fleet = Fleet::start().await;
    fleet.0[0].model(|_| Step::weather("Oslo"));
    let (status, printed, _) =
        Setup::new().config(&fleet.config(CASCADE)).run("check --probe").await;
    assert_eq!(status, 1);
    assert_has(&printed, "OK     tool calling on a");
    assert_has(&printed, "ERROR  tool calling on b");
}
