//! Requests that a server or its chat template refuses as they come.

use serde_json::{Value, json};

use crate::support::{
    Bench, MESSAGES, OSLO, Proxy, Seen, Setup, Step, TASK, assert_has, counting, history, request,
    request_for, weather,
};

/// One letter for each message: `S`ystem, `D`eveloper, `U`ser, `A`ssistant, `C`alls or `T`ool.
fn shape(seen: &Seen) -> String {
    let letter = |message: &Value| match message.get("tool_calls") {
        Some(_) => "C".to_owned(),
        None => message["role"].as_str().unwrap()[..1].to_uppercase(),
    };
    seen.messages().iter().map(letter).collect()
}

/// A conversation of this shape, in which each message says its place. `P` makes two calls.
fn conversation(shape: &str) -> Value {
    let mut open = Vec::new();
    let message = |(at, letter): (usize, char)| {
        let content = format!("Oslo <{at}>");
        let role = match letter {
            'C' | 'P' => {
                open = (0..if letter == 'P' { 2 } else { 1 })
                    .map(|nth| format!("call-{at}-{nth}"))
                    .collect();
                let call = |id| json!({"id": id, "type": "function", "function": {"name": "git_status", "arguments": "{\"cut"}});
                return json!({"role": "assistant", "content": content, "tool_calls": open.iter().map(call).collect::<Value>()});
            }
            'T' => {
                return json!({"role": "tool", "content": content, "tool_call_id": open.pop().unwrap_or_default()});
            }
            'S' => "system",
            'D' => "developer",
            'U' => "user",
            _ => "assistant",
        };
        json!({"role": role, "content": content})
    };
    shape.chars().enumerate().map(message).collect()
}

fn past_calls(seen: &Seen) -> Vec<&Value> {
    seen.messages()
        .iter()
        .filter_map(|message| message["tool_calls"].as_array())
        .flatten()
        .collect()
}

#[tokio::test]
async fn a_refused_shape_is_changed_with_no_word_lost_and_that_is_remembered_by_model() {
    let proxy = Proxy::start().await;
    for (model, (refusal, sent, accepted)) in [
        ("System message must be at the beginning.", "SSUASU", "SUAU"),
        ("Unexpected message role.", "DU", "SU"),
        ("System role not supported", "SU", "U"),
        ("No user query found in messages.", "SACT", "SUACT"),
        ("No user query found in messages.", "S", "SU"),
        ("Unexpected role 'user' after role 'tool'", "UCTU", "UCTAU"),
        ("conversation roles must alternate user/assistant", "SAAUCTUU", "SUAUCTAU"),
        ("This model only supports single tool-calls at once!", "UPTT", "UCTCT"),
        ("Assistant message must have either content or tool_calls, but not both.", "UCT", "UACT"),
        (
            "Message has tool role, but there was no previous assistant message with a tool call!",
            "UAT",
            "UAU",
        ),
        ("Jinja Exception: words that nobody has seen", "DSAUPTTSU", "SUAUCTCTAU"),
    ]
    .into_iter()
    .enumerate()
    {
        let extra = json!({"model": model.to_string(), "messages": conversation(sent)});
        let answer =
            proxy.play(extra.clone(), &[Step::refusal(500, refusal), Step::weather("Oslo")]).await;
        assert_eq!(
            (&answer.calls[..], answer.header("x-forge-attempts")),
            (&[weather("Oslo")][..], "1"),
            "{refusal}"
        );
        let fitted = proxy.backend.seen().remove(1);
        // A late system message that has become the user's stays apart from the user's own.
        assert_eq!(shape(&fitted).replace("UU", "U"), accepted, "{refusal}");
        let places: Vec<_> =
            (0..sent.len()).map(|at| fitted.text.find(&format!("<{at}>")).unwrap()).collect();
        assert!(places.is_sorted(), "{}", fitted.text);

        proxy.play(extra, &[Step::weather("Oslo")]).await;
        assert_eq!(proxy.backend.seen()[0].text, fitted.text);
    }
    let untouched = request(json!({"model": "other", "messages": conversation("DSU")}));
    proxy.backend.script([Step::weather("Oslo")]);
    proxy.chat(&untouched).await;
    assert_eq!(proxy.backend.seen()[0].text, untouched.to_string());
}

