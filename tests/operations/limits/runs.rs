//! The steps of a workflow, and its session.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use forgeguard::{ErrorKind, Tool, ToolOutput, Workflow};
use serde_json::{Value, json};
use tokio::sync::Barrier;

use crate::support::{Bench, Step, assert_has, counting};

#[tokio::test]
async fn eight_calls_run_at_once_and_the_ninth_after_them() {
    let bench = Bench::start().await;
    let shared = Arc::new((Barrier::new(8), AtomicUsize::new(0)));
    // Each result is the number of calls that had ended when its own began.
    let tool = Tool::new("meet", "", json!({}), move |arguments| {
        let shared = Arc::clone(&shared);
        async move {
            let (barrier, ended) = &*shared;
            let before = ended.load(Ordering::SeqCst);
            if arguments["n"] != 8 {
                barrier.wait().await;
            }
            ended.fetch_add(1, Ordering::SeqCst);
            ToolOutput::text(before.to_string())
        }
    });
    let arguments: Vec<_> = (0..9).map(|n| json!({"n": n}).to_string()).collect();
    let calls: Vec<_> = arguments.iter().map(|arguments| ("meet", &**arguments)).collect();
    let workflow = Workflow::new("").native_tool(tool.parallel_safe());
    bench.play(&workflow, &[Step::calls(&calls), Step::text("Done.")]).await.unwrap();
    let seen = &bench.backend.seen()[1];
    let results = seen.messages()[2..].iter().map(|result| result["content"].as_str().unwrap());
    assert_eq!(results.collect::<String>(), "000000008");
}

#[tokio::test]
async fn a_step_is_tried_again_after_three_overflows_and_not_after_four() {
    let bench = Bench::start().await;
    let workflow =
        Workflow::new("").native_tool(counting("page", |_| ToolOutput::text("x".repeat(30_000))).0);
    let play = async |overflows| {
        let mut steps: Vec<_> = (0..3).map(|n| Step::call("page", json!({"n": n}))).collect();
        steps.extend(vec![Step::raw(400, "it exceeds the available context size"); overflows]);
        steps.push(Step::text("Done."));
        bench.play(&workflow, &steps).await.map_err(|error| error.kind())
    };
    assert_eq!(play(3).await, Ok("Done.".into()));
    assert_eq!(play(4).await, Err(ErrorKind::ContextFull));
}

#[tokio::test]
async fn a_run_has_30_requests() {
    let bench = Bench::start().await;
    let workflow = Workflow::new("").native_tool(counting("step", |_| ToolOutput::text("ok")).0);
    let steps: Vec<_> = (0..31).map(|n| Step::call("step", json!({"n": n}))).collect();
    let error = bench.play(&workflow, &steps).await.unwrap_err();
    assert_eq!((error.kind(), bench.backend.seen().len()), (ErrorKind::MaxIterations, 30));
}

#[tokio::test]
async fn tool_search_gives_8_tools_or_up_to_100_for_the_start_of_its_query() {
    let bench = Bench::start().await;
    let tool =
        |n| Tool::new(&format!("t{n}"), "needle", json!({}), |_| async { ToolOutput::text("ok") });
    let workflow = (0..101).map(tool).fold(Workflow::new(""), Workflow::native_tool);
    let workflow = workflow.tool("tool_search");
    let late = |bytes: usize| json!({"query": format!("{:>bytes$}", "needle")});
    for (arguments, count) in
        [(json!({"query": "needle", "limit": 101}), 100), (late(2000), 8), (late(2001), 0)]
    {
        let steps = [Step::call("tool_search", arguments), Step::text("Done.")];
        bench.play(&workflow, &steps).await.unwrap();
        let found: Value = serde_json::from_str(&bench.backend.last_heard()).unwrap();
        assert_eq!(found["tools"].as_array().unwrap().len(), count);
    }
}

#[tokio::test]
async fn a_sessions_name_may_have_64_bytes() {
    let (bench, workflow) = (Bench::start().await, Workflow::new("Answer."));
    bench.backend.model(|_| Step::text("Done."));
    let run = async |bytes| bench.run(&workflow, "Go.").session("n".repeat(bytes)).await;
    assert_eq!(run(64).await.unwrap().content, "Done.");
    assert_has(&run(65).await.unwrap_err().to_string(), "must be 1 to 64 bytes");
}
