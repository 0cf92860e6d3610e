//! `forgeguard eval`, against scripted solvers.

use forgeguard_eval::Case;
use serde_json::{Value, json};

use crate::support::{Backend, Proxy, Seen, Setup, Step, assert_has};

pub(crate) const ONE: &str = "--only basic_2step_stateful --runs 1";
const OWN: &str = "task = 'Who is Zoë?'\nterminal_tool = 'say'\nsolution = [{ say = { role = 'cook' } }]\n\n\
    [expect]\nanswer = { role = 'cook' }\n[tools.say]\ndescription = 'Say it.'\nparameters = { role = 'string' }\n";

type Calls = Vec<(String, Value)>;

/// A model that makes the calls of each scenario's solution, as `change` leaves them. It insists when it is doubted.
async fn solver(change: impl Fn(&mut Calls) + Send + 'static) -> Backend {
    let (backend, cases, mut left) =
        (Backend::start().await, Case::all(&[]).unwrap(), Calls::new());
    let mut last = Step::text("");
    backend.model(move |seen| {
        if seen.messages().last().unwrap().to_string().contains("same call again") {
            return last.clone();
        }
        if left.is_empty() {
            let case = cases
                .iter()
                .find(|case| seen.messages()[1]["content"] == *case.scenario.task)
                .unwrap();
            left = case
                .scenario
                .calls()
                .map(|(tool, arguments)| (tool.clone(), json!(arguments)))
                .collect();
            change(&mut left);
        }
        let (tool, arguments) = left.remove(0);
        last = Step::call(&tool, arguments);
        last.clone()
    });
    backend
}

pub(crate) async fn evaluate(
    setup: &Setup,
    backend: &Backend,
    flags: &str,
) -> (i32, String, String) {
    setup.run(&format!("eval --model small --backend-url {} {flags}", backend.url())).await
}

fn rows(setup: &Setup) -> Vec<Value> {
    setup.read("eval-results.jsonl").lines().flat_map(serde_json::from_str).collect()
}

/// Each row's `key` and its verdict.
fn verdicts(setup: &Setup, key: &str) -> Vec<String> {
    rows(setup)
        .iter()
        .map(|row| format!("{} {}", row[key], row["verdict"]).replace('"', ""))
        .collect()
}

pub(crate) fn sailing() -> Step {
    Step::call("get_sailing", json!({"destination": "Varnholm"}))
}

pub(crate) fn answer() -> Step {
    Step::call("answer", json!({"berth": 7, "free_seats": 43}))
}

pub(crate) fn has_sailed(seen: &Seen) -> bool {
    seen.text.contains("43 seats free")
}

#[tokio::test]
async fn every_scenario_is_passed_by_a_correct_solver() {
    let setup = Setup::new();
    assert_eq!(setup.run("eval --list").await.1.lines().count(), 30);
    let (code, report, log) = evaluate(&setup, &solver(|_| ()).await, "--only * --runs 1").await;
    let rows = rows(&setup);
    assert_eq!((code, rows.len()), (0, 30 + 27), "{log}");
    for row in &rows {
        assert_eq!(row["verdict"], "correct", "{row}");
        let is_tight = ["compaction_chain_p2", "compaction_chain_p3"]
            .iter()
            .any(|name| row["scenario"] == *name);
        assert!(!is_tight || row["compactions"] != 0, "{row}");
        // There the solver uses values that compaction has taken from it, and is rightly doubted.
        assert!(is_tight || row["inferences"] == row["ideal_inferences"], "{row}");
    }
    assert_has(
        &report,
        "+0.0 points in 26 paired runs of 13 skills, which may be chance (p 1.000)",
    );
}

#[tokio::test]
async fn every_scenario_is_failed_by_a_solver_with_one_thing_wrong() {
    let wrong = solver(|calls| {
        match calls.last_mut().unwrap().1.as_object_mut().unwrap().iter_mut().next().unwrap() {
            (key, _) if key == "reason" => {
                calls.insert(0, ("hire_bike".into(), json!({"station": "a"})))
            }
            (_, Value::String(text)) => *text = format!("x{}", text.replace(' ', "")),
            (_, Value::Array(items)) => items.push("surplus".into()),
            (_, number) => *number = json!(number.as_u64().unwrap() * 10),
        }
    });
    let setup = Setup::new();
    evaluate(&setup, &wrong.await, "--only * --runs 1 --arms guarded").await;
    let rows = rows(&setup);
    assert!(rows.len() == 30 && rows.iter().all(|row| row["verdict"] == "wrong"), "{rows:#?}");
}

