//! Failing tools and a failing backend.

use std::time::Duration;

use forgeguard::{ErrorKind, Tool, ToolOutput, Workflow};
use http::Response;
use serde_json::{Value, json};

use crate::support::{Bench, Setup, Step, assert_has, counting};

fn impatient(tool: Tool) -> Workflow {
    Workflow::new("").native_tool(tool).recovery(|recovery| recovery.backoff_ms = 1)
}

fn delays(bench: &Bench) -> Value {
    bench.events("retrying").iter().map(|event| event["delay_ms"].clone()).collect()
}

#[tokio::test]
async fn a_call_is_run_again_only_if_its_error_is_listed_and_that_is_safe() {
    let bench = Bench::start().await;
    let steps = [Step::call("flaky", json!({})), Step::text("Over.")];
    let busy = ToolOutput::error("busy", "later");
    for (error, is_idempotent, runs) in [
        (busy.clone(), true, 3),
        (busy.clone().without_effect(), false, 3),
        (busy, false, 1),
        (ToolOutput::error("unavailable", "not listed"), true, 1),
    ] {
        let (tool, count) =
            counting(
                "flaky",
                move |run| if run < 2 { error.clone() } else { ToolOutput::text("ok") },
            );
        let tool = if is_idempotent { tool.idempotent() } else { tool };
        let workflow = impatient(tool).recovery(|recovery| {
            (recovery.retryable_errors, recovery.backoff_ms) = (vec!["busy".into()], 10)
        });
        bench.play(&workflow, &steps).await.unwrap();
        assert_eq!((count(), bench.backend.last_heard() == "ok"), (runs, runs == 3));
        assert_eq!(delays(&bench), if runs == 3 { json!([10, 20]) } else { json!([]) });
    }
}

#[tokio::test]
async fn a_native_tool_that_hangs_or_panics_gives_the_model_an_error() {
    let bench = Bench::start().await;
    let steps = [Step::call("bad", json!({})), Step::text("Sorry.")];
    let hanging = Tool::new("bad", "", json!({}), |_| std::future::pending())
        .timeout(Duration::from_millis(5));
    bench.play(&impatient(hanging), &steps).await.unwrap();
    assert_eq!(
        (&*bench.backend.last_heard(), delays(&bench)),
        ("`bad` ran past its 5ms deadline. It may have done part of its work.", json!([]))
    );

    bench.play(&impatient(counting("bad", |_| panic!("on purpose")).0), &steps).await.unwrap();
    assert_has(&bench.backend.last_heard(), "it panicked");
}

