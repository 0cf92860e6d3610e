//! The audit log, which the proxy and the runner share.

use serde_json::{Value, json};

use crate::support::{Backend, Bench, OSLO, Person, Setup, Step, assert_has, request};

fn records(setup: &Setup) -> Vec<Value> {
    setup
        .read("audit.jsonl")
        .lines()
        .skip(1)
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

/// The log ends in a line that a crash has cut short.
fn audited() -> Setup {
    Setup::new().file("audit.jsonl", "{\"version\":1,\"ti").flags("--audit-log audit.jsonl")
}

#[tokio::test]
async fn the_proxy_records_who_acted_and_no_conversation() {
    let proxy = audited().start().await;
    proxy.backend.script([
        Step::call("get_weather", json!({"city": ["Narvik"]})),
        Step::text(OSLO),
        Step::raw(429, ""),
    ]);
    let post =
        proxy.post(request(json!({}))).bearer_auth("client-key").header("x-session-id", "s\"1");
    let response = post.send().await.unwrap();
    proxy
        .post(request(json!({"stream": true})))
        .header("x-request-id", "mine")
        .send()
        .await
        .unwrap();

    let [retried, failed] = &records(&proxy.setup)[..] else { panic!() };
    assert_eq!(retried["request"], response.headers()["x-request-id"].to_str().unwrap());
    assert_eq!(
        json!([
            retried["version"],
            retried["session"],
            retried["verdict"],
            retried["attempts"],
            retried["usage"]["completion_tokens"]
        ]),
        json!([1, "s\"1", "retried", 2, 20])
    );
    let first = &retried["actions"][0];
    assert_eq!(
        json!([first["plugin"], first["action"], first["code"]]),
        json!(["call-check", "rejected", "invalid-arguments"])
    );
    assert_eq!(first["sha256"].as_str().unwrap().len(), 64);
    assert!(retried["duration_ms"].is_number());
    assert_eq!(
        json!([failed["request"], failed["verdict"], failed["error"]]),
        json!(["mine", "error", "429"])
    );
    assert!(
        !["Narvik", "Oslo", "Go ahead", "client-key"]
            .iter()
            .any(|part| proxy.setup.read("audit.jsonl").contains(part))
    );
}

#[tokio::test]
async fn bodies_are_recorded_on_request_and_credentials_never() {
    let proxy = audited().flags("--audit-bodies --backend-api-key backend-key").start().await;
    proxy.backend.script([Step::text(OSLO)]);
    let body = request(json!({"messages": [{"role": "user", "content": "It is backend-key."}]}));
    proxy.post(body).bearer_auth("client-key").send().await.unwrap();

    let body = &records(&proxy.setup)[0]["body"];
    assert_eq!(body["request"]["messages"][0]["content"], "It is ***********.");
    assert_eq!(body["reply"]["calls"][0]["name"], "get_weather");
    assert!(!proxy.setup.read("audit.jsonl").contains("client-key"));
}

#[tokio::test]
async fn a_run_records_each_reply_and_each_call_with_its_denial() {
    let backend = Backend::start().await;
    let reads =
        [("Read", r#"{"file_path": "a"}"#), ("Write", r#"{"file_path": "a", "content": ""}"#)];
    backend.script([Step::calls(&reads), Step::text("Done.")]);
    let setup = audited().file("w/a", "private words").file("f.toml", "tools = ['Read', 'Write']");
    setup
        .run(&format!("run f.toml go --session s --workspace w --backend-url {}", backend.url()))
        .await;

    let records = records(&setup);
    let summary: Value = records
        .iter()
        .map(|record| {
            json!([record["kind"], record["session"], record["plugin"], record["verdict"]])
        })
        .collect();
    assert_eq!(
        summary,
        json!([
            ["reply", "s", null, "passed"],
            ["tool", "s", "read", "ok"],
            ["tool", "s", "write", "denied"],
            ["reply", "s", null, "passed"]
        ])
    );
    assert!(
        records[0]["request"] == records[2]["request"]
            && records[0]["request"] != records[3]["request"]
    );
    assert_has(records[2]["denials"][0].as_str().unwrap(), "plugin `write` may not write");
    assert!(!setup.read("audit.jsonl").contains("private words"));
}

#[tokio::test]
async fn a_calls_record_has_its_repairs_and_approvals() {
    let config = "audit_log = 'audit.jsonl'\nworkspace = 'w'\ntools.Read.approval = 'ask'";
    let setup = Setup::new().file("audit.jsonl", "\n").file("w/a", "1\n2\n");
    let bench = Bench::attended(setup, config, &Person::saying([true, false])).await;
    bench.call("Read", json!({"file_path": "a", "limit": "1"})).await;
    bench.call("Read", json!({"file_path": "a"})).await;

    let [repaired, refused] = &records(&bench.setup)[..] else { panic!() };
    assert_has(&repaired["actions"].to_string(), r#""plugin":"repair""#);
    assert_eq!(repaired["approvals"], json!([{"subject": "call", "consent": "given"}]));
    assert_eq!(refused["approvals"], json!([{"subject": "call", "consent": "refused"}]));
}

#[tokio::test]
async fn a_log_that_is_moved_or_removed_is_begun_again() {
    let proxy = Setup::new().flags("--audit-log audit").start().await;
    let lines = |name| proxy.setup.records(name).len();
    proxy.play(json!({}), &[Step::weather("Oslo")]).await;
    std::fs::rename(proxy.setup.path("audit"), proxy.setup.path("rotated")).unwrap();
    for _ in 0..2 {
        proxy.play(json!({}), &[Step::weather("Oslo")]).await;
        assert_eq!([lines("rotated"), lines("audit")], [1, 1]);
        std::fs::remove_file(proxy.setup.path("audit")).unwrap();
    }
}

#[tokio::test]
async fn a_full_log_is_set_aside_once_by_the_processes_that_share_it() {
    let first = Setup::new().flags("--audit-log audit --audit-bodies --audit-max-mib 1");
    let shared = format!("--audit-log {}", first.path("audit").display());
    let second = Setup::new().flags(&shared).flags("--audit-bodies --audit-max-mib 1");
    let proxies = [first.start().await, second.start().await];
    for (number, proxy) in (0..7).zip(proxies.iter().cycle()) {
        let extra = json!({"number": number, "padding": "x".repeat(300 << 10)});
        proxy.play(extra, &[Step::weather("Oslo")]).await;
    }
    let numbers = |name| {
        let records = proxies[0].setup.records(name);
        records.iter().map(|record| record["body"]["request"]["number"].clone()).collect::<Value>()
    };
    assert_eq!([numbers("audit.1"), numbers("audit")], [json!([3, 4, 5]), json!([6])]);

    for (flags, cause) in [("", "needs --audit-log"), ("--audit-log /dev/null", "a plain file")] {
        let (code, _, error) = Setup::new().run(&format!("mcp --audit-max-mib 1 {flags}")).await;
        assert_eq!(code, 2);
        assert_has(&error, cause);
    }
}
