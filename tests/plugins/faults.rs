//! A guest that misbehaves costs its own call, and nothing else.

use std::time::Duration;

use serde_json::json;

use crate::support::process::cpu_time;
use crate::support::{Answer, OSLO, Proxy, Setup, Step, assert_has, request, weather};

/// Ways to fail in any role, and how the log puts them.
const FAILURES: [(&str, &str); 6] = [
    ("loop", "ran past its 1s deadline"),
    ("sleep", "ran past its 1s deadline"),
    ("trap", "as asked ERROR a forged line"),
    ("exit", "trapped"),
    ("recurse", "trapped"),
    ("eat", "needed more than its 4 MiB of memory"),
];

async fn with_unruly() -> Proxy {
    Setup::new()
        .guest("unruly")
        .config("[plugins.unruly]\ntimeout_ms = 1000\nmemory_mib = 4")
        .start()
        .await
}

#[track_caller]
fn assert_last_fault(proxy: &Proxy, cause: &str) {
    let log = proxy.log();
    assert_has(log.lines().rfind(|line| line.contains("WARN plugin `unruly`")).unwrap(), cause);
}

#[tokio::test]
async fn a_parser_that_fails_is_skipped_and_the_next_one_rescues_the_call() {
    let proxy = with_unruly().await;
    let nonsense = ["overreach", "hollow", "unshielded"].map(|act| (act, "returned nonsense"));
    for (act, cause) in FAILURES.into_iter().chain(nonsense) {
        let answer = proxy.play(json!({}), &[Step::text(&format!("@parser {act}\n{OSLO}"))]).await;
        assert_eq!(answer.calls, [weather("Oslo")], "{act}");
        assert_last_fault(&proxy, cause);
    }
}

#[tokio::test]
async fn an_answer_past_the_size_limit_is_a_fault() {
    let proxy =
        Setup::new().guest("unruly").config("plugins.unruly.timeout_ms = 60_000").start().await;
    assert_eq!(proxy.hears(&format!("@parser bloat\n{OSLO}")).await.calls, [weather("Oslo")]);
    assert_last_fault(&proxy, "trapped");
}

#[tokio::test]
async fn when_a_shield_fails_nothing_is_rescued() {
    let proxy = Setup::new().guest("unruly_shield").start().await;
    assert_eq!(proxy.hears(&format!("@shield rest\n{OSLO}")).await.calls, [weather("Oslo")]);
    assert!(proxy.hears(&format!("@shield trap\n{OSLO}")).await.calls.is_empty());
}

#[tokio::test]
async fn a_validator_that_fails_withholds_the_reply() {
    let proxy = with_unruly().await;
    let nonsense = [("smuggle", "a rewrite in the `check` phase"), ("mute", "no reason")];
    for (act, cause) in FAILURES.into_iter().chain(nonsense) {
        let answer = proxy.play(json!({}), &[Step::weather(&format!("@validator {act}"))]).await;
        assert_eq!((answer.status, answer.calls.len()), (500, 0), "{act}");
        assert_eq!(answer.error_message(), "validator `unruly` failed, so the reply was withheld");
        assert_last_fault(&proxy, cause);
    }
    assert_eq!(proxy.hears(OSLO).await.calls, [weather("Oslo")]);
}

#[tokio::test]
async fn a_nudge_that_fails_falls_to_the_next() {
    let proxy = with_unruly().await;
    let steps = |act| [Step::calls(&[(&format!("@nudge {act}"), "{}")]), Step::weather("Oslo")];
    proxy.play(json!({}), &steps("hello")).await;
    assert_eq!(proxy.backend.last_heard(), "unruly says hello");

    for (act, cause) in FAILURES {
        assert_eq!(proxy.play(json!({}), &steps(act)).await.calls, [weather("Oslo")], "{act}");
        assert_has(&proxy.backend.last_heard(), "There is no tool named");
        assert_last_fault(&proxy, cause);
    }
}

#[tokio::test]
async fn a_guest_that_floods_its_log_is_cut_to_one_short_line() {
    let setup = Setup::new().guest("unruly").config("plugins.unruly.timeout_ms = 60_000");
    let proxy = setup.flags("--verbose").start().await;
    let answer = proxy.play(json!({}), &[Step::weather("@validator flood")]).await;
    assert_eq!(answer.calls.len(), 1);
    assert_has(&proxy.log(), "noise");
    assert!(proxy.log().len() < 6000);
}

#[tokio::test]
async fn other_requests_are_served_while_guests_spin_and_sleep() {
    let proxy =
        Setup::new().guest("unruly").config("plugins.unruly.timeout_ms = 600_000").start().await;
    // More than the machine has threads, and than the plugin has slots.
    let acts = ["loop", "sleep"].into_iter().cycle().take(24);
    proxy.backend.script(acts.map(|act| Step::text(&format!("@parser {act}"))));
    let stuck: Vec<_> =
        (0..24).map(|_| tokio::spawn(proxy.post(request(json!({}))).send())).collect();
    while proxy.backend.seen().len() < stuck.len() {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }

    let prose = "Still `here`.";
    proxy.backend.script([Step::text(prose)]);
    let answer = Answer::read(proxy.post(request(json!({}))).send().await.unwrap()).await;

    assert_eq!(answer.text, prose);
    assert!(stuck.iter().all(|request| !request.is_finished()));
}

#[tokio::test]
async fn the_wait_for_a_core_is_not_a_guests_time() {
    let (guests, limit) = (16, std::time::Duration::from_millis(100));
    let config = format!("plugins.unruly.timeout_ms = {}", limit.as_millis());
    let proxy = Setup::new().guest("unruly").config(&config).start().await;
    proxy.backend.model(|_| Step::weather("@validator loop"));
    let (body, before) = (request(json!({})), cpu_time(&proxy.child));
    let answers = futures_util::future::join_all((0..guests).map(|_| proxy.chat(&body))).await;
    assert!(answers.iter().all(|answer| answer.status == 500));
    assert!(cpu_time(&proxy.child) - before >= limit * guests);
}

#[tokio::test]
async fn a_guest_has_no_files_network_environment_or_memory_of_earlier_calls() {
    let proxy = Setup::new().guest("prying").file("secret", "kept").start().await;
    let secret = proxy.setup.path("secret");
    let reply = format!("@pry {} {}", secret.display(), proxy.backend.address);
    assert_eq!(proxy.hears(&reply).await.calls, [weather("[]")]);
    assert_eq!(std::fs::read_to_string(secret).unwrap(), "kept");
}
