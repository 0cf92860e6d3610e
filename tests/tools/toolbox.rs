//! The way of every call: validators, approval, tool, filters.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::{Bench, Person, Setup, assert_has, guest};

#[tokio::test]
async fn a_dropped_in_tool_is_listed_and_called_like_a_bundled_one() {
    let setup = Setup::new().guest("all_roles").file("w/a", "").flags("--workspace w");
    let listed: Vec<Value> = serde_json::from_str(&setup.run("tool list --json").await.1).unwrap();
    let states: Vec<_> = listed
        .iter()
        .map(|tool| (tool["name"].as_str().unwrap(), tool["reason"].as_str()))
        .collect();
    let (write, run) = (Some("needs --allow-write"), Some("needs --allow-run"));
    let (memories, mcp) = (Some("needs --memories"), Some("needs a server under [mcp_servers]"));
    let expected: Vec<_> = [
        (
            "echo respond Read Glob Grep view_image skills.list skills.read exec wait tool_search",
            None,
        ),
        ("update_plan request_user_input get_context_remaining new_context", None),
        ("list_available_plugins_to_install request_permissions", None),
        ("Write Edit apply_patch", write),
        ("Bash shell_command exec_command write_stdin", run),
        ("memories.list memories.read memories.search memories.add_ad_hoc_note", memories),
        ("list_mcp_resources list_mcp_resource_templates read_mcp_resource", mcp),
        ("web.run", Some("needs --allow-net")),
        ("web_search", Some("needs --search-url")),
        ("request_plugin_install", Some("needs a plugin under [installable]")),
    ]
    .into_iter()
    .flat_map(|(names, reason)| names.split(' ').map(move |name| (name, reason)))
    .collect();
    assert_eq!(BTreeSet::from_iter(states), BTreeSet::from_iter(expected));
    assert_eq!(listed.len(), 32 + ["echo", "respond"].len());
    assert!(listed.iter().all(|tool| tool["available"] == tool["reason"].is_null()));

    let (_, printed, _) = setup.run_with("tool call", &["Echo", "{a: 1}"]).await;
    assert_eq!(printed.trim(), r#"{"content":"{\"a\":1}","is_error":false}"#);
    assert_has(&setup.call("Read", json!({})).await.0, "\"file_path\" is a required property");
    assert_has(&setup.call("Launch", json!({})).await.0, "There is no tool named `Launch`");
    assert_has(
        &setup.call("Write", json!({"file_path": "a", "content": "x"})).await.0,
        "--allow-write",
    );
}

#[tokio::test]
async fn a_second_tool_of_one_name_is_refused() {
    let mut twin = guest("all_roles");
    let at = twin.windows(9).rposition(|bytes| bytes == b"all-roles").unwrap();
    twin[at] = b'z';
    let (_, _, log) =
        Setup::new().guest("all_roles").file("plugins/twin.wasm", twin).run("tool list").await;
    assert_has(&log, "twin.wasm offers the tool `echo`, which plugin `all-roles` already offers");
}

#[tokio::test]
async fn with_no_terminal_to_ask_is_to_deny_unless_yes_is_given() {
    let write = json!({"file_path": "a", "content": "x"});
    for (config, flags, denial) in [
        ("tools.Write.approval = 'ask'", "", Some("nobody to ask")),
        ("tools.Write.approval = 'ask'", "--yes", None),
        ("tools.Write.approval = 'deny'", "--yes", Some("is not allowed")),
        ("tools.Write.approval = 'allow'", "--approval deny", None),
        ("", "--approval deny", Some("is not allowed")),
        (
            "[[policy.deny]]\nmatches = '^a$'",
            "--yes",
            Some("may not be called with this `file_path`"),
        ),
    ] {
        let setup = Setup::new()
            .file("w/b", "")
            .config(config)
            .flags("--workspace w --allow-write w")
            .flags(flags);
        let (content, is_error) = setup.call("Write", write.clone()).await;
        assert_eq!(
            (is_error, setup.path("w/a").exists()),
            (denial.is_some(), denial.is_none()),
            "{config}"
        );
        assert_has(&content, denial.unwrap_or("created"));
    }
    let (code, _, error) =
        Setup::new().config("\n[tools.Wirte]\napproval = 'deny'").run("tool list").await;
    assert_eq!(code, 2);
    assert_has(
        &error,
        "config.toml:2: no plugin offers a tool named \"Wirte\"\n  help: did you mean `Write`?",
    );
}

#[tokio::test]
async fn the_session_sees_the_repaired_call() {
    let person = Person::saying([true, false]);
    let bench = Bench::attended(Setup::new(), "tools.respond.approval = 'ask'", &person).await;
    assert_eq!(bench.call("Respond", json!({"message": 1})).await.content, "1");
    assert_has(&bench.error("respond", json!({"message": "2"})).await, "did not approve");
    assert_has(&person.heard()[0], "Call respond {\n  \"message\": \"1\"");
}

#[tokio::test]
async fn the_operator_can_deny_each_tool_under_either_spelling_or_a_pattern() {
    let config = "approval = 'deny'\nmemories = 'm'\nsearch_url = 'http://127.0.0.1:9'\nworkspace = 'w'\n\
        tools.'memories_*'.approval = 'allow'\ntools.memories_read.approval = 'deny'";
    let bench = Bench::with(Setup::new().file("w/a", ""), config).await;
    let example = |schema: &Value| match schema["type"].as_str().unwrap() {
        "string" => json!("a"),
        "integer" => json!(1),
        "object" => json!({}),
        _ if schema["items"]["type"] == "string" => json!(["a"]),
        _ if schema["minItems"] == 1 => json!([{"id": "a", "header": "a", "question": "a"}]),
        _ => json!([]),
    };
    let mut spared = Vec::new();
    for tool in bench.environment.tools().as_array().unwrap() {
        let (name, schema) =
            (tool["function"]["name"].as_str().unwrap(), &tool["function"]["parameters"]);
        let required =
            schema["required"].as_array().into_iter().flatten().map(|key| key.as_str().unwrap());
        let arguments = required.map(|key| (key.to_owned(), example(&schema["properties"][key])));
        let output = bench.call(name, Value::Object(arguments.collect())).await;
        if !output.content.replace('.', "_").starts_with(&format!("`{name}` is not allowed")) {
            spared.push((name.to_owned(), output.is_error));
        }
    }
    let expected = ["respond", "memories_list", "memories_search", "memories_add_ad_hoc_note"];
    assert_eq!(spared, expected.map(|name| (name.to_owned(), false)));
}

#[tokio::test]
async fn a_policy_holds_under_either_spelling() {
    let config = "memories = 'm'\npolicy.prerequisites.memories_search = ['memories_list']\n\
        policy.deny = [{tool = 'memories_add_ad_hoc_note', matches = 'secret'}]";
    let bench = Bench::with(Setup::new(), config).await;
    assert_has(
        &bench.error("memories.add_ad_hoc_note", json!({"note": "secret"})).await,
        "may not be called",
    );
    assert_has(&bench.error("memories.search", json!({"query": "a"})).await, "memories.list");
    bench.json("memories.list", json!({})).await;
    bench.json("memories.search", json!({"query": "a"})).await;
}

#[tokio::test]
async fn an_environment_knows_its_own_earlier_calls_and_no_others() {
    let config = "workspace = 'w'\nallow_write = ['w']\npolicy.prerequisites.Write = ['Read']";
    let bench = Bench::with(Setup::new().file("w/a", ""), config).await;
    let write = json!({"file_path": "a", "content": "x"});
    assert_has(&bench.error("Write", write.clone()).await, "Read");
    bench.call("Read", json!({"file_path": "a"})).await;
    assert!(bench.runtime.call_tool("Write", &write).await.is_error);
    assert_eq!(bench.call("Write", write).await.content, "overwritten");
}

#[tokio::test]
async fn a_capability_works_only_for_a_plugin_that_has_declared_it() {
    let config = "plugins_dir = 'plugins'\nallow_run = true\nshell.unmatched = 'allow'";
    let bench = Bench::with(Setup::new().guest("escapist"), config).await;
    for need in ["run", "session", "catalog", "mcp", "tools"] {
        let output = bench.call("try", json!({"deed": need})).await;
        assert_has(&output.content, &format!("has not declared the need `{need}`"));
    }
}

#[tokio::test]
async fn secrets_are_redacted_before_a_long_result_is_cut() {
    let token = format!("ghp_{}", "Ab1".repeat(12));
    let config = "plugins.redact.settings.patterns = ['PIN \\d+']\nplugins.limit-output.settings.max_bytes = 80\n[secrets.MY_KEY]";
    let setup = Setup::new()
        .file(
            "w/a",
            format!("{token} open sesame PIN 1234 backend-key-1 {} the end", "é".repeat(100)),
        )
        .config(config)
        .env("MY_KEY", "open sesame")
        .flags("--workspace w")
        .env("FORGE_BACKEND_API_KEY", "backend-key-1");
    let (content, _) = setup.call("Read", json!({"file_path": "a"})).await;
    assert_eq!(
        content,
        format!(
            "{}{}\n[172 bytes were left out here.]\n{} the end",
            "[redacted] ".repeat(4),
            "é".repeat(8),
            "é".repeat(6)
        )
    );
}

#[tokio::test]
async fn a_tool_that_hangs_or_traps_gives_an_error_and_a_filter_fails_closed() {
    let bench = Bench::with(
        Setup::new().guest("escapist"),
        "plugins_dir = 'plugins'\ntools.try.timeout_ms = 2000",
    )
    .await;
    assert_eq!(bench.call("try", json!({"deed": "sleep"})).await.error_class(), Some("timeout"));
    assert_eq!(bench.call("try", json!({"deed": "abort"})).await.error_class(), Some("fault"));

    let (content, is_error) =
        Setup::new().guest("broken_filter").call("respond", json!({"message": "unfiltered"})).await;
    assert_eq!(
        (&*content, is_error),
        ("`respond` has run, but its result is withheld: filter `broken-filter` failed.", true)
    );
}