#[tokio::test]
async fn a_server_that_names_one_fault_at_a_time_gets_all_mended_in_retries_too() {
    let proxy = Proxy::start().await;
    let mut replies = [Step::call("get_weather", json!({})), Step::weather("Oslo")].into_iter();
    proxy.backend.model(move |seen| {
        let is_json = |call: &&Value| {
            serde_json::from_str::<Value>(call["function"]["arguments"].as_str().unwrap()).is_ok()
        };
        if !past_calls(seen).iter().all(is_json) {
            Step::refusal(500, "Failed to parse tool call arguments as JSON")
        } else if past_calls(seen).iter().any(|call| call["id"].as_str().unwrap().len() != 9) {
            Step::refusal(400, "Tool call IDs should be alphanumeric strings with length 9!")
        } else {
            replies.next().unwrap()
        }
    });
    let answer = proxy.chat(&request(json!({"messages": conversation("UCT")}))).await;
    assert_eq!(
        (&answer.calls[..], answer.header("x-forge-attempts")),
        (&[weather("Oslo")][..], "2")
    );
    let [_, _, first, retry] = &proxy.backend.seen()[..] else { panic!("not four requests") };
    assert_eq!(retry.messages()[..3], *first.messages());
    for (calls, result) in [(1, 2), (3, 4)] {
        assert_eq!(
            retry.messages()[calls]["tool_calls"][0]["id"],
            retry.messages()[result]["tool_call_id"]
        );
    }
    assert_has(&past_calls(first)[0].to_string(), "cut");
}

#[tokio::test]
async fn a_refusal_that_nothing_cures_reaches_the_client_and_teaches_nothing() {
    let proxy = Proxy::start().await;
    let refusal = Step::refusal(400, "Unexpected message role.");
    for (messages, requests) in [("U", 1), ("DU", 2)] {
        let answer = proxy
            .play(json!({"messages": conversation(messages)}), &[refusal.clone(), refusal.clone()])
            .await;
        assert_eq!(
            (answer.status, answer.error_message(), proxy.backend.seen().len()),
            (400, "Unexpected message role.", requests)
        );
    }
    proxy.play(json!({"messages": conversation("DU")}), &[Step::text("Hi.")]).await;
    assert_eq!(shape(&proxy.backend.seen()[0]), "DU");
}

#[tokio::test]
async fn a_request_with_no_tools_and_a_workflow_are_fitted_too() {
    let proxy = Proxy::start().await;
    let steps = [Step::refusal(500, "System message must be at the beginning."), Step::text("Hi.")];
    let answer = proxy
        .play(json!({"messages": conversation("SSU"), "tools": null, "stream": true}), &steps)
        .await;
    assert_eq!((&*answer.text, &*shape(&proxy.backend.seen()[1])), ("Hi.", "SU"));

    let bench = Bench::with(Setup::new(), "").await;
    let (tool, runs) = counting("look", |_| forgeguard::ToolOutput::text("Seen."));
    bench.backend.script([
        Step::call("look", json!({})),
        Step::refusal(500, "Tool call IDs should have length 9!"),
        Step::text("Done."),
    ]);
    bench
        .run(&forgeguard::Workflow::new("Rules.").native_tool(tool).max_iterations(2), "Look.")
        .await
        .unwrap();
    assert_eq!(
        (runs(), past_calls(&bench.backend.seen()[2])[0]["id"].as_str().unwrap().len()),
        (1, 9)
    );
}

