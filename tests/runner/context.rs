//! Long runs in small contexts.

use forgeguard::{Compaction, ErrorKind, Tool, ToolOutput, Workflow};
use serde_json::{Value, json};

use crate::support::{Backend, Bench, Seen, Setup, Step, assert_has, counting};

const OVERFLOW: &str = r#"{"error": {"type": "exceed_context_size_error", "message": "the request exceeds the available context size"}}"#;

/// Each call has its result right after it, and each result its call.
fn assert_paired(seen: &Seen) {
    let mut open: Vec<&Value> = Vec::new();
    for message in seen.messages() {
        if message["role"] == "tool" {
            assert!(
                !open.is_empty() && *open.remove(0) == message["tool_call_id"],
                "{}",
                seen.text
            );
        } else {
            assert!(open.is_empty(), "{}", seen.text);
            open.extend(
                message["tool_calls"].as_array().into_iter().flatten().map(|call| &call["id"]),
            );
        }
    }
    assert!(open.is_empty(), "{}", seen.text);
}

/// Fifty different faults: each of ten slips in the call, written in each of five ways.
fn misbehaving(step: usize) -> Vec<Step> {
    let (file, good) = (format!("{step}.txt"), json!({"file_path": format!("{step}.txt")}));
    let written = |name: &str, arguments: &Value| {
        let each = |write: &dyn Fn(&String, &Value) -> String| {
            arguments
                .as_object()
                .unwrap()
                .iter()
                .map(|(key, value)| write(key, value))
                .collect::<String>()
        };
        match step % 5 {
            0 => Step::calls(&[(
                name,
                &format!("{{{}}}", each(&|key, value| format!("{key}: {value},"))),
            )]),
            1 => Step::text(&format!(
                "<think>Hm.</think><tool_call>{}",
                json!({"name": name, "arguments": arguments})
            )),
            2 => Step::text(&format!("[TOOL_CALLS]{name}[ARGS]{arguments}}}</s>")),
            3 => Step::text(&format!(
                "<|python_start|>[{name}({})]",
                each(&|key, value| format!("{key}={value}, "))
            )),
            _ => Step::text(&format!(
                "<function={name}>{}</function>",
                each(&|key, value| format!(
                    "<parameter={key}>{}</parameter>",
                    value.to_string().trim_matches('"')
                ))
            )),
        }
    };
    let mut steps = match step / 5 {
        0 => return vec![written("functions.read", &good)],
        1 => return vec![written("Read", &json!({"FilePath": file, "offset": "1"}))],
        2 => vec![written("Open", &good)],
        3 => vec![written("Read", &json!({"limit": 1}))],
        4 => vec![written("Read", &json!({"file_path": file, "limit": -1}))],
        5 => vec![written("respond", &json!({"message": "Too early."}))],
        6 => vec![
            written("Read", &json!({"file_path": "absent"})),
            written("Read", &json!({"file_path": "../library.toml"})),
        ],
        7 => vec![Step::text(&"I shall think aloud. ".repeat(1500))],
        8 => vec![
            Step::Reply {
                message: json!({"content": "<tool_call>{\"name\": \"Read\", \"argu"}),
                finish_reason: "length".into(),
            },
            Step::text(""),
        ],
        _ => vec![
            Step::raw(503, "busy"),
            written("Write", &json!({"file_path": "unread", "content": ""})),
        ],
    };
    steps.push(written("Read", &good));
    steps
}

#[tokio::test]
async fn a_model_that_misbehaves_at_every_step_finishes_fifty_in_4096_tokens() {
    let setup = (0..50).fold(Setup::new(), |setup, step| {
        setup.file(&format!("w/{step}.txt"), format!("fact {step} ").repeat(200))
    });
    let bench = Bench::with(setup, "workspace = 'w'\nallow_write = ['w']").await;
    for compaction in [Compaction::Tiered, Compaction::Sliding] {
        let workflow = ["Read", "Write", "respond"]
            .into_iter()
            .fold(Workflow::new("Read all the files."), Workflow::tool)
            .required_step("Write")
            .prerequisite("Write", "Read", Some("file_path"))
            .max_iterations(200)
            .recovery(|recovery| recovery.backoff_ms = 1)
            .context(|context| {
                (context.budget_tokens, context.compaction) = (Some(4096), compaction)
            });
        // Its prerequisite was met in a step that has long since been compacted away.
        let write =
            Step::call("Write", json!({"file_path": "0.txt", "content": "fact 0 ".repeat(200)}));
        let mut script = (0..50).flat_map(misbehaving).chain([write, Step::respond("All read.")]);
        bench.backend.model(move |_| script.next().unwrap());

        assert_eq!(bench.run(&workflow, "Go ahead.").await.unwrap().content, "All read.");

        let finished = bench.events("tool_finished");
        let read = finished
            .iter()
            .filter(|event| {
                event["output"]["is_error"] == false && event["call"]["name"] != "respond"
            })
            .map(|event| event["call"]["arguments"]["file_path"].clone());
        assert_eq!(
            read.collect::<Value>(),
            (0..50).chain([0]).map(|step| format!("{step}.txt")).collect::<Value>()
        );
        for seen in bench.backend.seen() {
            assert_paired(&seen);
            assert!(seen.tokens() <= 4096, "{}", seen.text);
            assert!(seen.messages()[1]["content"].as_str().unwrap().starts_with("Go ahead."));
        }
    }
}

