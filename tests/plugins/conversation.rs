//! What plugins read of the conversation, whichever way the request has come.

use forgeguard::{Check, ToolOutput, Workflow};
use serde_json::{Value, json};

use crate::support::{
    Bench, MESSAGES, RESPONSES, Setup, Step, assert_has, counting, history, request_for, tools,
};

fn status() -> [Step; 2] {
    [0, 1].map(|_| Step::call("git_status", json!({})))
}

#[tokio::test]
async fn each_protocol_gives_the_same_messages_with_their_true_sources() {
    let proxy = Setup::new().guest("reader").start().await;
    let expected =
        "[0 System Rules.|1 User Go.|2 Model git_status()|3 Tool! Error: no|4 System Late.]";
    let system = |text| json!({"role": "system", "content": text});
    let go = json!({"role": "user", "content": "Go."});

    let past = history(&[("git_status", "{}", "Error: no")]);
    let messages =
        json!([system("Rules."), go, past[1], past[2], {"role": "developer", "content": "Late."}]);
    let answer = proxy.play(json!({"messages": messages}), &status()).await;
    assert_has(&proxy.backend.last_heard(), expected);
    assert_eq!(answer.calls.len(), 1, "a doubt cannot keep the call from the client");

    let call = json!({"type": "tool_use", "id": "a", "name": "git_status", "input": {}});
    let result =
        json!({"type": "tool_result", "tool_use_id": "a", "content": "no", "is_error": true});
    let messages = json!([go, {"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}, system("Late.")]);
    proxy
        .ask_at(
            MESSAGES,
            &request_for(MESSAGES, json!({"system": "Rules.", "messages": messages})),
            &status(),
        )
        .await;
    assert_has(&proxy.backend.last_heard(), expected);
    assert!(!proxy.backend.seen()[0].text.contains("is_error"));

    let call =
        json!({"type": "function_call", "call_id": "a", "name": "git_status", "arguments": "{}"});
    let result = json!({"type": "function_call_output", "call_id": "a", "output": "Error: no"});
    let input =
        json!([system("Rules."), go, call, result, {"role": "developer", "content": "Late."}]);
    proxy.ask_at(RESPONSES, &request_for(RESPONSES, json!({"input": input})), &status()).await;
    assert_has(&proxy.backend.last_heard(), expected);
}

#[tokio::test]
async fn the_last_messages_keep_their_indices_and_a_tools_image_is_not_the_users() {
    let proxy =
        Setup::new().guest("reader").config("plugins.reader.settings.last = 2").start().await;
    let image =
        json!({"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}});
    let messages = json!([
        {"role": "user", "content": "Go."},
        {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "look", "input": {}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": [image]}]},
    ]);
    proxy.ask_at(MESSAGES, &request_for(MESSAGES, json!({"messages": messages})), &status()).await;
    assert_has(&proxy.backend.last_heard(), "[2 Tool |3 Tool+ ]");
}

#[tokio::test]
async fn a_workflows_notice_is_not_the_users_words_though_the_model_gets_them_as_one_message() {
    let bench = Bench::with(Setup::new().guest("reader"), "plugins_dir = 'plugins'").await;
    let (broken, _) = counting("broken", |_| ToolOutput::error("fatal", "no"));
    let (tool, _) = counting("git_status", |_| ToolOutput::text("clean"));
    let workflow =
        Workflow::new("Rules.").native_tool(broken).native_tool(tool).terminal_tool("git_status");
    let workflow = workflow.recovery(|recovery| recovery.rollback_step = true);
    let steps = [&[Step::call("broken", json!({}))][..], &status()].concat();
    assert_eq!(bench.play(&workflow, &steps).await.unwrap(), "clean");
    assert_has(&bench.backend.last_heard(), "[0 System Rules.|1 User Go ahead.|2 Guard ");
    let roles: Value =
        bench.backend.seen()[1].messages().iter().map(|message| message["role"].clone()).collect();
    assert_eq!(roles, json!(["system", "user"]));
}

#[tokio::test]
async fn a_program_shows_its_own_conversation_to_the_guardrails() {
    let bench = Bench::with(Setup::new().guest("reader"), "plugins_dir = 'plugins'").await;
    let mut guardrails = bench.runtime.guardrails(&tools()).unwrap();
    guardrails.set_messages(&history(&[])).unwrap();
    let checked = guardrails.check(&json!({"content": "[git_status()]"})).await.unwrap();
    let Check::Retry { append, .. } = checked else { panic!("{checked:?}") };
    assert_has(append[1]["content"].as_str().unwrap(), "[0 User Go ahead with Oslo");
    assert_has(&guardrails.set_messages(&json!("hi")).unwrap_err().to_string(), "list of objects");
}

#[tokio::test]
async fn only_a_plugin_that_declares_the_need_reads_it_and_the_operator_is_shown_which_do() {
    let proxy = Setup::new()
        .guest("reader")
        .config("plugins.reader.settings.undeclared = true")
        .start()
        .await;
    assert_eq!(proxy.play(json!({}), &status()[..1]).await.status, 500);
    assert_has(&proxy.log(), "plugin `reader` has not declared the need `conversation`");

    let setup = Setup::new().guest("reader");
    let listing = setup.run("plugin list").await.1;
    assert_has(listing.lines().find(|row| row.contains("reader")).unwrap(), " conversation ");
    let warning = "plugin `reader` can read the conversation, and reach the network";
    assert!(!setup.start().await.log().contains(warning));
    let online =
        Setup::new().guest("reader").config("plugins.reader.allow_net = ['https://example.com']");
    assert_has(&online.start().await.log(), warning);
}

#[tokio::test]
async fn reasoning_and_a_calls_signature_go_back_with_their_reply_in_retries_and_runs() {
    let reply = |arguments: &str| {
        let function = json!({"name": "get_weather", "arguments": arguments});
        let call = json!({"id": "a", "type": "function", "function": function, "extra_content": {"signature": "s"}});
        let message =
            json!({"role": "assistant", "content": "", "reasoning": "Hm.", "tool_calls": [call]});
        (
            Step::raw(
                200,
                &json!({"choices": [{"message": message, "finish_reason": "tool_calls"}]})
                    .to_string(),
            ),
            message,
        )
    };
    let (wrong, message) = reply("{}");
    for (flags, is_kept) in [("", true), ("--reasoning-replay none", false)] {
        let proxy = Setup::new().flags(flags).start().await;
        proxy.play(json!({}), &[wrong.clone(), Step::weather("Oslo")]).await;
        let mut expected = message.clone();
        expected.as_object_mut().unwrap().retain(|key, _| is_kept || key != "reasoning");
        assert_eq!(proxy.backend.seen()[1].messages()[1], expected);
    }

    let bench = Bench::start().await;
    let workflow = Workflow::new("Rules.")
        .native_tool(counting("get_weather", |_| ToolOutput::text("Cold.")).0);
    for task in ["First.", "Second."] {
        bench.backend.script([wrong.clone(), Step::text("Done.")]);
        bench.run(&workflow, task).session("s").await.unwrap();
        assert_eq!(bench.backend.seen()[1].messages()[2], message, "{task}");
    }
}