#[tokio::test]
async fn the_model_gets_a_plain_schema_and_is_held_to_the_clients() {
    let proxy = Proxy::start().await;
    let schema = json!({"type": "object", "properties": {"tag": {"type": "string", "pattern": "^(?!latest$).+$"}}});
    let tools = json!([{"type": "function", "function": {"name": "pull", "parameters": schema}}]);
    let pull = |tag: &str| Step::call("pull", json!({"tag": tag}));
    let steps = [
        Step::refusal(400, "Failed to initialize samplers: failed to parse grammar"),
        pull("latest"),
        pull("Oslo"),
    ];
    assert_eq!(
        proxy.play(json!({"tools": tools}), &steps).await.calls[0]["arguments"]["tag"],
        "Oslo"
    );
    let shown =
        &proxy.backend.seen()[2].json["tools"][0]["function"]["parameters"]["properties"]["tag"];
    assert_eq!(*shown, json!({"type": "string", "description": "(pattern: ^(?!latest$).+$)"}));
}

#[tokio::test]
async fn only_an_effort_that_the_template_lacks_is_changed() {
    let proxy = Proxy::start().await;
    let refusal = Step::refusal(
        500,
        "Unexpected reasoning effort high. Supported types are xhigh, medium, and low.",
    );
    for (steps, asked, sent) in [
        (vec![refusal, Step::text("Hi.")], "high", "xhigh"),
        (vec![Step::text("Hi.")], "low", "low"),
    ] {
        proxy.play(json!({"reasoning_effort": asked}), &steps).await;
        assert_eq!(proxy.backend.seen().pop().unwrap().json["reasoning_effort"], sent);
    }
}

#[tokio::test]
async fn a_named_choice_becomes_the_only_tool_where_it_is_ignored_or_refused() {
    let choice = json!({"tool_choice": {"type": "function", "function": {"name": "get_weather"}}});
    for (flags, refusal, plain) in [
        ("--backend llamaserver", None, "required"),
        (
            "",
            Some(
                "Invalid tool_choice type: 'object'. Supported string values: none, auto, required",
            ),
            "required",
        ),
        ("", Some("this tool_choice is not available"), "auto"),
    ] {
        let proxy = Setup::new().flags(flags).start().await;
        let steps: Vec<_> = refusal
            .map(|said| Step::refusal(400, said))
            .into_iter()
            .chain([Step::weather("Oslo")])
            .collect();
        assert_eq!(proxy.play(choice.clone(), &steps).await.calls, [weather("Oslo")]);
        let sent = proxy.backend.seen().pop().unwrap().json;
        assert_eq!(
            (&sent["tool_choice"], sent["tools"].as_array().unwrap().len()),
            (&json!(plain), 1)
        );
    }
}

#[tokio::test]
async fn max_tokens_is_lowered_to_what_is_left() {
    let proxy = Proxy::start().await;
    let said = "This model's maximum context length is 16384 tokens. However, you requested 33000 tokens \
        (1000 in the messages, 32000 in the completion).";
    for (steps, asked, sent) in [
        (vec![Step::refusal(400, said), Step::text("Hi.")], 32000, json!(15384)),
        (vec![Step::text("Hi.")], 32000, Value::Null),
        (vec![Step::text("Hi.")], 100, json!(100)),
    ] {
        assert_eq!(
            proxy
                .ask_at(MESSAGES, &request_for(MESSAGES, json!({"max_tokens": asked})), &steps)
                .await
                .0,
            200
        );
        assert_eq!(proxy.backend.seen().pop().unwrap().json["max_tokens"], sent);
    }
}