/// A tool whose results are numbered and this long.
fn paging(bytes: usize) -> Workflow {
    Workflow::new("").native_tool(
        counting("page", move |run| ToolOutput::text(format!("<{run}>{}", "x".repeat(bytes)))).0,
    )
}

/// Asks for this many pages and then answers. `special` may answer in its place.
fn turn_pages(
    backend: &Backend,
    pages: usize,
    special: impl Fn(&Seen) -> Option<Step> + Send + 'static,
) {
    let mut script = (0..pages).map(|n| Step::call("page", json!({"n": n})));
    backend
        .model(move |seen| special(seen).or_else(|| script.next()).unwrap_or(Step::text("Done.")));
}

#[tokio::test]
async fn tiers_shorten_old_results_before_any_step_goes() {
    let bench = Bench::start().await;
    turn_pages(&bench.backend, 6, |_| None);
    bench
        .run(&paging(2000).context(|context| context.budget_tokens = Some(4000)), "Go.")
        .await
        .unwrap();
    let last = bench.backend.seen().pop().unwrap();
    let lengths: Vec<_> = last
        .messages()
        .iter()
        .filter(|message| message["role"] == "tool")
        .map(|message| message["content"].as_str().unwrap().len())
        .collect();
    assert_eq!(lengths, [206, 206, 206, 206, 2003, 2003]);
}

#[tokio::test]
async fn a_second_model_sums_up_the_middle_and_its_failure_costs_only_the_summary() {
    let small = Backend::start().await;
    let config = format!("summary_model = 'tiny'\nsummary_backend_url = '{}'", small.url());
    let bench =
        Bench::built(Setup::new(), &config, |builder| builder.backend_api_key("for-the-main-one"))
            .await;
    let workflow = paging(2000).context(|context| {
        (context.budget_tokens, context.compaction, context.threshold) =
            (Some(4000), Compaction::Summary, 0.6);
        (context.keep_first, context.keep_recent) = (1, 1);
    });
    small.script([Step::text("Pages one to three were blank.")]);
    turn_pages(&bench.backend, 5, |_| None);
    bench.run(&workflow, "Find the needle.").await.unwrap();

    let (asked, last) = (&small.seen()[0], bench.backend.seen().pop().unwrap());
    assert_eq!((&asked.json["model"], asked.headers.get("authorization")), (&json!("tiny"), None));
    let has_pages =
        |seen: &Seen| [0, 1, 2, 3, 4].map(|page| seen.text.contains(&format!("<{page}>")));
    assert_eq!(
        (has_pages(asked), has_pages(&last)),
        ([false, true, true, true, false], [true, false, false, false, true])
    );
    assert_has(&asked.text, "Find the needle.");
    let has_page_of = |bytes| asked.text.contains(&format!("{:x<bytes$}", "<1>"));
    assert!(has_page_of(1000) && !has_page_of(1001));
    assert_has(&last.text, "Pages one to three were blank.");
    assert_paired(&last);

    turn_pages(&bench.backend, 12, |_| None);
    assert_eq!(bench.run(&workflow, "Again.").await.unwrap().content, "Done.");
}

#[tokio::test]
async fn each_warning_goes_with_one_request() {
    let bench =
        Bench::with(Setup::new(), "nudges.notices.context-warning = 'Nearly full: {budget}'").await;
    turn_pages(&bench.backend, 6, |_| None);
    let workflow = paging(2000).context(|context| {
        (context.budget_tokens, context.compaction, context.warn_at) =
            (Some(4000), Compaction::None, vec![0.3, 0.6])
    });
    bench.run(&workflow, "Go.").await.unwrap();
    let warned: Vec<_> = bench
        .backend
        .seen()
        .iter()
        .map(|seen| seen.text.matches("Nearly full: 4000").count())
        .collect();
    assert_eq!((warned, bench.events("context_warning").len()), (vec![0, 0, 0, 1, 0, 1, 0], 2));

    turn_pages(&bench.backend, 9, |_| None);
    assert_eq!(bench.run(&workflow, "Go.").await.unwrap_err().kind(), ErrorKind::ContextFull);
}

