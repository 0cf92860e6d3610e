//! A stronger model takes the turns that a small one gets wrong.

use serde_json::json;

use super::Fleet;
use crate::support::{
    Backend, Events, MESSAGES, OSLO, RESPONSES, Setup, Step, assert_has, calls_in, request,
    request_for, until, weather,
};

pub(super) const CASCADE: &str = "routes = [{ models = ['*'], to = ['a'], escalate_to = 'b' }]";

pub(super) fn doubtful() -> Step {
    Step::weather("<your city>")
}

fn invalid() -> Step {
    Step::call("get_weather", json!({}))
}

#[tokio::test]
async fn a_doubt_or_a_failed_retry_goes_to_the_stronger_model_which_is_guarded_too() {
    let (proxy, [a, b, _]) = Fleet::proxy(Setup::new(), CASCADE).await;
    let (oslo, busy) = (Step::weather("Oslo"), Step::raw(503, ""));
    for (small, large, outcome, backend) in [
        (vec![oslo.clone()], vec![], "passed", "a"),
        (vec![invalid(), oslo.clone()], vec![], "retried", "a"),
        (vec![doubtful()], vec![oslo.clone()], "escalated", "b"),
        (vec![invalid(), invalid()], vec![Step::text(OSLO)], "escalated", "b"),
        (vec![doubtful()], vec![invalid(), oslo.clone()], "escalated", "b"),
        (vec![doubtful(), oslo.clone()], vec![busy], "retried", "a"),
        (vec![invalid(), invalid(), oslo.clone()], vec![invalid(); 3], "retried", "a"),
    ] {
        for stream in [false, true] {
            a.script(small.clone());
            b.script(large.clone());
            let asked = request(json!({"stream": stream}));
            let answer = proxy.chat(&asked).await;
            assert_eq!(answer.calls, [weather("Oslo")]);
            assert_eq!(
                ["x-forge-outcome", "x-forge-backend"].map(|name| answer.header(name)),
                [outcome, backend]
            );
            assert_eq!([a.seen().len(), b.seen().len()], [small.len(), large.len()]);
            b.seen().first().inspect(|seen| assert_eq!(seen.json["messages"], asked["messages"]));
        }
    }
}

#[tokio::test]
async fn when_both_fail_a_doubted_call_stands_and_an_invalid_one_never_does() {
    let (proxy, [a, b, _]) = Fleet::proxy(Setup::new(), CASCADE).await;
    a.model(|_| doubtful());
    assert_eq!(proxy.chat(&request(json!({}))).await.calls, [weather("<your city>")]);

    [&a, &b].iter().for_each(|backend| backend.model(|_| invalid()));
    let answer = proxy.chat(&request(json!({}))).await;
    assert_eq!(
        (answer.header("x-forge-outcome"), answer.header("x-forge-attempts")),
        ("exhausted", "6")
    );
    assert!(answer.calls.is_empty());
    assert_has(&answer.text, "No tool call was made");
}

#[tokio::test]
async fn every_protocol_names_the_stronger_model_and_streamed_prose_keeps_the_turn_where_it_is() {
    let (proxy, [a, b, _]) = Fleet::proxy(Setup::new(), CASCADE).await;
    a.model(|_| doubtful());
    b.model(|_| Step::weather("Oslo"));
    for route in [MESSAGES, RESPONSES] {
        for stream in [false, true] {
            let (_, answer) =
                proxy.ask_at(route, &request_for(route, json!({"stream": stream})), &[]).await;
            assert_eq!(
                (calls_in(&answer), &answer["model"]),
                (vec![weather("Oslo")], &json!("model-b"))
            );
        }
    }

    b.script([]);
    a.script([
        Step::text(&format!("I will look it up now.\n{}", OSLO.replace("Oslo", "<your city>"))),
        Step::weather("Oslo"),
    ]);
    assert_eq!(proxy.chat(&request(json!({"stream": true}))).await.calls, [weather("Oslo")]);
    assert!(b.seen().is_empty());
}

