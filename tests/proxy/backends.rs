//! The backends' own APIs and habits, against scripted servers.

use serde_json::{Value, json};

use crate::support::{
    MESSAGES, OSLO, Proxy, Setup, Step, assert_has, calls_in, history, request_for, weather,
};

async fn proxy_to(backend: &str) -> Proxy {
    Setup::new().flags(&format!("--backend {backend}")).start().await
}

fn typed(kind: &str, body: String) -> Step {
    Step::Raw(http::Response::builder().header("content-type", kind).body(body).unwrap())
}

fn events(events: &[Value]) -> Step {
    typed("text/event-stream", events.iter().map(|event| format!("data: {event}\n\n")).collect())
}

fn ollama(message: Value) -> Step {
    let last =
        json!({"message": {"content": ""}, "done": true, "prompt_eval_count": 7, "eval_count": 2});
    typed("application/x-ndjson", format!("{}\n{last}", json!({"message": message, "done": false})))
}

fn thinking() -> Value {
    json!({"type": "thinking", "thinking": "Hm.", "signature": "signed"})
}

/// Thinking and then a call to `get_weather`, whole and as events.
fn anthropic(input: Value) -> [Step; 2] {
    let usage = json!({"input_tokens": 5, "cache_read_input_tokens": 90, "output_tokens": 3, "speed": "fast"});
    let mut call = json!({"type": "tool_use", "id": "toolu_1", "name": "get_weather", "input": {}});
    let mut message =
        json!({"type": "message", "id": "msg_1", "model": "m", "content": [], "usage": usage});
    let delta = |delta: Value| json!({"type": "content_block_delta", "delta": delta});
    let streamed = events(&[
        json!({"type": "message_start", "message": message}),
        json!({"type": "content_block_start", "content_block": {"type": "thinking", "thinking": ""}}),
        delta(json!({"thinking": "Hm."})),
        delta(json!({"signature": "signed"})),
        json!({"type": "content_block_stop"}),
        json!({"type": "content_block_start", "content_block": call}),
        delta(json!({"partial_json": input.to_string()})),
        json!({"type": "content_block_stop"}),
        json!({"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 3}}),
        json!({"type": "message_stop"}),
    ]);
    call["input"] = input;
    message["content"] = json!([thinking(), call]);
    message["stop_reason"] = "tool_use".into();
    [Step::raw(200, &message.to_string()), streamed]
}

#[tokio::test]
async fn ollama_gets_its_own_forms_and_a_context_size() {
    let proxy = proxy_to("ollama --budget-tokens 8192").await;
    let mut messages = history(&[("git_status", r#"{"a": 1}"#, "clean")]);
    messages[0]["content"] = json!([{"type": "text", "text": "See."}, {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA"}}]);
    let call = json!({"function": {"name": "get_weather", "arguments": {"city": "Oslo"}}});
    let extra = json!({"messages": messages, "max_tokens": 9, "stop": "X", "temperature": 0});

    let answer = proxy
        .play_both(extra, &[ollama(json!({"thinking": "Hm.", "tool_calls": [call, call]}))])
        .await;

    assert_eq!(
        (&answer.calls[..], &*answer.reasoning),
        (&[weather("Oslo"), weather("Oslo")][..], "Hm.")
    );
    assert_eq!(answer.usage["total_tokens"], 9);
    let sent = proxy.backend.seen().remove(0);
    assert_eq!(
        (&*sent.target, &sent.json["options"]),
        ("/api/chat", &json!({"num_ctx": 8192, "num_predict": 9, "stop": ["X"], "temperature": 0}))
    );
    assert_eq!(sent.messages()[0], json!({"role": "user", "content": "See.", "images": ["AA"]}));
    assert_eq!(sent.messages()[1]["tool_calls"][0]["function"]["arguments"], json!({"a": 1}));
    assert_eq!(sent.messages()[2]["tool_name"], "git_status");
    assert_has(
        proxy.play(json!({"logit_bias": {"1": 1}}), &[]).await.error_message(),
        "`logit_bias` cannot be carried",
    );
}

#[tokio::test]
async fn ollama_is_asked_again_without_thinking_and_that_is_remembered_by_model() {
    let proxy = proxy_to("ollama").await;

    let (refusal, reply) = (
        Step::raw(400, r#"{"error": "\"m\" does not support thinking"}"#),
        ollama(json!({"content": OSLO})),
    );
    for (model, steps, thinks) in [
        ("m", vec![refusal, reply.clone()], vec![true, false]),
        ("m", vec![reply.clone()], vec![false]),
        ("other", vec![reply], vec![true]),
    ] {
        let request =
            request_for(MESSAGES, json!({"model": model, "thinking": {"type": "adaptive"}}));
        assert_eq!(calls_in(&proxy.ask_at(MESSAGES, &request, &steps).await.1), [weather("Oslo")]);
        assert_eq!(
            proxy.backend.seen().iter().map(|seen| seen.json["think"] == true).collect::<Vec<_>>(),
            thinks
        );
    }
}

#[tokio::test]
async fn an_openai_client_is_translated_for_anthropic() {
    let proxy = proxy_to("anthropic").await;
    let mut messages = history(&[("git_status", "{}", "clean")]);
    messages
        .as_array_mut()
        .unwrap()
        .splice(..0, ["One.", "Two."].map(|text| json!({"role": "system", "content": text})));
    for (reply, stream) in anthropic(json!({"city": "Oslo"})).into_iter().zip([false, true]) {
        let extra = json!({"messages": messages, "stop": "X", "tool_choice": "required", "top_p": 0.5, "stream": stream});
        let answer = proxy.play(extra, &[reply]).await;

        assert_eq!((answer.calls, &*answer.reasoning), (vec![weather("Oslo")], "Hm."));
        assert_eq!(answer.usage["prompt_tokens"], 95);
        let sent = proxy.backend.seen().remove(0);
        assert_eq!(
            (&*sent.target, sent.headers["anthropic-version"].to_str().unwrap()),
            (MESSAGES, "2023-06-01")
        );
        let options = ["stop_sequences", "tool_choice", "top_p", "max_tokens"]
            .map(|key| sent.json[key].clone());
        assert_eq!(options, [json!(["X"]), json!({"type": "any"}), json!(0.5), json!(4096)]);
        assert_eq!(
            (
                sent.json["system"].as_array().unwrap().len(),
                &sent.messages()[2]["content"][0]["type"]
            ),
            (2, &json!("tool_result"))
        );
    }
    assert_has(
        proxy.play(json!({"seed": 1}), &[]).await.error_message(),
        "`seed` cannot be carried",
    );
}

#[tokio::test]
async fn between_two_sides_of_messages_a_retry_loses_nothing() {
    let proxy = proxy_to("anthropic").await;
    let replies =
        anthropic(json!({})).into_iter().zip(anthropic(json!({"city": "Oslo", "days": "2"})));
    for ((wrong, right), stream) in replies.zip([false, true]) {
        let system =
            json!([{"type": "text", "text": "Rules.", "cache_control": {"type": "ephemeral"}}]);
        let request =
            request_for(MESSAGES, json!({"system": system, "container": "c", "stream": stream}));

        let (_, answer) = proxy.ask_at(MESSAGES, &request, &[wrong, right]).await;

        let input = json!({"city": "Oslo", "days": 2});
        assert_eq!(
            answer["content"],
            json!([thinking(), {"type": "tool_use", "id": "toolu_1", "name": "get_weather", "input": input}])
        );
        let usage = ["input_tokens", "cache_read_input_tokens", "output_tokens", "speed"]
            .map(|key| answer["usage"][key].clone());
        assert_eq!(
            (&answer["id"], usage),
            (&json!("msg_1"), [json!(5), json!(90), json!(6), json!("fast")])
        );
        let [first, mut second] = [0, 1].map(|at| proxy.backend.seen()[at].json.clone());
        let appended = second["messages"].as_array_mut().unwrap().split_off(1);
        assert_eq!([first, second], [request.clone(), request]);
        assert_eq!(
            (&appended[0]["content"][0], &appended[1]["content"][0]["tool_use_id"]),
            (&thinking(), &json!("toolu_1"))
        );
    }
}

#[tokio::test]
async fn a_backends_own_failure_to_parse_a_call_is_a_rescue_or_a_retry() {
    let proxy = Proxy::start().await;
    let failure = |message: String| json!({"error": {"code": 500, "message": message}});
    let echo = |position| failure(format!("Failed to parse input at pos {position}: {OSLO}"));
    let streamed = events(&[json!({"choices": [{"delta": {"content": "Looking. "}}]}), echo(22)]);
    for (step, city) in [
        (Step::raw(500, &echo(13).to_string()), "Oslo"),
        (streamed, "Oslo"),
        (Step::raw(500, &echo(500).to_string()), "Again"),
        (Step::raw(500, r#"{"error": "error parsing tool call: raw='{', err=EOF"}"#), "Again"),
    ] {
        assert_eq!(
            proxy.play_both(json!({}), &[step, Step::weather("Again")]).await.calls,
            [weather(city)]
        );
    }
    assert_has(&proxy.backend.last_heard(), "could not be read");
    assert_eq!(proxy.play(json!({}), &[Step::raw(500, "out of luck")]).await.status, 500);
}

#[tokio::test]
async fn only_those_errors_of_ollama_that_are_about_the_models_call_are_retried() {
    let proxy = proxy_to("ollama").await;
    for (said, status) in [
        ("failed to parse JSON: unexpected end of JSON input", 200),
        ("invalid character '}' after object key", 200),
        ("tool 'weather' not found", 200),
        ("unexpected EOF", 200),
        ("Post \"http://127.0.0.1:1/completion\": EOF", 500),
    ] {
        let steps =
            [Step::raw(500, &json!({"error": said}).to_string()), ollama(json!({"content": OSLO}))];
        assert_eq!(proxy.play(json!({}), &steps).await.status, status, "{said}");
    }
}

#[tokio::test]
async fn ollama_gets_schemas_that_it_can_show_and_efforts_that_it_knows() {
    let proxy = proxy_to("ollama").await;
    let schema = json!({"properties": {"unit": {"$ref": "#/$defs/unit"}}, "$defs": {"unit": {"const": "km"}}});
    let tools =
        json!([{"type": "function", "function": {"name": "measure", "parameters": schema}}]);
    proxy
        .play(
            json!({"tools": tools, "reasoning_effort": "xhigh"}),
            &[ollama(json!({"content": "Hi."}))],
        )
        .await;
    let sent = proxy.backend.seen().remove(0).json;
    assert_eq!(
        sent["tools"][0]["function"]["parameters"]["properties"]["unit"],
        json!({"enum": ["km"]})
    );
    assert_eq!(sent["think"], "high");
}

#[tokio::test]
async fn anthropic_gets_no_form_that_it_refuses() {
    let proxy = proxy_to("anthropic").await;
    let mut messages = history(&[("git_status", "{}", "")]);
    messages[2]["is_error"] = true.into();
    let tools = json!([{"type": "function", "function": {"name": "git_status", "parameters": {}}}]);
    proxy
        .play(json!({"messages": messages, "tools": tools, "reasoning_effort": "minimal"}), &[])
        .await;
    let sent = proxy.backend.seen().remove(0).json;
    assert_eq!(sent["messages"][2]["content"][0]["content"][0]["text"], "Error");
    assert_eq!(
        [&sent["tools"][0]["input_schema"]["type"], &sent["output_config"]["effort"]],
        ["object", "low"]
    );
}

#[tokio::test]
async fn a_pause_a_refusal_and_a_compaction_of_anthropics_reach_the_client() {
    let proxy = proxy_to("anthropic").await;
    let begun = json!({"type": "tool_use", "id": "a", "name": "get_weather", "input": {}});
    for (reason, content) in
        [("pause_turn", json!([])), ("refusal", json!([])), ("refusal", json!([begun]))]
    {
        let reply = json!({"type": "message", "content": content, "stop_reason": reason});
        let request = request_for(MESSAGES, json!({"tool_choice": {"type": "any"}}));
        let (_, answer) =
            proxy.ask_at(MESSAGES, &request, &[Step::raw(200, &reply.to_string())]).await;
        assert_eq!(
            (&answer["stop_reason"], &answer["content"], proxy.backend.seen().len()),
            (&json!(reason), &json!([]), 1)
        );
    }

    let summary =
        json!({"type": "compaction_delta", "content": "So far.", "encrypted_content": "sealed"});
    proxy.backend.script([events(&[
        json!({"type": "message_start", "message": {"type": "message"}}),
        json!({"type": "content_block_start", "content_block": {"type": "compaction", "content": null}}),
        json!({"type": "content_block_delta", "delta": summary}),
        json!({"type": "content_block_stop"}),
        json!({"type": "message_delta", "delta": {"stop_reason": "compaction"}}),
        json!({"type": "message_stop"}),
    ])]);
    let request = proxy
        .client
        .post(format!("{}{MESSAGES}", proxy.url))
        .body(request_for(MESSAGES, json!({"stream": true})).to_string());
    assert_has(&request.send().await.unwrap().text().await.unwrap(), &summary.to_string());
}

#[tokio::test]
async fn recommended_sampling_fills_only_what_the_request_leaves_out() {
    let config = "recommended_sampling = true\nsampling.small = { temperature = 0.6, top_k = 20 }";
    let proxy = Setup::new().config(config).start().await;
    proxy.play(json!({"temperature": 0}), &[Step::text("Hi.")]).await;
    let sent = proxy.backend.seen().remove(0).json;
    assert_eq!((&sent["temperature"], &sent["top_k"]), (&json!(0), &json!(20)));
}

#[tokio::test]
async fn a_workflow_runs_on_ollama_within_its_context_and_writes_its_metrics() {
    let backend = crate::support::Backend::start().await;
    let said = |text: String| {
        let reply = json!({"message": {"content": text}, "done": true});
        Step::raw(200, &reply.to_string())
    };
    backend.script((1..=4).map(|line| said(format!("Read(file_path='a', offset={line})"))));
    backend.then([said("respond(message='Done.')".into())]);
    let workflow =
        "system = 'Go.'\ntools = ['Read', 'Grep', 'respond']\ncontext.tool_budget_tokens = 300";
    let setup = Setup::new().file("w.toml", workflow).file("notes/a", "A line.\n".repeat(400));
    let setup =
        setup.flags("--backend ollama --budget-tokens 2048 --workspace notes --metrics-file m");

    let (_, answer, log) =
        setup.run(&format!("run w.toml task --backend-url {}", backend.url())).await;

    assert_eq!(answer, "Done.\n", "{log}");
    let metrics = setup.read("m");
    assert_has(&metrics, "forge_step_duration_seconds_count{step_type=\"tool\"} 5\n");
    assert_has(&metrics, "forge_vram_evict_total 1\n");
    assert!(!metrics.contains("forge_context_compaction_ratio_count 0\n"), "{metrics}");
}

#[tokio::test]
async fn a_whole_reply_to_a_streamed_request_is_streamed() {
    let (proxy, whole) =
        (Proxy::start().await, r#"{"choices": [{"message": {"content": "Hi."}}]}"#);
    for extra in [json!({"stream": true}), json!({"stream": true, "tools": null})] {
        let answer = proxy.play(extra, &[Step::raw(200, whole)]).await;
        assert_eq!((answer.header("content-type"), &*answer.text), ("text/event-stream", "Hi."));
    }
}