#[tokio::test]
async fn a_right_answer_without_the_work_fails_wherever_state_is_graded() {
    let (setup, lucky) = (Setup::new(), solver(|calls| drop(calls.drain(..calls.len() - 1))).await);
    evaluate(&setup, &lucky, "--runs 1 --arms ordinary").await;
    let verdicts = verdicts(&setup, "scenario");
    let is_due = |line: &String| {
        line.ends_with("wrong") == (line.contains("_stateful") && !line.contains("relevance"))
    };
    assert!(verdicts.len() == 26 && verdicts.iter().all(is_due), "{verdicts:#?}");
}

#[tokio::test]
async fn each_arm_lacks_what_its_name_says() {
    let as_text = Step::text(
        r#"<tool_call>{"name": "get_sailing", "arguments": {"destination": "Varnholm"}}</tool_call>"#,
    );
    let locker = |number| Step::call("open_locker", json!({"locker": number}));
    let cases = [
        (
            "basic_2step_stateful",
            vec![as_text, answer()],
            "guarded no_steps no_recovery no_compact",
        ),
        (
            "basic_2step_stateful",
            vec![answer(), sailing(), answer()],
            "guarded no_rescue no_recovery no_compact",
        ),
        (
            "basic_2step_stateful",
            vec![sailing(), Step::text("Berth 7, with 43 seats."), Step::text("Yes.")],
            "ordinary",
        ),
        (
            "error_recovery",
            vec![locker("58"), locker("L058"), Step::call("answer", json!({"bags": 2, "fee": 19}))],
            "guarded no_rescue no_nudge no_steps no_compact ordinary",
        ),
    ];
    for (scenario, steps, passing) in cases {
        let (setup, backend) = (Setup::new(), Backend::start().await);
        backend.model(move |seen| {
            let said =
                seen.messages().iter().filter(|message| message["role"] == "assistant").count();
            steps[said.min(steps.len() - 1)].clone()
        });
        let arms = "guarded,no_rescue,no_nudge,no_steps,no_recovery,no_compact,bare,ordinary";
        evaluate(&setup, &backend, &format!("--only {scenario} --runs 1 --arms {arms}")).await;
        let verdicts = verdicts(&setup, "arm");
        let correct: Vec<_> =
            verdicts.iter().filter_map(|line| line.strip_suffix(" correct")).collect();
        assert_eq!((verdicts.len(), &*correct.join(" ")), (8, passing));
    }
}

