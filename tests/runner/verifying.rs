//! A run that may finish only when a command passes.

use forgeguard::{ErrorKind, Workflow};
use serde_json::json;

use crate::support::{Backend, Bench, Person, Setup, Step, assert_has};

const GRANTS: &str =
    "workspace = 'w'\nallow_write = ['w']\nallow_run = true\nplugins.grounding.enabled = false\n";
const CHECK: &str = "seq 5000; grep -x right answer";

fn project() -> Setup {
    Setup::new().file("w/answer", "wrong")
}

fn fix() -> Step {
    Step::call("Write", json!({"file_path": "answer", "content": "right"}))
}

#[tokio::test]
async fn a_claim_of_success_is_sent_back_with_the_failure_until_the_command_passes() {
    let plain = Workflow::new("").tool("Write").verify(CHECK);
    for (workflow, claim) in
        [(plain.clone(), Step::text as fn(&str) -> Step), (plain.tool("respond"), Step::respond)]
    {
        let bench = Bench::with(project(), GRANTS).await;
        let result = bench.play(&workflow, &[claim("Done."), fix(), claim("Done now.")]).await;

        assert_eq!(result.unwrap(), "Done now.");
        let failed: Vec<_> = bench
            .events("verified")
            .iter()
            .map(|event| event["output"]["is_error"] == true)
            .collect();
        assert_eq!(failed, [true, false]);
        assert_eq!(bench.events("said")[0]["text"], "Done.");
        let second = &bench.backend.seen()[1];
        let told = second.messages().last().unwrap()["content"].as_str().unwrap();
        for part in [CHECK, "1\n2\n3\n", "5000\nexit=1"] {
            assert_has(told, part);
        }
        assert!(told.len() < 4500 && !second.text.contains("\"Bash\""));
    }
}

#[tokio::test]
async fn a_run_whose_command_never_passes_fails_and_is_verified_again_when_resumed() {
    let bench = Bench::with(project(), GRANTS).await;
    let workflow = Workflow::new("").tool("respond").verify(CHECK).max_iterations(2);
    bench.backend.model(|_| Step::respond("Done."));
    for run in [bench.run(&workflow, "Go."), bench.runtime.resume(&workflow, "s")] {
        let error = run.session("s").await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::MaxIterations);
        assert_has(&error.to_string(), "the `verify` command has not passed");
    }
}

#[tokio::test]
async fn a_workflow_files_command_needs_one_approval() {
    for verdict in [true, false] {
        let person = Person::saying([verdict]);
        let setup = project().file("f.toml", format!("tools = ['Write']\nverify = '{CHECK}'"));
        let bench = Bench::attended(setup, GRANTS, &person).await;
        let workflow = Workflow::from_file(bench.setup.path("f.toml")).unwrap();
        let result =
            bench.play(&workflow, &[Step::text("Done."), fix(), Step::text("Done.")]).await;
        assert_eq!(
            result.map_err(|error| error.kind()).err(),
            (!verdict).then_some(ErrorKind::ToolFailed)
        );
        assert_eq!(person.heard().len(), 1);
    }
}

#[tokio::test]
async fn the_flag_needs_the_grant_and_obeys_the_rules() {
    let backend = Backend::start().await;
    backend.model(|_| Step::text("Done."));
    for (config, command, status, told) in [
        (GRANTS, "test -e answer", 0, "passed"),
        (GRANTS, "sudo true", 1, "forbidden"),
        (GRANTS, " ", 2, "the `verify` command is empty"),
        ("", "true", 2, "the `verify` command needs --allow-run"),
    ] {
        let setup = project().config(config).file("f.toml", "system = 'Hi.'\nverify = 'false'");
        let (code, _, log) = setup
            .run_with(
                &format!("run f.toml Go --backend-url {}", backend.url()),
                &["--verify", command],
            )
            .await;
        assert_eq!(code, status, "{log}");
        assert_has(&log, told);
    }
    assert_eq!(backend.seen().len(), 2);
}

#[tokio::test]
async fn a_session_neither_drops_its_command_nor_passes_one_unrun() {
    let bench = Bench::with(project(), GRANTS).await;
    let plain = Workflow::new("").max_iterations(1);
    let checked = plain.clone().verify(CHECK);
    bench.backend.model(|_| Step::text("Done."));
    bench.run(&plain, "Go.").session("finished").await.unwrap();
    assert_eq!(
        bench.runtime.resume(&checked, "finished").await.unwrap_err().kind(),
        ErrorKind::MaxIterations
    );

    bench.run(&checked, "Go.").session("open").await.unwrap_err();
    assert_has(
        &bench.runtime.resume(&plain, "open").await.unwrap_err().to_string(),
        "resume it with --verify",
    );
}
