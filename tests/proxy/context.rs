//! Requests that are larger than the model's context.

use serde_json::{Value, json};

use crate::support::{Proxy, Seen, Setup, Step, TASK, assert_has, history, request};

const CONTEXT: usize = 8192;

fn tool(name: &str, sentences: usize) -> Value {
    let advice = " Look at what is there before you act.".repeat(sentences);
    let place = json!({"type": "string", "maxLength": 9, "description": format!("Where.{advice}")});
    let schema = json!({"type": "object", "properties": {"place": place}, "required": ["place"]});
    json!({"type": "function", "function": {"name": name, "description": format!("Does {name}.{advice}"), "parameters": schema}})
}

fn many_tools(count: usize) -> Value {
    (0..count)
        .map(|at| tool(&format!("job_{at}"), 20))
        .chain(["polish_boots", "Read"].map(|name| tool(name, 20)))
        .collect()
}

fn names(seen: &Seen) -> Vec<&str> {
    seen.json["tools"]
        .as_array()
        .unwrap()
        .iter()
        .map(|tool| tool["function"]["name"].as_str().unwrap())
        .collect()
}

async fn small(setup: Setup) -> Proxy {
    let proxy = setup.start().await;
    proxy.backend.has_context(CONTEXT);
    proxy
}

#[tokio::test]
async fn descriptions_are_shortened_before_any_tool_is_deferred_and_the_saving_is_shown() {
    let proxy = small(Setup::new().flags("-v")).await;
    proxy.play(json!({"tools": many_tools(20)}), &[Step::text("Hi.")]).await;
    let sent = proxy.backend.seen().remove(0);
    assert!(sent.tokens() < CONTEXT / 2 && names(&sent).len() == 22, "{}", sent.text);
    let detail = proxy.get("/forge/ui/requests/1").await.text().await.unwrap();
    for shown in [detail, proxy.log()] {
        assert_has(&shown, "made 22 edits to the request, which saved about ");
        assert_has(&shown, "noted shortened-tools");
    }
}

#[tokio::test]
async fn a_deferred_tool_is_found_and_called_at_no_retry_and_the_head_stays() {
    let proxy = small(
        Setup::new()
            .flags("--max-retries 0")
            .config("plugins.fit-context.settings.keep = ['job_299']"),
    )
    .await;
    let (tools, polish) =
        (many_tools(300), json!({"name": "polish_boots", "arguments": {"place": "Oslo"}}));
    let steps = [
        Step::call("find_tools", json!({"query": "boots"})),
        Step::call("use_tool", polish.clone()),
    ];
    let answer = proxy.play_both(json!({"tools": tools}), &steps).await;
    assert_eq!(
        (&answer.calls[..], answer.header("x-forge-outcome")),
        (&[polish.clone()][..], "repaired")
    );
    assert!(
        proxy.backend.last_heard().starts_with(r#"{"name":"polish_boots""#),
        "{}",
        proxy.backend.last_heard()
    );
    let first = proxy.backend.seen().remove(0);
    assert!(first.tokens() < CONTEXT / 2 && !names(&first).contains(&"polish_boots"));
    assert!(["Read", "job_299"].iter().all(|name| names(&first).contains(name)));

    let messages = history(&[("polish_boots", &polish["arguments"].to_string(), "Shiny.")]);
    proxy.play(json!({"tools": tools, "messages": messages}), &[Step::text("Done.")]).await;
    let next = proxy.backend.seen().remove(0);
    assert_eq!(next.json["tools"], first.json["tools"]);
    assert_eq!(
        next.messages()[1]["tool_calls"][0]["function"],
        json!({"name": "use_tool", "arguments": polish.to_string()})
    );
}

#[tokio::test]
async fn the_client_gets_only_valid_calls_to_its_own_tools() {
    let proxy = small(Setup::new().flags("--on-exhausted pass")).await;
    let mut tools = many_tools(300);
    (tools[200], tools[0]["function"]["parameters"]) = (tools[201].clone(), json!([]));
    let (extra, search) =
        (json!({"tools": tools}), Step::call("functions.find_tools", json!({"query": "job"})));
    let valid = Step::call("job_250", json!({"place": "Oslo"}));
    for wrong in [
        Step::call(
            "use_tool",
            json!({"name": "job_250", "arguments": {"place": "Oslo and Bergen"}}),
        ),
        Step::call("use_tool", json!({"name": "find_tools", "arguments": {"query": "job"}})),
        Step::call("use_tool", json!({})),
        Step::calls(&[("job_1", r#"{"place": "Oslo"}"#), ("find_tools", r#"{"query": "job"}"#)]),
    ] {
        let calls = proxy.play(extra.clone(), &[wrong, valid.clone()]).await.calls;
        assert_eq!(calls, [json!({"name": "job_250", "arguments": {"place": "Oslo"}})]);
    }
    let answer = proxy.play(extra, &vec![search; 9]).await;
    assert_eq!(
        (answer.calls.len(), answer.header("x-forge-outcome"), proxy.backend.seen().len()),
        (0, "exhausted", 7)
    );
}

#[tokio::test]
async fn a_context_that_only_an_error_tells_of_is_fitted_and_the_task_picks_the_tools() {
    let proxy = Proxy::start().await;
    let tools: Value = many_tools(300).as_array().unwrap()[..301].into();
    let extra =
        json!({"tools": tools, "messages": [{"role": "user", "content": "Polish my boots."}]});
    assert_eq!(
        proxy.play(extra, &[Step::overflow(99_000, CONTEXT), Step::text("Hi.")]).await.text,
        "Hi."
    );
    assert!(names(&proxy.backend.seen()[1]).contains(&"polish_boots"));
}

fn long_history(steps: usize) -> Value {
    let results: Vec<_> = (0..steps)
        .map(|step| {
            (json!({"step": step}).to_string(), format!("<{step}> {}", "word ".repeat(300)))
        })
        .collect();
    let steps: Vec<_> =
        results.iter().map(|(arguments, result)| ("git_status", &**arguments, &**result)).collect();
    request(json!({"messages": history(&steps)}))
}

#[tokio::test]
async fn a_long_history_gets_the_backends_error_unless_the_proxy_is_to_compact() {
    // The last server counts more tokens than the proxy expects.
    for (flags, holds, status) in
        [("", CONTEXT, 400), ("--compact", CONTEXT, 200), ("--compact", CONTEXT / 2, 200)]
    {
        let proxy = small(Setup::new().flags(flags)).await;
        proxy.backend.model(move |seen| {
            if seen.tokens() > holds {
                Step::overflow(seen.tokens(), CONTEXT)
            } else {
                Step::text("Hi.")
            }
        });
        assert_eq!(proxy.chat(&long_history(200)).await.status, status);
        let sent = proxy.backend.seen().pop().unwrap();
        assert!(sent.text.contains(TASK) && sent.text.contains("<199> word"));
    }
}

#[tokio::test]
async fn compaction_keeps_the_start_of_the_prompt_for_several_turns() {
    let proxy = small(Setup::new().flags("--compact")).await;
    proxy.backend.model(|_| Step::text("Hi."));
    for steps in 100..112 {
        proxy.chat(&long_history(steps)).await;
    }
    let seen = proxy.backend.seen();
    let only_grew =
        seen.windows(2).filter(|pair| pair[1].messages().starts_with(pair[0].messages())).count();
    assert!(only_grew >= 7, "{only_grew}");
    assert_has(&seen[0].text, "earlier steps were removed");
    assert_has(
        seen[0].messages().last().unwrap()["content"].as_str().unwrap(),
        &"word ".repeat(300),
    );
}