#[tokio::test]
async fn the_share_is_limited_and_by_default_so_for_a_model_that_takes_a_key() {
    let (set, paid) = (
        CASCADE.replace(" }", ", escalate_share = 0.25 }"),
        format!("backends.b.api_key_env = 'KEY'\n{CASCADE}"),
    );
    // Ten are allowed at the start, and each turn but the last has earned its share of another.
    for (config, escalated) in [(CASCADE, 22), (&set, 15), (&paid, 16)] {
        let (proxy, [a, b, _]) = Fleet::proxy(Setup::new().env("KEY", "paid-for"), config).await;
        a.model(|_| doubtful());
        b.model(|_| Step::weather("Oslo"));
        for _ in 0..22 {
            assert_eq!(proxy.chat(&request(json!({}))).await.calls.len(), 1);
        }
        assert_eq!(b.seen().len(), escalated, "{config}");
    }
}

#[tokio::test]
async fn the_flags_name_a_stronger_model_and_the_records_show_its_share_and_why() {
    let large = Backend::start().await;
    let flags =
        format!("--escalate-url {} --escalate-model large --audit-log audit.jsonl", large.url());
    let setup = Setup::new().flags(&flags).env("FORGE_BACKEND_API_KEY", "small-key");
    let proxy = setup.env("FORGE_ESCALATE_API_KEY", "large-key").start().await;
    large.script([Step::weather("Oslo")]);
    proxy.play(json!({}), &[Step::weather("Oslo")]).await;
    let answer = proxy.play(json!({}), &[doubtful()]).await;
    let seen = &large.seen()[0];
    assert_eq!(
        (&seen.json["model"], &seen.headers["authorization"]),
        (&json!("large"), &"Bearer large-key".parse().unwrap())
    );
    assert_eq!(
        (&answer.usage["prompt_tokens"], &answer.usage["completion_tokens"]),
        (&json!(100), &json!(20))
    );

    let (record, one) = (
        proxy.setup.records("audit.jsonl").pop().unwrap(),
        json!({"prompt": 100, "completion": 10}),
    );
    assert_eq!(
        json!([record["verdict"], record["backend"], record["escalation"], record["tokens"]]),
        json!(["escalated", "escalation", "placeholder-value", {"default": one, "escalation": one}])
    );
    let totals = proxy.get_json("/forge/ui/state").await["totals"].take();
    assert_eq!(
        (&totals["escalations"], &totals["tokens"]["escalation"]),
        (&json!({"placeholder-value": 1}), &one)
    );
    let metrics = proxy.get("/metrics").await.text().await.unwrap();
    for series in [
        "forge_escalatable_turns_total 2",
        "forge_escalations_total{cause=\"placeholder-value\"} 1",
        "forge_backend_tokens_total{backend=\"default\",kind=\"prompt\"} 200",
        "forge_backend_tokens_total{backend=\"escalation\",kind=\"completion\"} 10",
    ] {
        assert_has(&metrics, series);
    }
}

#[tokio::test]
async fn a_stronger_model_on_the_same_server_shares_its_queue_and_the_clients_key() {
    let proxy =
        Setup::new().flags("--escalate-model large --serialize --keep-alive 0.01").start().await;
    proxy.backend.script([doubtful()]);
    let tap = proxy.backend.tap();
    proxy.backend.then([Step::text("Next.")]);
    let ask = async || {
        let post = proxy.post(request(json!({"stream": true}))).bearer_auth("own");
        Events::new(post.send().await.unwrap())
    };
    let first = ask().await;
    until(|| proxy.backend.seen().len() == 2).await;
    let second = ask().await;
    let escalated = proxy.backend.seen().pop().unwrap();
    assert_eq!(
        (&escalated.json["model"], escalated.headers["authorization"].as_bytes()),
        (&json!("large"), &b"Bearer own"[..])
    );
    tap.say(OSLO);
    tap.finish();
    assert_eq!(first.finish().await.calls, [weather("Oslo")]);
    assert_eq!(second.finish().await.text, "Next.");
}
