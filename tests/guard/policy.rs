//! The rules under `[policy]`, judged from the history alone.

use serde_json::{Value, json};

use crate::support::{Proxy, Setup, Step, assert_has, history};

const STATUS: (&str, &str) = ("git_status", "{}");
const READ_A: (&str, &str) = ("read_file", r#"{"path": "a"}"#);
const WRITE_A: (&str, &str) = ("write_file", r#"{"path": "a", "content": ""}"#);

async fn with_policy(rules: &str) -> Proxy {
    Setup::new().config(&format!("[policy]\n{rules}")).start().await
}

fn after(calls: &[(&str, &str)]) -> Value {
    history(&calls.iter().map(|&(name, arguments)| (name, arguments, "ok")).collect::<Vec<_>>())
}

fn then_the_user_speaks(mut messages: Value) -> Value {
    messages.as_array_mut().unwrap().push(json!({"role": "user", "content": "Again."}));
    messages
}

/// The nudge that the call earns, or nothing if it is delivered.
async fn objection(proxy: &Proxy, messages: Value, call: (&str, &str)) -> String {
    let answer = proxy
        .play_both(json!({"messages": messages}), &[Step::calls(&[call]), Step::text("I cannot.")])
        .await;
    if answer.calls.is_empty() { proxy.backend.last_heard() } else { String::new() }
}

#[tokio::test]
async fn tools_are_allowed_overall_and_by_step() {
    let rules = "allowed_tools = ['git_status', 'read_file']\nallowed_by_step = [['git_status', 'write_file'], []]";
    let proxy = with_policy(rules).await;

    assert_eq!(objection(&proxy, after(&[]), STATUS).await, "");
    assert_has(
        &objection(&proxy, after(&[]), READ_A).await,
        "`read_file` is not allowed now. You may call: git_status.",
    );
    assert_has(&objection(&proxy, after(&[]), WRITE_A).await, "not allowed");
    assert_has(&objection(&proxy, after(&[STATUS]), READ_A).await, "Answer without a tool.");
    assert_eq!(objection(&proxy, after(&[STATUS, STATUS]), READ_A).await, "");
    assert_has(
        &objection(&proxy, then_the_user_speaks(after(&[STATUS, STATUS])), READ_A).await,
        "not allowed",
    );
}

#[tokio::test]
async fn a_terminal_tool_waits_for_the_required_steps_to_succeed() {
    let proxy = with_policy(
        "required_steps = ['git_status', 'read_file']\nterminal_tools = ['write_file']",
    )
    .await;
    let mut messages = after(&[STATUS, READ_A]);

    assert_has(
        &objection(&proxy, after(&[]), WRITE_A).await,
        "Call these first: git_status, read_file.",
    );
    assert_eq!(objection(&proxy, messages.clone(), WRITE_A).await, "");
    messages[4]["is_error"] = true.into();
    assert_has(&objection(&proxy, messages, WRITE_A).await, "Call these first: read_file.");
}

#[tokio::test]
async fn prerequisites_go_by_name_or_by_a_matching_argument() {
    let proxy = with_policy(
        "prerequisites.write_file = ['git_status', { tool = 'read_file', match_arg = 'path' }]",
    )
    .await;
    let read_b = ("read_file", r#"{"path": "b"}"#);

    assert_has(&objection(&proxy, after(&[READ_A]), WRITE_A).await, "call `git_status` and wait");
    assert_has(
        &objection(&proxy, after(&[STATUS, read_b]), WRITE_A).await,
        "`read_file` with `path` set to \"a\"",
    );
    assert_eq!(objection(&proxy, after(&[READ_A, STATUS]), WRITE_A).await, "");
}

#[tokio::test]
async fn parameters_can_be_required_and_values_denied_however_the_call_was_written() {
    let rules = r"
        required_parameters.read_file = ['limit']
        [[policy.deny]]
        tool = 'run_command'
        argument = 'command'
        matches = '\brm\s+-r'
        reason = 'Ask first.'
        [[policy.deny]]
        matches = '(?i)\.env$'
    ";
    let proxy = with_policy(rules).await;
    for (call, nudge) in [
        (READ_A, "`read_file` needs the argument `limit`"),
        (("run_command", r#"{"command": "rm  -r x"}"#), "with this `command`. Ask first."),
        (("functions.RunCommand", r#"{'Command': '\u0072m -r x',}"#), "Ask first."),
        (
            ("search_code", r#"{"pattern": "key", "paths": ["src", "prod.ENV"]}"#),
            "with this `paths`",
        ),
    ] {
        assert_has(&objection(&proxy, after(&[]), call).await, nudge);
    }
    for call in [
        ("read_file", r#"{"path": "rm -r", "limit": 5}"#),
        ("run_command", r#"{"command": "ls", "cwd": "rm -r"}"#),
    ] {
        assert_eq!(objection(&proxy, after(&[]), call).await, "");
    }
}

#[tokio::test]
async fn the_third_identical_call_with_identical_results_is_nudged() {
    let proxy = Proxy::start().await;
    let spaced = ("read_file", r#"{ "path":"a" }"#);
    assert_has(
        &objection(&proxy, after(&[WRITE_A, READ_A, spaced]), READ_A).await,
        "the result has not changed",
    );
    for messages in [
        after(&[READ_A]),
        after(&[READ_A, WRITE_A, READ_A]),
        history(&[(READ_A.0, READ_A.1, "old"), (READ_A.0, READ_A.1, "new")]),
        then_the_user_speaks(after(&[READ_A, READ_A])),
    ] {
        assert_eq!(objection(&proxy, messages, READ_A).await, "");
    }

    let wait = ("wait_for_job", "{}");
    let extra = json!({"tools": [{"function": {"name": wait.0}}], "messages": after(&[wait; 5])});
    assert_eq!(proxy.play(extra, &[Step::calls(&[wait])]).await.calls.len(), 1);
}

#[tokio::test]
async fn the_window_and_the_spared_tools_are_settable() {
    let proxy = with_policy("repeats = { window = 2, spare = ['git_status'] }").await;
    assert_has(&objection(&proxy, after(&[READ_A]), READ_A).await, "same arguments");
    assert_eq!(objection(&proxy, after(&[STATUS]), STATUS).await, "");
    assert_eq!(
        objection(&with_policy("repeats.window = 0").await, after(&[READ_A; 5]), READ_A).await,
        ""
    );
}

#[tokio::test]
async fn a_policy_that_could_not_work_stops_the_start() {
    for (config, cause) in [
        ("[policy]\nalowed_tools = []", "unknown field `alowed_tools`"),
        ("[[policy.deny]]\nmatches = '('", "`(` is not a valid pattern"),
        ("[policy]\nrequired_steps = ['a']", "only work together"),
        ("[policy.prerequisites]\na = [{ tool = 'b', match = 'c' }]", "a prerequisite must be"),
        ("[policy.repeats]\nwindow = 1", "at least 2"),
        (
            "plugins.policy.enabled = false\n[policy]",
            "is disabled, so its settings would do nothing",
        ),
        ("[policy]\n[plugins.policy.settings]", "keep one"),
    ] {
        let (code, _, error) = Setup::new().config(config).run("plugin list").await;
        assert_eq!(code, 2, "{config}");
        assert_has(&error, cause);
    }
}

#[tokio::test]
async fn a_result_that_reads_as_an_error_meets_no_prerequisite() {
    let proxy = with_policy("prerequisites.write_file = ['read_file']").await;
    let after = |result| history(&[(READ_A.0, READ_A.1, result)]);
    assert_has(&objection(&proxy, after("Error: no such file"), WRITE_A).await, "read_file");
    assert_eq!(objection(&proxy, after("Notes on an error"), WRITE_A).await, "");

    let read = json!({"type": "tool_use", "id": "1", "name": READ_A.0, "input": {"path": "a"}});
    let log = json!({"type": "tool_result", "tool_use_id": "1", "content": "ERROR: full", "is_error": false});
    let messages = [("user", json!("Go.")), ("assistant", json!([read])), ("user", json!([log]))]
        .map(|(role, content)| json!({"role": role, "content": content}));
    let tools = [READ_A.0, WRITE_A.0].map(|name| json!({"name": name, "input_schema": {}}));
    let body = json!({"model": "m", "max_tokens": 9, "messages": messages, "tools": tools});
    proxy.backend.script([Step::calls(&[WRITE_A])]);
    let answer = proxy.client.post(format!("{}/v1/messages", proxy.url)).body(body.to_string());
    assert_eq!(answer.send().await.unwrap().headers()["x-forge-outcome"], "passed");
    assert!(!proxy.backend.seen()[0].text.contains("is_error"));
}

#[tokio::test]
async fn a_rule_that_can_never_fire_stops_the_start_or_is_reported_by_the_proxy() {
    for (rule, cause) in [
        ("tool = 'Raed'", r#"the tool "Raed", and there is none"#),
        ("tool = 'Read'\nargument = 'path'", r#"the argument "path""#),
    ] {
        let setup = Setup::new().config(&format!("[[policy.deny]]\n{rule}\nmatches = 'x'"));
        let (code, _, refusal) = setup.run("tool call Read {}").await;
        assert_eq!(code, 2, "{refusal}");
        assert_has(&refusal, cause);
    }
    let proxy = with_policy("deny = [{ tool = 'read_files', matches = 'x' }]").await;
    assert_eq!(objection(&proxy, after(&[]), READ_A).await, "");
    crate::support::until(|| proxy.log().contains(r#"the tool "read_files""#)).await;
}
