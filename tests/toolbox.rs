//! The way of every call: validators, approval, tool, filters.

use serde_json::{Value, json};

use crate::support::{Bench, Setup, assert_has, guest};

#[tokio::test]
async fn a_dropped_in_tool_is_listed_and_called_like_a_bundled_one() {
    let setup = Setup::new().guest("all_roles").file("w/a", "").flags("--workspace w");
    let listed: Vec<Value> = serde_json::from_str(&setup.run("tool list --json").await.1).unwrap();
    let states: Vec<_> = listed
        .iter()
        .map(|tool| (tool["name"].as_str().unwrap(), tool["reason"].as_str()))
        .collect();
    let (write, net) = (Some("needs --allow-write"), Some("needs --allow-net"));
    assert_eq!(
        states,
        [
            ("echo", None),
            ("respond", None),
            ("Read", None),
            ("Write", write),
            ("Edit", write),
            ("Glob", None),
            ("Grep", None),
            ("web.run", net)
        ]
    );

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
async fn the_approver_sees_the_repaired_call() {
    let approver =
        |call: forgeguard::ToolCall| async move { call.arguments == json!({"message": "1"}) };
    let bench = Bench::built(Setup::new(), "tools.respond.approval = 'ask'", |builder| {
        builder.approver(approver)
    })
    .await;
    assert_eq!(bench.call("Respond", json!({"message": 1})).await.content, "1");
    assert_has(&bench.call("respond", json!({"message": "2"})).await.content, "did not approve");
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