#[tokio::test]
async fn the_ordinary_loop_shows_its_errors_and_can_go_through_a_proxy() {
    let (setup, proxy) = (Setup::new(), Proxy::start().await);
    let broken = Step::calls(&[("sail", "{}"), ("get_sailing", "{oops"), ("get_sailing", "")]);
    proxy.backend.script([
        broken,
        Step::raw(500, r#"{"error": "error parsing tool call"}"#),
        sailing(),
        Step::call("answer", json!({"berth": "7", "free_seats": 43.0})),
    ]);
    evaluate(&setup, &proxy.backend, &format!("{ONE} --arms ordinary")).await;
    for error in ["no tool named `sail`", "not a JSON object", "`destination` is missing"] {
        assert_has(&proxy.backend.seen()[1].text, error);
    }
    assert_eq!(verdicts(&setup, "tool_errors"), ["3 correct"]);

    let (setup, as_text) = (
        Setup::new(),
        Step::text("<function=get_sailing><parameter=destination>Varnholm</parameter></function>"),
    );
    proxy.backend.model(move |seen| if has_sailed(seen) { answer() } else { as_text.clone() });
    let (_, report, _) = evaluate(
        &setup,
        &proxy.backend,
        &format!("{ONE} --arms ordinary --via ours={}", proxy.url),
    )
    .await;
    assert_eq!(verdicts(&setup, "arm"), ["ordinary wrong", "via ours correct"]);
    assert_has(&report, "+100.0");
}

#[tokio::test]
async fn a_backend_that_dies_costs_no_finished_run_and_is_not_the_models_fault() {
    let (setup, backend, mut requests) = (Setup::new(), Backend::start().await, 0);
    let sound = |seen: &Seen| if has_sailed(seen) { answer() } else { sailing() };
    backend.model(move |seen| {
        requests += 1;
        if requests > 5 { Step::raw(401, "gone") } else { sound(seen) }
    });
    let flags = "--only basic_2step --runs 5 --seed 7 --temperature 0.5 --max-tokens 99";
    let (code, report, log) = evaluate(&setup, &backend, flags).await;
    assert_eq!(
        (code, &verdicts(&setup, "seed")[..3]),
        (1, &["7 correct", "7 correct", "8 unscored"].map(String::from)[..])
    );
    assert_has(&log, "3 runs of `ordinary` in a row could not be scored");
    assert!(report.contains("1/1") && !report.contains("1/4"), "{report}");
    let first = &backend.seen()[0].json;
    assert_eq!(
        (&first["seed"], &first["temperature"], &first["max_tokens"]),
        (&json!(7), &json!(0.5), &json!(99))
    );

    let torn = setup.read("eval-results.jsonl") + r#"{"version":1,"model":"sm"#;
    let (setup, backend) = (setup.file("eval-results.jsonl", torn), Backend::start().await);
    backend.model(sound);
    let (code, report, log) = evaluate(&setup, &backend, flags).await;
    assert_eq!((code, backend.seen().len()), (0, 4 * 2 * 2));
    assert_has(&log, "eval-results.jsonl:8: skipping a damaged line");
    assert_has(&report, "5/5");

    evaluate(&setup, &backend, &format!("{flags} --max-retries 1 --arms guarded")).await;
    assert_eq!(backend.seen().len(), 4 * 2 * 2 + 5 * 2);
}

#[tokio::test]
async fn a_backends_failure_is_waited_for_and_scored_alike_in_every_arm() {
    let in_each_arm = async |failure: Step, failures: usize| {
        let proxy = Proxy::start().await;
        let in_arm = async |arm: &str| {
            let (setup, own) = (Setup::new(), Backend::start().await);
            let backend = if arm.contains("--via") { &proxy.backend } else { &own };
            backend
                .script(vec![failure.clone(); failures].into_iter().chain([sailing(), answer()]));
            // `--via` comes beside another arm, which gets a sound backend.
            let sound = Backend::start().await;
            sound.script([sailing(), answer()]);
            let direct = if arm.contains("--via") { &sound } else { backend };
            evaluate(&setup, direct, &format!("{ONE} --arms {arm}")).await;
            rows(&setup).pop().unwrap()["verdict"].take()
        };
        let via = format!("bare --via {}", proxy.url);
        futures_util::future::join_all(["ordinary", "bare", "guarded", &via].map(in_arm)).await
    };
    let (passing, lasting, too_large) = tokio::join!(
        in_each_arm(Step::refusal(500, "oops"), 2),
        in_each_arm(Step::refusal(500, "oops"), 5),
        in_each_arm(Step::refusal(500, "failed to allocate"), 20),
    );
    assert_eq!([passing, lasting, too_large], [["correct"; 4], ["unscored"; 4], ["incomplete"; 4]]);
}

#[tokio::test]
async fn only_a_failed_run_keeps_its_conversation_and_every_report_names_its_cause() {
    let (setup, backend) = (Setup::new(), Backend::start().await);
    let flood = Step::calls(&[("sail", "{}"); 300]);
    let long = Step::text(&format!("Well {} no idea", "é".repeat(3000)));
    backend.script([sailing(), answer(), flood, long]);
    let flags = "--only basic_2step --runs 2 --arms ordinary --markdown r.md";
    let (_, report, _) = evaluate(&setup, &backend, flags).await;
    assert_has(&report, "basic_2step, ordinary, 1 wrong: the answer's `berth` is wrong");
    assert_has(&setup.read("r.md"), r"- basic\_2step, ordinary, 1 wrong: the answer's");

    let rows = rows(&setup);
    assert_eq!((rows[0].get("conversation"), rows[0].get("solution")), (None, None));
    let lines = rows[1]["conversation"].as_array().unwrap();
    assert_eq!((lines.len(), lines[2]["calls"].as_array().unwrap().len()), (200, 32));
    assert_eq!(lines[100]["text"], "[… lines left out …]");
    let last = lines[199]["text"].as_str().unwrap();
    assert!(
        last.starts_with("Well") && last.ends_with("no idea") && last.contains("1013 left out")
    );
}

#[tokio::test]
async fn the_reference_is_the_arm_with_the_least_of_the_guard() {
    let stored = include_str!("../fixtures/stored/eval-results-1.jsonl");
    for (arm, headline) in [
        ("no_rescue", "Guarded against the no_rescue arm: +50.0"),
        ("via other", "Guarded against the via other arm: +50.0"),
        ("escalated", "The escalated arm against the guarded arm: -50.0"),
    ] {
        let setup = Setup::new().file("eval-results.jsonl", stored.replace("ordinary", arm));
        assert_has(&setup.run("eval --report").await.1, headline);
    }
}

#[tokio::test]
async fn runs_that_always_fail_do_not_block_the_later_ones_and_other_sampling_is_another_run() {
    let (setup, backend) =
        (Setup::new().file("c.toml", "[sampling.small]\ntop_k = 3"), Backend::start().await);
    backend.model(|seen| {
        if seen.json["seed"] == 4 { Step::text("7 and 43") } else { Step::raw(422, "no") }
    });
    let flags = "--only basic_2step --arms ordinary --runs 4";
    assert_eq!(
        [evaluate(&setup, &backend, flags).await.0, evaluate(&setup, &backend, flags).await.0],
        [1, 0]
    );
    let (_, report, _) = evaluate(
        &setup,
        &backend,
        &format!("{flags} --seed 4 --recommended-sampling --config c.toml"),
    )
    .await;
    assert_has(&report, "small (top_k 3, max_tokens 2048");
    assert_eq!(verdicts(&setup, "seed").iter().filter(|line| *line == "4 correct").count(), 2);
}

#[tokio::test]
async fn stored_results_give_the_same_report_however_they_were_saved() {
    let stored = include_str!("../fixtures/stored/eval-results-1.jsonl");
    let setup = Setup::new()
        .file("eval-results.jsonl", format!("\u{feff}{}", stored.replace('\n', "\r\n\r\n")));
    let (code, report, _) = setup.run("eval --report --markdown r.md --html r.html").await;
    assert_eq!(code, 0);
    assert_has(
        &report,
        "Guarded against the ordinary loop: +50.0 points in 4 paired runs of 2 skills, which may be chance (p 0.500).",
    );
    assert_has(
        &setup.read("r.md"),
        "| guarded | 3/4 | 75.0% | 30.1 to 95.4 | +50.0 | 0.500 | 3 | 3.0 | 2.0 | 1 |",
    );
    assert_has(&setup.read("r.md"), r"## \<img src=x\>\|7B");
    assert_has(&setup.read("r.html"), "<h2>&lt;img src=x&gt;|7B</h2>");

    for (content, cause) in [
        (stored.replace(r#""version":1"#, r#""version":2"#), "reads `version` 1, not 2"),
        ("# Notes\n".into(), "expected an evaluation result"),
    ] {
        let (code, _, error) =
            Setup::new().file("eval-results.jsonl", content).run("eval --report").await;
        assert_eq!(code, 2);
        assert_has(&error, cause);
    }
}

#[tokio::test]
async fn a_users_scenario_is_run_or_refused_with_its_line() {
    let backend = Backend::start().await;
    backend.model(|_| Step::call("say", json!({"role": " Cook"})));
    let setup =
        Setup::new().file("mine/Zoë.TOML", format!("\u{feff}{}", OWN.replace('\n', "\r\n")));
    evaluate(&setup, &backend, "--scenarios mine --only own --runs 1 --arms guarded").await;
    assert_eq!(verdicts(&setup, "scenario"), ["Zoë correct"]);

    let edited = setup.file("mine/Zoë.TOML", OWN.replace("cook", "pilot"));
    assert_has(
        &evaluate(&edited, &backend, "--scenarios mine --only own --runs 1 --arms guarded").await.1,
        "0/1",
    );
    let reverted = edited.file("mine/Zoë.TOML", OWN);
    assert_has(
        &evaluate(&reverted, &backend, "--scenarios mine --only own --runs 1 --arms guarded")
            .await
            .1,
        "1/1",
    );

    for (old, new, cause) in [
        (
            "answer = { role = 'cook' }",
            "answer = { role = 'pilot' }",
            "a.toml:3: the solution does not pass: the answer's `role`",
        ),
        (
            "answer = { role = 'cook' }",
            "answer = { role = { pattern = '(' } }",
            "a.toml:6: the pattern is wrong",
        ),
        (
            "terminal_tool = 'say'",
            "terminal_tool = 'tell'",
            "a.toml:2: \"tell\" is not among the `tools`",
        ),
        ("task =", "tsak =", "did you mean `task`?"),
        ("'string'", "'text'", "needs a schema"),
    ] {
        let (code, _, error) = Setup::new()
            .file("a.toml", OWN.replace(old, new))
            .run("eval --list --scenarios a.toml")
            .await;
        assert_eq!(code, 2);
        assert_has(&error, cause);
    }
    assert_has(&Setup::new().run("eval --list --only basline").await.2, "did you mean `baseline`?");
}
