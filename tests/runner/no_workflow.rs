//! `forgeguard run` with a task alone.

use serde_json::{Value, json};

use crate::support::{Backend, Setup, Step, assert_has};

#[tokio::test]
async fn the_model_gets_the_tools_that_fit_the_grants() {
    let backend = Backend::start().await;
    backend.model(|_| Step::text("Hello."));
    for (grants, tools) in [
        ("--workspace w", "Read Glob Grep"),
        ("--allow-write w --allow-run", "Read Glob Grep Edit Write Bash"),
        ("--allow-net https://example.com", "web.run"),
    ] {
        let setup = Setup::new().file("w/a", "").flags(grants);
        let (code, answer, log) = setup
            .run_with(&format!("run --backend-url {}", backend.url()), &["Look at Cargo.toml"])
            .await;
        assert_eq!((code, &*answer), (0, "Hello.\n"), "{log}");
        let request: Value = serde_json::from_str(&backend.seen().pop().unwrap().text).unwrap();
        let names = request["tools"]
            .as_array()
            .unwrap()
            .iter()
            .map(|tool| tool["function"]["name"].as_str().unwrap());
        assert_eq!(names.collect::<Vec<_>>().join(" "), tools);
        assert_eq!(request["messages"][1]["content"], "Look at Cargo.toml");
        assert_eq!(setup.path("data").exists(), grants.contains("write"));
    }
}

#[tokio::test]
async fn a_run_that_may_write_can_be_resumed_and_undone_by_the_name_that_it_prints() {
    let backend = Backend::start().await;
    backend.script([
        Step::call("Write", json!({"file_path": "a", "content": "new"})),
        Step::refusal(400, "No."),
        Step::text("Done."),
    ]);
    let setup = Setup::new().file("w/a", "old");
    let run = format!("run --workspace w --allow-write w --backend-url {}", backend.url());
    let (code, _, log) = setup.run_with(&run, &["Write new to a."]).await;
    assert_eq!((code, &*setup.read("w/a")), (1, "new"), "{log}");

    let name = log.split("session diff ").nth(1).unwrap().split('`').next().unwrap();
    assert_eq!(setup.run(&format!("{run} --session {name}")).await.1, "Done.\n");
    assert_eq!(setup.run(&format!("session undo {name}")).await.0, 0);
    assert_eq!(setup.read("w/a"), "old");
}

#[tokio::test]
async fn a_workflow_is_not_taken_for_a_task() {
    let setup =
        Setup::new().file("flow", "system = 'Hi.'").flags("--backend-url http://127.0.0.1:9");
    for (arguments, cause) in [
        ("flow", "needs a task"),
        ("flwo.toml --session a", "cannot read flwo.toml"),
        ("Hello", "nothing is granted"),
    ] {
        let (code, _, error) = setup.run(&format!("run {arguments}")).await;
        assert_eq!(code, 2, "{error}");
        assert_has(&error, cause);
    }
}

#[tokio::test]
async fn a_write_grant_of_one_plugin_makes_a_session_too() {
    let backend = Backend::start().await;
    backend.script([Step::text("Done.")]);
    let setup = Setup::new().file("w/a", "").config("plugins.write.allow_write = ['w']");
    let run = format!("run --workspace w --backend-url {}", backend.url());
    assert_has(&setup.run_with(&run, &["Write to a."]).await.2, "session diff run-");
}
