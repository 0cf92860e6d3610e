//! The other tools, and the results of all.

use serde_json::{Value, json};

use super::{PATIENT, bench};
use crate::support::{Backend, Bench, Person, Setup, Step, assert_has};

pub(super) async fn shell() -> Bench {
    bench(Setup::new(), "allow_run = true\nshell.unmatched = 'allow'").await
}

#[tokio::test]
async fn a_result_keeps_32_kib() {
    let bench = bench(Setup::new(), "").await;
    let echo = async |bytes| bench.text("respond", json!({"message": "x".repeat(bytes)})).await;
    assert!(echo(32 << 10).await == "x".repeat(32 << 10));
    let (start, end) = ("x".repeat(24 << 10), "x".repeat(8 << 10));
    assert!(echo((32 << 10) + 2).await == format!("{start}\n[2 bytes were left out here.]\n{end}"));
}

#[tokio::test]
async fn a_list_that_is_too_long_is_an_invalid_call() {
    let site = Backend::start().await;
    site.model(|_| Step::raw(200, r#"{"results": []}"#));
    let config = format!("{PATIENT}memories = 'm'\nsearch_url = '{}'", site.url());
    let bench =
        Bench::attended(Setup::new().file("w/a", ""), &config, &Person::saying([true])).await;
    let list = |count: usize, item: fn(String) -> Value| -> Value {
        (0..count).map(|n| item(n.to_string())).collect()
    };
    let queries = |count| json!({"queries": list(count, Value::String)});
    bench.refuses_past(4, "more than 4 items", "web_search", queries).await;
    bench.refuses_past(16, "more than 16 items", "memories.search", queries).await;

    let question = |id| json!({"id": id, "header": "", "question": "Tea?"});
    let questions = |count| json!({"questions": list(count, question)});
    bench.refuses_past(16, "more than 16 items", "request_user_input", questions).await;
    let options = |count| {
        let mut arguments = questions(1);
        arguments["questions"][0]["options"] =
            list(count, |label| json!({"label": label, "description": ""}));
        arguments
    };
    bench.refuses_past(16, "more than 16 items", "request_user_input", options).await;
    let folders = |count| json!({"permissions": {"file_system": {"read": vec![bench.setup.path("w"); count]}}});
    bench.refuses_past(8, "more than 8 items", "request_permissions", folders).await;
}

#[tokio::test]
async fn the_web_gives_512_kib_through_5_redirects_or_8_results() {
    let site = Backend::start().await;
    let config = format!("allow_net = ['{0}']\nsearch_url = '{0}'", site.url());
    let bench = bench(Setup::new(), &config).await;
    let page = |bytes| {
        site.script([Step::raw(200, &"x".repeat(bytes))]);
        json!({"url": site.url()})
    };
    bench.refuses_past(512 << 10, "larger than 512 KiB", "web.run", page).await;
    let moved = |hops| {
        let hop = http::Response::builder().status(302).header("location", "/");
        site.script(vec![Step::Raw(hop.body(String::new()).unwrap()); hops]);
        site.then([Step::raw(200, "")]);
        json!({"url": site.url()})
    };
    bench.refuses_past(5, "more than 5 times", "web.run", moved).await;

    site.script([Step::raw(200, &json!({"results": vec![json!({}); 9]}).to_string())]);
    let found = bench.json("web_search", json!({"query": "a"})).await;
    assert_eq!(found["results"].as_array().unwrap().len(), 8);
}

#[tokio::test]
async fn a_command_may_have_120_kib_and_its_input_1_mib() {
    let config =
        "workspace = 'w'\nallow_write = ['w']\nallow_run = true\nshell.unmatched = 'allow'";
    let (setup, person) = (Setup::new().file("w/a", ""), Person::saying([true; 4]));
    let bench = Bench::attended(setup, &format!("{PATIENT}{config}"), &person).await;
    let comment = |bytes: usize| format!(": #{}\n", "x".repeat(bytes - 4));
    let command = |bytes| json!({"command": comment(bytes)});
    bench.refuses_past(120 << 10, "at most 120 KiB", "Bash", command).await;
    for (program, limit, cause) in
        [("wc -c", 1 << 20, "At most 1 MiB"), ("bash", 120 << 10, "at most 120 KiB")]
    {
        let session = bench.json("exec_command", json!({"cmd": program, "tty": false})).await;
        let typed = |bytes| json!({"session_id": session["session_id"], "chars": comment(bytes)});
        bench.refuses_past(limit, cause, "write_stdin", typed).await;
    }
}

#[tokio::test]
async fn a_terminal_refuses_a_line_of_4_kib_and_cuts_a_page_at_6000_tokens() {
    let bench = shell().await;
    let script = "head -n 1 | wc -c > count; printf %030000d 0";
    let session = bench.json("exec_command", json!({"cmd": script})).await;
    let typed = |bytes| {
        let line = "x".repeat(bytes) + "\n";
        json!({"session_id": session["session_id"], "chars": line, "yield_time_ms": 30_000})
    };
    assert_has(&bench.error("write_stdin", typed(4096)).await, "nothing was typed");
    let page = bench.json("write_stdin", typed(4095)).await;
    assert_has(&bench.setup.read("w/count"), "4096");
    assert!(page["output"] == format!("[Earlier output was left out.]\n{}", "0".repeat(24_000)));
}
