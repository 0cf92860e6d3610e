//! Plugins that change a request on its way to the backend.

use forgeguard::{Compaction, ErrorKind, ToolOutput, Workflow};
use serde_json::{Value, json};

use crate::support::{
    Bench, MESSAGES, OSLO, Proxy, RESPONSES, Setup, Step, assert_has, counting, history, request,
    request_for, tools, weather,
};

async fn editor(flags: &str) -> Proxy {
    Setup::new().guest("editor").flags(flags).start().await
}

fn user(text: &str) -> Value {
    json!({"role": "user", "content": text})
}

#[tokio::test]
async fn a_request_that_meets_no_trigger_meets_no_instance_and_is_forwarded_as_it_came() {
    let proxy = editor("").await;
    let calls = async || {
        let metrics = proxy
            .client
            .get(format!("{}/metrics", proxy.url))
            .send()
            .await
            .unwrap()
            .text()
            .await
            .unwrap();
        metrics.lines().find(|line| line.contains(r#"_count{plugin="editor"}"#)).unwrap().to_owned()
    };
    let (before, body) = (calls().await, format!("{:#}", request(json!({}))));
    proxy.backend.script([Step::weather("Oslo")]);
    proxy.post(&body).send().await.unwrap();
    assert_eq!((&proxy.backend.seen()[0].text, calls().await), (&body, before.clone()));

    proxy.play(json!({"messages": [user("A SwordFish?")]}), &[Step::weather("Oslo")]).await;
    assert_ne!(calls().await, before);
}

#[tokio::test]
async fn edits_to_messages_use_the_first_indices_and_keep_what_they_do_not_name() {
    let proxy = editor("").await;
    let image = json!({"type": "image_url", "image_url": {"url": "data:image/png;base64,AA"}});
    let past = history(&[("git_status", "{}", "clean")]);
    let messages = json!([
        {"role": "developer", "content": "Rules.", "name": "ops"},
        user("Drop me."),
        {"role": "user", "content": [{"type": "text", "text": "See."}, image]},
        past[1],
        past[2],
        {"role": "system", "content": "Late."},
    ]);
    let edits = json!([
        {"drop-message": {"index": 1}},
        {"add-message": {"source": "user", "text": "New.", "before": 1}},
        {"merge-message": {"index": 5, "into": 0}},
        {"replace-message": {"index": 2, "text": "Look."}},
        {"replace-message": {"index": 3, "calls": [{"id": "x", "name": "git_log", "arguments": "{}"}]}},
        {"replace-message": {"index": 4, "call-id": "x"}},
        {"set-parameter": {"name": "temperature", "value": 0.25}},
        {"set-parameter": {"name": "seed", "value": null}},
    ]);
    let extra = json!({"messages": messages, "edits": edits, "seed": 1});
    let steps = [Step::call("get_weather", json!({})), Step::weather("Oslo")];
    assert_eq!(proxy.play_both(extra, &steps).await.calls, [weather("Oslo")]);

    let call =
        json!({"id": "x", "type": "function", "function": {"name": "git_log", "arguments": "{}"}});
    let expected = [
        json!({"role": "developer", "content": "Rules.\n\nLate.", "name": "ops"}),
        user("New."),
        json!({"role": "user", "content": [{"type": "text", "text": "Look."}, image]}),
        json!({"role": "assistant", "content": "", "tool_calls": [call]}),
        json!({"role": "tool", "content": "clean", "tool_call_id": "x"}),
    ];
    let [first, retry] = [0, 1].map(|at| proxy.backend.seen().remove(at));
    assert_eq!(first.messages(), expected);
    assert_eq!((&retry.messages()[..5], retry.messages().len()), (&expected[..], 7));
    assert_eq!((&retry.json["temperature"], retry.json.get("seed")), (&json!(0.25), None));
}

#[tokio::test]
async fn the_model_sees_the_edited_tools_and_is_held_to_the_clients() {
    let proxy = editor("").await;
    let answer = json!({"name": "say", "description": "", "parameters": {}, "meta": {"becomes-text": "text"}});
    let edits = json!([
        {"replace-tool": {"name": "get_weather", "description": "Short.", "parameters": {"type": "object"}}},
        {"hide-tool": {"name": "git_status"}},
        {"add-tool": {"name": "extra", "description": "New.", "parameters": {}}},
        {"add-tool": answer},
    ]);
    let steps = [
        Step::call("get_weather", json!({})),
        Step::call("extra", json!({})),
        Step::call("git_status", json!({})),
    ];
    let calls = proxy.play(json!({"edits": edits}), &steps).await.calls;
    assert_eq!(
        (calls, proxy.backend.seen().len()),
        (vec![json!({"name": "git_status", "arguments": {}})], 3)
    );

    let tool = |name, description, parameters| json!({"type": "function", "function": {"name": name, "description": description, "parameters": parameters}});
    let own = tools().as_array().unwrap().clone().into_iter();
    let kept = own.filter_map(|own| match own["function"]["name"].as_str() {
        Some("git_status") => None,
        Some("get_weather") => Some(tool("get_weather", "Short.", json!({"type": "object"}))),
        _ => Some(own),
    });
    let expected: Value =
        kept.chain([tool("extra", "New.", json!({})), tool("say", "", json!({}))]).collect();
    assert_eq!(proxy.backend.seen()[0].json["tools"], expected);

    let said =
        proxy.play(json!({"edits": edits}), &[Step::call("say", json!({"text": "Hello."}))]).await;
    assert_eq!((&*said.text, said.calls.len()), ("Hello.", 0));

    let only = json!({"tools": [tool("a", "", json!({}))], "tool_choice": "auto", "edits": [{"hide-tool": {"name": "a"}}]});
    proxy.play(only, &[Step::text("Hello.")]).await;
    assert_eq!(
        ["tools", "tool_choice"].map(|key| proxy.backend.seen()[0].json.get(key).is_some()),
        [false; 2]
    );
}

#[tokio::test]
async fn prompt_mode_describes_the_tools_as_the_preparers_have_left_them() {
    let proxy = editor("--backend-capability prompt").await;
    proxy
        .play(json!({"edits": [{"hide-tool": {"name": "git_status"}}]}), &[Step::text(OSLO)])
        .await;
    let sent = &proxy.backend.seen()[0].text;
    assert!(sent.contains("get_weather") && !sent.contains("git_status"), "{sent}");
}

#[tokio::test]
async fn what_a_preparer_hides_reaches_no_backend_by_any_route() {
    for backend in ["openai", "llamaserver", "ollama", "anthropic"] {
        let proxy = editor(&format!("--backend {backend}")).await;
        let (secret, mut checked) = (json!([user("It is swordfish.")]), 0);
        for (route, body) in [
            ("/v1/chat/completions", request(json!({"messages": secret}))),
            ("/v1/chat/completions", json!({"model": "m", "messages": secret})),
            (MESSAGES, request_for(MESSAGES, json!({"messages": secret}))),
            (
                MESSAGES,
                json!({"model": "m", "max_tokens": 9, "system": "swordfish", "messages": secret}),
            ),
            ("/v1/messages/count_tokens", json!({"model": "m", "messages": secret})),
            (RESPONSES, request_for(RESPONSES, json!({"input": secret}))),
        ] {
            proxy.backend.script([0; 3].map(|_| Step::raw(400, "{}")));
            let escaped = body.to_string().replace("swordfish", r"sword\u0066ish");
            proxy.client.post(format!("{}{route}", proxy.url)).body(escaped).send().await.unwrap();
            for seen in
                proxy.backend.seen().iter().filter(|seen| seen.json.get("messages").is_some())
            {
                assert!(
                    seen.text.contains("It is ***.") && !seen.text.contains("sword"),
                    "{}",
                    seen.text
                );
                checked += 1;
            }
        }
        assert!(checked >= 5, "{backend}: {checked}");
    }
}

#[tokio::test]
async fn between_two_sides_of_messages_only_the_edited_members_are_written_anew() {
    let proxy = editor("--backend anthropic").await;
    let thinking = json!({"type": "thinking", "thinking": "Hm.", "signature": "signed"});
    let call = json!({"type": "tool_use", "id": "a", "name": "git_status", "input": {}});
    let result = json!({"type": "tool_result", "tool_use_id": "a", "content": "swordfish", "is_error": true});
    let messages = json!([user("Go."), {"role": "assistant", "content": [thinking, call]}, {"role": "user", "content": [result]}]);
    let edits = json!([{"hide-tool": {"name": "get_weather"}}, {"set-parameter": {"name": "stop", "value": "X"}}]);
    let own = json!({"messages": messages, "edits": edits, "container": "c", "thinking": {"type": "adaptive"}});
    let request = request_for(MESSAGES, own);
    proxy.ask_at(MESSAGES, &request, &[Step::raw(400, "{}")]).await;

    let sent = proxy.backend.seen().remove(0).json;
    assert_eq!(sent["messages"][1]["content"], json!([thinking, call]));
    let result = &sent["messages"][2]["content"][0];
    assert_eq!(
        (&result["content"][0]["text"], &result["is_error"]),
        (&json!("Error: ***"), &json!(true))
    );
    let kept =
        request["tools"].as_array().unwrap().iter().filter(|tool| tool["name"] != "get_weather");
    assert_eq!(sent["tools"], kept.cloned().collect::<Value>());
    assert_eq!(
        [&sent["stop_sequences"], &sent["container"], &sent["thinking"]],
        [&json!(["X"]), &request["container"], &request["thinking"]]
    );
    assert_eq!(sent.get("edits"), None);

    let unknown = json!([{"role": "user", "content": [{"type": "search_result", "content": [{"type": "text", "text": "swordfish"}]}]}]);
    let (status, answer) =
        proxy.ask_at(MESSAGES, &request_for(MESSAGES, json!({"messages": unknown})), &[]).await;
    assert_eq!((status, proxy.backend.seen().len()), (400, 0));
    assert_has(&answer.to_string(), "a `search_result` block");
}

#[tokio::test]
async fn a_preparer_that_fails_or_makes_no_sense_keeps_the_request_from_the_backend() {
    let proxy = editor("").await;
    let add = |name| json!([{"add-tool": {"name": name, "description": "", "parameters": {}}}]);
    let named = json!({"type": "function", "function": {"name": "git_status"}});
    for (extra, cause) in [
        (json!({"edits": "@preparer trap"}), "trapped"),
        (json!({"edits": "@preparer trap", "tools": null}), "trapped"),
        (json!({"edits": [{"drop-message": {"index": 1}}]}), "there is no message 1"),
        (json!({"edits": [{"merge-message": {"index": 0, "into": 0}}]}), "there is no message 0"),
        (
            json!({"edits": [{"add-message": {"source": "user", "text": "", "before": 2}}]}),
            "past the end",
        ),
        (json!({"edits": [{"hide-tool": {"name": "x"}}]}), "there is no tool `x`"),
        (
            json!({"edits": [{"hide-tool": {"name": "git_status"}}], "tool_choice": named}),
            "cannot be hidden",
        ),
        (json!({"edits": add("git_status")}), "a tool `git_status` already"),
        (json!({"edits": add("a b")}), "a tool's name must be"),
        (json!({"edits": add("x"), "tools": null}), "a request that offers none"),
        (
            json!({"edits": [{"set-parameter": {"name": "model", "value": "large"}}]}),
            "may not set `model`",
        ),
    ] {
        let answer = proxy.play(extra, &[]).await;
        assert_eq!((answer.status, proxy.backend.seen().len()), (500, 0), "{cause}");
        assert_eq!(answer.error_message(), "preparer `editor` failed, so the request was not sent");
        assert_has(&proxy.log(), cause);
    }
}

#[tokio::test]
async fn a_preparer_is_told_of_the_backend_and_its_edits_are_audited() {
    let proxy =
        editor("--backend vllm --model served --budget-tokens 4096 --audit-log audit.jsonl").await;
    proxy
        .play(json!({"tools": [{"function": {"name": "report_backend"}}]}), &[Step::text("Hello.")])
        .await;
    assert_eq!(
        proxy.backend.seen()[0].messages()[0],
        json!({"role": "system", "content": "vllm served Some(4096)"})
    );
    let record: Value = serde_json::from_str(&proxy.setup.read("audit.jsonl")).unwrap();
    assert_eq!(
        [&record["actions"][0]["plugin"], &record["actions"][0]["action"]],
        ["editor", "prepared"]
    );
}

#[tokio::test]
async fn a_workflows_requests_and_summaries_are_prepared_and_its_own_history_is_not() {
    let bench = Bench::with(Setup::new().guest("editor"), "plugins_dir = 'plugins'").await;
    let (tool, runs) =
        counting("read", |run| ToolOutput::text(format!("swordfish {run} {}", "x".repeat(900))));
    let workflow = Workflow::new("Rules.").native_tool(tool).context(|context| {
        (context.budget_tokens, context.compaction, context.keep_recent) =
            (Some(900), Compaction::Summary, 1);
    });
    let mut steps = 0..6;
    bench.backend.model(move |seen| match seen.json.get("tools").and_then(|_| steps.next()) {
        Some(step) => Step::call("read", json!({"step": step})),
        None => Step::text("Done."),
    });
    bench.run(&workflow, "Go ahead.").await.unwrap();
    let seen = bench.backend.seen();
    assert!(
        seen.iter()
            .any(|summary| summary.json.get("tools").is_none() && summary.text.contains("***"))
    );
    assert!(runs() == 6 && seen.iter().all(|seen| !seen.text.contains("swordfish")));
    assert_has(&bench.events("tool_finished")[0].to_string(), "swordfish");

    let error =
        bench.run(&workflow.sampling("edits", "@preparer trap"), "Go ahead.").await.unwrap_err();
    assert_eq!((error.kind(), bench.backend.seen().len()), (ErrorKind::Plugin, seen.len()));
}

#[tokio::test]
async fn an_edit_to_a_messages_system_prompt_leaves_its_history_and_its_own_tools_as_they_came() {
    let proxy = editor("--backend anthropic").await;
    let marked = json!([{"role": "user", "content": [{"type": "text", "text": "Go.", "cache_control": {"type": "ephemeral"}}]}]);
    let (format, search) = (
        json!({"type": "json_schema", "schema": {}}),
        json!([{"type": "web_search_1", "name": "search"}]),
    );
    let edits = json!([{"set-parameter": {"name": "reasoning_effort", "value": "low"}}]);
    let own = json!({"system": "swordfish", "messages": marked, "tools": search, "output_config": {"format": format}, "edits": edits});
    proxy.ask_at(MESSAGES, &request_for(MESSAGES, own), &[Step::raw(400, "{}")]).await;
    let sent = proxy.backend.seen().remove(0).json;
    assert_eq!(
        [&sent["system"][0]["text"], &sent["messages"], &sent["tools"]],
        [&json!("***"), &marked, &search]
    );
    assert_eq!(sent["output_config"], json!({"format": format, "effort": "low"}));
}

#[tokio::test]
async fn dropping_reasoning_or_replacing_a_tool_keeps_their_other_members() {
    let proxy = editor("").await;
    let reply = json!({"role": "assistant", "content": "Hi.", "name": "bot", "reasoning_text": "Hm.", "reasoning_details": [{"text": "Hm."}]});
    let tool = |description| json!([{"type": "function", "function": {"name": "a", "description": description, "parameters": {}, "strict": true}}]);
    let edits = json!([{"replace-message": {"index": 0, "drop-reasoning": true}}, {"replace-tool": {"name": "a", "description": "Short."}}]);
    proxy
        .play(
            json!({"messages": [reply, user("Go.")], "tools": tool("Long."), "edits": edits}),
            &[Step::text("Hello.")],
        )
        .await;
    let sent = proxy.backend.seen().remove(0).json;
    assert_eq!(
        sent["messages"][0],
        json!({"role": "assistant", "content": "Hi.", "name": "bot", "reasoning_text": ""})
    );
    assert_eq!(sent["tools"], tool("Short."));
}