#[tokio::test]
async fn an_overflow_is_answered_by_compacting_or_else_by_a_clear_error() {
    let bench = Bench::start().await;
    for (status, body) in [(400, OVERFLOW), (500, "CUDA error: out of memory")] {
        turn_pages(&bench.backend, 12, move |seen| {
            (seen.tokens() > 2000).then(|| Step::raw(status, body))
        });
        assert_eq!(bench.run(&paging(2000), "Go.").await.unwrap().content, "Done.");
        assert_eq!(bench.backend.seen().iter().filter(|seen| seen.tokens() > 2000).count(), 1);
    }
    turn_pages(&bench.backend, 2, |seen| (seen.tokens() > 2000).then(|| Step::raw(400, OVERFLOW)));
    assert_eq!(bench.run(&paging(30_000), "Go.").await.unwrap().content, "Done.");

    let brief = paging(1).recovery(|recovery| recovery.backoff_ms = 1);
    let steps =
        [Step::call("page", json!({})), Step::raw(500, "out of memory"), Step::text("Done.")];
    bench.play(&brief, &steps).await.unwrap();
    assert_eq!(bench.backend.last_heard(), "<0>x");

    bench.backend.model(|_| Step::raw(400, OVERFLOW));
    let error = bench.run(&paging(1), "Go.").await.unwrap_err();
    assert_eq!((error.kind(), bench.backend.seen().len()), (ErrorKind::ContextFull, 1));
    assert_has(&error.to_string(), "exceeds the available context size");
}

#[tokio::test]
async fn the_least_recently_used_tools_leave_the_prompt_and_stay_callable() {
    let bench = Bench::start().await;
    let tool = |name| {
        Tool::new(name, &"word ".repeat(60), json!({}), |_| async { ToolOutput::text("ok") })
    };
    let workflow = ["a", "b", "c", "warm"]
        .into_iter()
        .map(tool)
        .fold(Workflow::new(""), Workflow::native_tool);
    let workflow = workflow.context(|context| {
        (context.tool_budget_tokens, context.keep_warm) = (Some(400), vec!["warm".into()])
    });
    let call = |name| Step::call(name, json!({}));
    bench.play(&workflow, &[call("c"), call("b"), Step::text("Done.")]).await.unwrap();

    let described = |seen: &Seen| {
        seen.json["tools"]
            .as_array()
            .unwrap()
            .iter()
            .map(|tool| tool["function"]["name"].clone())
            .collect::<Value>()
    };
    assert_eq!(
        bench.backend.seen().iter().map(described).collect::<Value>(),
        json!([["a", "b", "warm"], ["a", "c", "warm"], ["b", "c", "warm"]])
    );
    assert_has(&bench.backend.seen()[0].text, "which are not described here: c.");
}

#[tokio::test]
async fn signed_thinking_goes_back_with_the_latest_steps_and_stays_within_the_budget() {
    let bench = Bench::with(Setup::new(), "backend = 'anthropic'\nmodel = 'm'").await;
    let workflow = Workflow::new("Rules.")
        .native_tool(counting("look", |run| ToolOutput::text(run.to_string())).0);
    let workflow = workflow.context(|context| context.budget_tokens = Some(3000));
    let thinking =
        json!({"type": "thinking", "thinking": "Hm. ".repeat(400), "signature": "signed"});
    let reply = |last: Value| {
        Step::raw(200, &json!({"type": "message", "content": [thinking, last], "usage": {"input_tokens": 9000}}).to_string())
    };
    let step = |n: usize| {
        reply(json!({"type": "tool_use", "id": format!("t{n}"), "name": "look", "input": {"n": n}}))
    };
    let steps: Vec<_> =
        (0..25).map(step).chain([reply(json!({"type": "text", "text": "Done."}))]).collect();
    bench.backend.script(steps);
    assert_eq!(bench.run(&workflow, "Go ahead.").await.unwrap().content, "Done.");
    for seen in bench.backend.seen().into_iter().skip(1) {
        assert_eq!(seen.messages()[seen.messages().len() - 2]["content"][0], thinking);
        assert!(seen.text.len() < 15_000, "{}", seen.text.len());
    }
}