#[tokio::test]
async fn what_a_template_cannot_show_is_put_into_words() {
    let extra = json!({"messages": history(&[("git_status", "{}", "clean")])});
    for (flags, shows, has_tools, expected) in [
        ("", json!({"supports_tools": false}), false, "SUAU"),
        ("", json!({"supports_tools": true, "supports_tool_calls": false}), true, "UAU"),
        ("--backend-capability native", json!({"supports_tools": false}), true, "UCT"),
    ] {
        let proxy = Setup::new().flags(flags).start().await;
        proxy.backend.tells(
            "/props",
            200,
            json!({"role": "router", "default_generation_settings": {"n_ctx": 0}}),
        );
        proxy.backend.tells(
            "/props?model=small&autoload=false",
            200,
            json!({"chat_template_caps": shows}),
        );
        assert_eq!(
            proxy.play_both(extra.clone(), &[Step::text(OSLO)]).await.calls,
            [weather("Oslo")]
        );
        let sent = proxy.backend.seen().remove(0);
        assert_eq!((sent.json.get("tools").is_some(), &*shape(&sent)), (has_tools, expected));
        assert_eq!(proxy.backend.asked().len(), 2);
    }

    let proxy = Proxy::start().await;
    let steps = [
        Step::refusal(400, "\"auto\" tool choice requires --enable-auto-tool-choice"),
        Step::text(OSLO),
    ];
    assert_eq!(proxy.play(json!({}), &steps).await.calls, [weather("Oslo")]);
    assert_eq!(shape(&proxy.backend.seen()[1]), "SU");
}

#[tokio::test]
async fn a_constrained_retry_keeps_the_tools_in_sglangs_prompt() {
    let proxy = Proxy::start().await;
    proxy.backend.tells(
        "/v1/models",
        200,
        json!({"data": [{"id": "small", "owned_by": "sglang"}]}),
    );
    let wrong = Step::call("get_weather", json!({}));
    proxy.play(json!({}), &[wrong.clone(), wrong, Step::weather("Oslo")]).await;
    let sent = proxy.backend.seen().remove(2).json;
    assert_eq!([&sent["response_format"]["type"], &sent["tool_choice"]], ["json_schema", "auto"]);
}

#[tokio::test]
async fn only_anthropic_gets_claude_codes_billing_line() {
    let system = ["x-anthropic-billing-header: cc_version=1.2.abc;", "Rules."]
        .map(|text| json!({"type": "text", "text": text}));
    let request = request_for(MESSAGES, json!({"system": system}));
    for (flags, pointer, expected) in [
        ("", "/messages/0/content", json!("Rules.")),
        ("--backend anthropic", "/system", json!(system)),
    ] {
        let proxy = Setup::new().flags(flags).start().await;
        proxy.ask_at(MESSAGES, &request, &[Step::text("Hi.")]).await;
        assert_eq!(proxy.backend.seen()[0].json.pointer(pointer), Some(&expected));
    }
}

#[tokio::test]
async fn a_request_that_needs_no_fitting_meets_no_preparer_and_goes_on_byte_for_byte() {
    let proxy = Proxy::start().await;
    proxy.backend.has_context(32768);
    let calls = async || {
        let metrics = proxy.get("/metrics").await.text().await.unwrap();
        let is_preparer = |line: &&str| {
            ["fit-", "billing-line"]
                .iter()
                .any(|name| line.contains(&format!("_count{{plugin=\"{name}")))
        };
        metrics
            .lines()
            .filter(is_preparer)
            .map(str::to_owned)
            .collect::<std::collections::BTreeSet<_>>()
    };
    let messages =
        json!([{"role": "developer", "content": "Rules."}, {"role": "user", "content": TASK}]);
    let (before, body) = (
        calls().await,
        format!("{:#}", request(json!({"messages": messages, "tool_choice": "auto"}))),
    );
    proxy.backend.script([Step::weather("Oslo")]);
    proxy.post(&body).send().await.unwrap();
    assert_eq!(
        (&proxy.backend.seen()[0].text, calls().await, before.len()),
        (&body, before.clone(), 3)
    );
}

#[tokio::test]
async fn what_a_server_only_quotes_of_one_request_changes_no_other() {
    let (proxy, words) = (Proxy::start().await, "does not support tools");
    let messages = json!([{"role": "user", "content": words}]);
    proxy
        .play(
            json!({"messages": messages}),
            &[Step::refusal(500, &format!("cannot read: {words}")), Step::text("Hi.")],
        )
        .await;
    proxy.play(json!({}), &[Step::text("Hi.")]).await;
    assert!(proxy.backend.seen()[0].json["tools"].is_array());
}
