//! `--observe` changes nothing in the traffic, and records what the guard would have done.

use serde_json::{Value, json};

use super::routes::Fleet;
use crate::support::{
    MESSAGES, OSLO, Proxy, Setup, Step, assert_has, calls_in, request, request_for, until,
};

async fn observer(flags: &str) -> Proxy {
    Setup::new().flags("--observe --audit-log audit.jsonl").flags(flags).start().await
}

fn last_verdict(proxy: &Proxy) -> Value {
    let record = proxy.setup.records("audit.jsonl").pop().unwrap();
    assert_eq!(record["observed"], true);
    record["verdict"].clone()
}

#[tokio::test]
async fn both_sides_get_the_others_bytes_whatever_the_guard_is_set_to_do() {
    let flags = "--backend llamaserver --backend-capability prompt --inject-respond-tool --escalate-model large --reasoning-replay none";
    let proxy = observer(flags).await;
    for (step, verdict) in [
        (Step::weather("Oslo"), "passed"),
        (Step::text(OSLO), "repaired"),
        (Step::call("get_weather", json!({})), "retried"),
    ] {
        for stream in [false, true] {
            let asked = format!("{:#}", request(json!({"stream": stream})));
            proxy.backend.script([step.clone()]);
            let direct =
                proxy.client.post(proxy.backend.url()).body(asked.clone()).send().await.unwrap();
            proxy.backend.script([step.clone()]);
            let relayed = proxy.post(&asked).send().await.unwrap();
            assert!(!relayed.headers().contains_key("x-forge-outcome"));
            assert_eq!(relayed.text().await.unwrap(), direct.text().await.unwrap());
            assert_eq!(
                proxy.backend.seen().into_iter().map(|seen| seen.text).collect::<Vec<_>>(),
                [asked]
            );
            assert_eq!(last_verdict(&proxy), verdict);
        }
    }
    assert_has(&proxy.log(), "would be retried");
    let state = proxy.get_json("/forge/ui/state").await;
    assert_eq!(
        (&state["observing"], &state["totals"]["outcomes"]["repaired"]),
        (&json!(true), &json!(2))
    );
    assert!(proxy.backend.asked().is_empty());
}

#[tokio::test]
async fn a_refusal_that_the_guard_would_mend_reaches_the_client() {
    let proxy = observer("").await;
    let too_many = "max_tokens: 32000 > 4096, which is the maximum allowed";
    for refusal in ["this model does not support tools", too_many] {
        let answer = proxy.play(json!({"max_tokens": 32000}), &[Step::refusal(400, refusal)]).await;
        assert_eq!(
            (answer.status, answer.error_message(), proxy.backend.seen().len()),
            (400, refusal, 1)
        );
    }
}

#[tokio::test]
async fn a_request_that_the_guard_would_refuse_reaches_the_backend() {
    let choice = json!({"type": "function", "function": {"name": "nothing"}});
    let proxy = observer("").await;
    for extra in [json!({"tool_choice": choice}), json!({"n": 2})] {
        assert_eq!(proxy.play(extra, &[Step::text("Fine.")]).await.text, "Fine.");
    }
}

#[tokio::test]
async fn another_protocol_is_translated_and_no_more() {
    let proxy = observer("").await;
    for stream in [false, true] {
        let asked = request_for(MESSAGES, json!({"stream": stream}));
        let (_, answer) = proxy.ask_at(MESSAGES, &asked, &[Step::text(OSLO)]).await;
        assert_eq!(
            (&answer["content"][0]["text"], last_verdict(&proxy)),
            (&json!(OSLO), json!("repaired"))
        );
        let (_, answer) = proxy.ask_at(MESSAGES, &asked, &[Step::call("nothing", json!({}))]).await;
        assert_eq!(
            (&calls_in(&answer)[0]["name"], last_verdict(&proxy)),
            (&json!("nothing"), json!("retried"))
        );
    }
}

#[tokio::test]
async fn a_client_that_hangs_up_stops_the_model_and_one_that_is_limited_is_refused() {
    let setup = Setup::new().flags("--observe --audit-log audit.jsonl");
    let (proxy, [own, spare, _]) =
        Fleet::proxy(setup, "routes = [{ models = ['*'], to = ['a', 'b'] }]").await;
    let tap = own.tap();
    tap.say("Once");
    drop(proxy.post(request(json!({"stream": true}))).send().await.unwrap());
    tap.closed().await;
    until(|| !proxy.setup.records("audit.jsonl").is_empty()).await;
    assert_eq!(last_verdict(&proxy), "error");
    assert!(spare.seen().is_empty());

    let limited = Setup::new()
        .env("ANN", "key")
        .config("callers.ann = { key_env = 'ANN', allowed_tools = [] }");
    let (status, _, error) = limited.run("proxy --observe --backend-url http://127.0.0.1:9").await;
    assert_eq!(status, 2);
    assert_has(&error, "would not enforce");
}