#[tokio::test]
async fn a_fatal_step_ends_the_run_or_is_rolled_back() {
    let bench = Bench::start().await;
    let workflow = impatient(counting("doomed", |_| ToolOutput::error("fatal", "no such table")).0)
        .native_tool(counting("fine", |_| ToolOutput::text("ok")).0);
    let doomed = |n: &str| Step::calls(&[("fine", n), ("doomed", n)]);
    let steps = [doomed("{}"), doomed(r#"{"n":2}"#), Step::text("Done without it.")];
    assert_has(
        &bench.play(&workflow, &steps).await.unwrap_err().to_string(),
        "`doomed` failed fatally: no such table",
    );

    let workflow = workflow.recovery(|recovery| recovery.rollback_step = true);
    assert_eq!(bench.play(&workflow, &steps).await.unwrap(), "Done without it.");
    let seen = &bench.backend.seen()[1];
    let [_, calling, result, notice] = seen.messages() else { panic!("{}", seen.text) };
    assert_eq!(
        (calling["tool_calls"].as_array().unwrap().len(), &result["content"]),
        (1, &json!("ok"))
    );
    assert_has(
        notice["content"].as_str().unwrap(),
        "An attempt with doomed failed and has been taken out of this conversation: no such table",
    );

    let error = bench
        .play(&workflow.recovery(|recovery| recovery.max_rollbacks = 1), &steps)
        .await
        .unwrap_err();
    assert_eq!((error.kind(), bench.events("rolled_back").len()), (ErrorKind::ToolFailed, 1));
}

#[tokio::test]
async fn a_backend_that_fails_for_a_while_is_waited_for() {
    let bench = Bench::start().await;
    let workflow = Workflow::new("").recovery(|recovery| recovery.backoff_ms = 10);
    let busy = Step::Raw(
        Response::builder().status(429).header("retry-after", "1").body(String::new()).unwrap(),
    );
    bench.backend.script([Step::raw(503, "loading"), busy]);
    let broken_off = bench.backend.tap();
    broken_off.say("Half a rep");
    drop(broken_off);
    bench.backend.then([Step::text("Whole.")]);

    assert_eq!(bench.run(&workflow, "Go.").await.unwrap().content, "Whole.");
    assert_eq!(delays(&bench), json!([10, 1000, 40]));
    let error = bench.play(&workflow, &[Step::raw(401, "bad key")]).await.unwrap_err();
    assert_eq!((error.kind(), bench.backend.seen().len()), (ErrorKind::Backend, 1));
    assert_has(&error.to_string(), "bad key");
}

#[tokio::test]
async fn the_circuit_breaker_spares_a_backend_that_is_down_until_it_has_cooled() {
    let workflow = Workflow::new("").recovery(|recovery| recovery.backoff_ms = 1);
    let bench =
        Bench::with(Setup::new(), "circuit_breaker = { failures = 2, cooldown_ms = 3600000 }")
            .await;
    bench.play(&workflow, &[]).await.unwrap_err();
    assert_eq!(bench.backend.seen().len(), 2);
    assert_has(
        &bench.play(&workflow, &[Step::text("Up.")]).await.unwrap_err().to_string(),
        "the circuit breaker is open",
    );
    assert!(bench.backend.seen().is_empty());

    let bench =
        Bench::with(Setup::new(), "circuit_breaker = { failures = 1, cooldown_ms = 20 }").await;
    bench.play(&workflow, &[]).await.unwrap_err();
    tokio::time::sleep(Duration::from_millis(20)).await;
    assert_eq!(bench.play(&workflow, &[Step::text("Up.")]).await.unwrap(), "Up.");
}

#[tokio::test]
async fn retries_and_rollbacks_come_to_an_end() {
    let bench = Bench::start().await;
    let (tool, count) = counting("t", |_| ToolOutput::error("busy", "later"));
    let workflow =
        impatient(tool.idempotent()).recovery(|r| r.retryable_errors = vec!["busy".into()]);
    bench.play(&workflow, &[Step::call("t", json!({})), Step::text("Over.")]).await.unwrap();
    assert_eq!(count(), 3);
    let doomed = impatient(counting("t", |_| ToolOutput::error("fatal", "no")).0);
    let steps: Vec<_> = (0..3).map(|n| Step::call("t", json!({"n": n}))).collect();
    bench.play(&doomed.recovery(|r| r.rollback_step = true), &steps).await.unwrap_err();
    assert_eq!(bench.events("rolled_back").len(), 2);
}

#[tokio::test]
async fn the_retries_and_the_breaker_each_stop_at_five_requests() {
    for (config, retries) in [("circuit_breaker.failures = 99", None), ("", Some(99))] {
        let bench = Bench::with(Setup::new(), config).await;
        let workflow = Workflow::new("").recovery(|r| {
            (r.backoff_ms, r.backend_retries) = (1, retries.unwrap_or(r.backend_retries));
        });
        bench.play(&workflow, &[]).await.unwrap_err();
        assert_eq!(bench.backend.seen().len(), 5);
    }
}

#[tokio::test]
async fn retry_after_counts_up_to_a_minute() {
    let (bench, workflow) = (Bench::start().await, Workflow::new(""));
    let busy = Response::builder().status(429).header("retry-after", "3600");
    let steps = [Step::Raw(busy.body(String::new()).unwrap())];
    tokio::select! {
        ended = bench.play(&workflow, &steps) => panic!("{ended:?}"),
        () = crate::support::until(|| !bench.events("retrying").is_empty()) => {}
    }
    assert_eq!(delays(&bench), json!([60_000]));
}
