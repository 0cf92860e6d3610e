//! What an earlier release stored opens whole, and so does a copy that an editor has saved anew.
//!
//! Captures, evaluation results, the sessions' database and built plugins have such tests beside their others.

use serde_json::{Value, json};

use crate::support::{Backend, Setup, Step, assert_has};

const CONFIG: &str = include_str!("../fixtures/stored/config-1.toml");
const WORKFLOW: &str = include_str!("../fixtures/stored/workflow-1.toml");
const SCENARIO: &str = include_str!("../fixtures/stored/scenario-1.toml");

/// As it is, and as Windows saves it, with blank lines.
fn copies(text: &str) -> [String; 2] {
    [text.into(), format!("\u{feff}\r\n{}", text.replace('\n', "\r\n\r\n"))]
}

/// `now` has every member of `then`, with a value of the same type.
#[track_caller]
fn assert_keeps(then: &Value, now: &Value) {
    assert_eq!(std::mem::discriminant(then), std::mem::discriminant(now), "{then} became {now}");
    match then {
        Value::Object(members) => members.iter().for_each(|(key, value)| {
            assert_keeps(value, now.get(key).unwrap_or_else(|| panic!("{key} is not in {now}")));
        }),
        Value::Array(items) => {
            items.iter().enumerate().for_each(|(at, item)| assert_keeps(item, &now[at]))
        }
        _ => {}
    }
}

fn lines(text: &str) -> Value {
    text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).collect()
}

fn in_a_folder_with_blanks(config: &str) -> Setup {
    Setup::new().file("My café/config.toml", config).file("My café/mes notes/a.txt", "Rye.")
}

#[tokio::test]
async fn a_config_sets_up_the_proxy() {
    for config in copies(CONFIG) {
        let setup = Setup::new().file("mes notes/a.txt", "").config(&config);
        let proxy = setup.start().await;
        let answer = proxy.play(json!({}), &[Step::weather("Oslo"), Step::weather("Oslo")]).await;
        assert_eq!((answer.status, answer.header("x-forge-attempts")), (422, "2"));
        assert_has(answer.error_message(), "unit");
        assert_eq!(proxy.backend.seen()[0].json["top_k"], 20);
    }
}

#[tokio::test]
async fn a_workflow_runs_and_leaves_the_records_that_it_always_has() {
    for (config, workflow) in copies(CONFIG).into_iter().zip(copies(WORKFLOW)) {
        let setup = in_a_folder_with_blanks(&config).file("My café/flow é.toml", workflow);
        let backend = Backend::start().await;
        backend.script([
            Step::respond("Too early."),
            Step::call("Read", json!({"file_path": "a.txt"})),
            Step::respond("It says rye."),
        ]);
        let command = format!("run --session s --backend-url {}", backend.url());
        let more = ["--config", "My café/config.toml", "My café/flow é.toml", "Read a.txt."];
        let (_, answer, log) = setup.run_with(&command, &more).await;
        assert_eq!(answer, "It says rye.\n", "{log}");
        let first = &backend.seen()[0].json;
        assert_eq!(
            first["messages"][0]["content"],
            "You keep the notes of Zoë, and write {name} as it stands."
        );
        assert_eq!(first["temperature"], 0.2);

        let audit = setup.read("My café/audit.jsonl");
        let export =
            setup.run_with("session export s --sessions", &["My café/sessions.db"]).await.1;
        assert_keeps(&lines(include_str!("../fixtures/stored/audit-1.jsonl")), &lines(&audit));
        let [then, now] = [include_str!("../fixtures/stored/session-export-1.json"), &export]
            .map(|json| serde_json::from_str(json).unwrap());
        assert_keeps(&then, &now);

        assert_eq!(
            setup.run_with("session delete s --sessions", &["My café/sessions.db"]).await.0,
            0
        );
        let left = std::fs::read(setup.path("My café/sessions.db")).unwrap();
        assert!(!String::from_utf8_lossy(&left).contains("It says rye."));
    }
}

/// Results are filed under the digest and the settings. If either changed, stored runs would be made again.
#[tokio::test]
async fn a_scenario_is_played_as_written_and_filed_under_the_same_key() {
    for scenario in copies(SCENARIO) {
        let (setup, backend) =
            (Setup::new().file("My café/cloakroom.toml", scenario), Backend::start().await);
        backend.script([
            Step::call("look", json!({"hook": 12})),
            Step::call("answer", json!({"item": "A scarf."})),
        ]);
        let command = format!(
            "eval --model small --only own --arms guarded --runs 1 --backend-url {} --scenarios",
            backend.url()
        );
        let (code, _, log) = setup.run_with(&command, &["My café/cloakroom.toml"]).await;
        assert_eq!(code, 0, "{log}");
        assert_eq!(
            backend.seen().last().unwrap().messages()[0]["content"],
            r#"You work in the café’s cloakroom. A ticket reads {"hook": 1} or {hook}."#
        );
        let row = &lines(&setup.read("eval-results.jsonl"))[0];
        assert_eq!(
            json!([row["verdict"], row["digest"], row["settings"]]),
            json!(["correct", "003983332a47", "max_tokens 2048, 3 retries, 2 for arguments"])
        );
    }
}

#[tokio::test]
async fn a_memory_and_a_skill_are_found() {
    let [memories, skills] = [
        include_str!("../fixtures/stored/memory-1.md"),
        include_str!("../fixtures/stored/skill-1.md"),
    ]
    .map(copies);
    for (memory, skill) in memories.into_iter().zip(skills) {
        let setup = Setup::new()
            .file("m/extensions/ad_hoc/notes/2026-12-26T10-00-00-coffee.md", memory)
            .file("s/bread/SKILL.md", skill)
            .flags("--memories m --skills s");
        assert_has(
            &setup.call("memories.search", json!({"queries": ["coffee"]})).await.0,
            "Zoë takes",
        );
        assert_has(&setup.call("skills.list", json!({})).await.0, "Use for rye bread");
        assert_has(&setup.call("skills.read", json!({"name": "Baking"})).await.0, "rest overnight");
    }
}
