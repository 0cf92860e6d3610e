//! A backend that is down, overloaded or silent is passed over.

use std::collections::BTreeSet;

use serde_json::json;

use super::Fleet;
use crate::proxy::managed::free_port;
use crate::support::{
    Backend, Events, MESSAGES, OSLO, Setup, Step, assert_has, request, request_for, until, weather,
};

const SPARE: &str = "routes = [{ models = ['*'], to = ['a', 'b'] }]";

#[tokio::test]
async fn each_kind_of_outage_gives_the_spares_whole_answer() {
    let events = |body: &str| {
        let response = http::Response::builder().header("content-type", "text/event-stream");
        Step::Raw(response.body(body.to_owned()).unwrap())
    };
    let config = format!("circuit_breaker.failures = 99\n{SPARE}");
    let (proxy, [a, b, _]) = Fleet::proxy(Setup::new(), &config).await;
    let outages = [
        Step::HangUp,
        Step::raw(503, ""),
        Step::raw(429, ""),
        Step::raw(500, ""),
        events(""),
        events("data: {\"error\": {\"code\": 503}}\n\n"),
    ];
    for outage in outages {
        for extra in [
            json!({}),
            json!({"stream": true}),
            json!({"tools": []}),
            json!({"tools": [], "stream": true}),
        ] {
            a.script([outage.clone(), outage.clone()]);
            b.script([Step::text("Hello.")]);
            let answer = proxy.chat(&request(extra.clone())).await;
            assert_eq!(
                (&*answer.text, answer.header("x-forge-backend")),
                ("Hello.", "b"),
                "{extra}"
            );
        }
    }
}

#[tokio::test]
async fn a_silent_backend_and_a_full_queue_are_passed_over() {
    let config = format!("backends.a.serialize = true\nbackends.a.max_queue = 0\n{SPARE}");
    let (proxy, [a, b, _]) = Fleet::proxy(Setup::new(), &config).await;
    b.model(|_| Step::text("Spare."));
    let (tap, streamed) = (a.tap(), request(json!({"stream": true})));
    let (first, second) = tokio::join!(proxy.chat(&streamed), async {
        until(|| a.seen().len() == 1).await;
        let answer = proxy.chat(&streamed).await;
        tap.say("Own.");
        tap.finish();
        answer
    });
    assert_eq!([first.text, second.text], ["Own.", "Spare."]);

    let config = format!("backends.a.backend_timeout = 0.2\n{SPARE}");
    let (proxy, [a, b, _]) = Fleet::proxy(Setup::new(), &config).await;
    b.model(|_| Step::text("Spare."));
    for extra in [json!({"stream": true}), json!({"stream": true, "tools": []})] {
        let _silent = a.tap();
        assert_eq!(proxy.chat(&request(extra)).await.text, "Spare.");
    }
}

#[tokio::test]
async fn a_stream_that_breaks_moves_only_while_the_client_has_no_prose() {
    let (proxy, [a, b, _]) = Fleet::proxy(Setup::new(), SPARE).await;
    let streamed = request(json!({"stream": true}));
    b.script([Step::weather("Paris")]);
    let tap = a.tap();
    tap.think("Hm.");
    tap.say(&OSLO[..40]);
    drop(tap);
    let answer = proxy.chat(&streamed).await;
    assert_eq!((&*answer.text, answer.calls), ("", vec![weather("Paris")]));

    b.script([Step::text("Again.")]);
    let tap = a.tap();
    tap.say("Once upon a time");
    let mut events = Events::new(proxy.post(&streamed).send().await.unwrap());
    events.until("Once upon").await;
    drop(tap);
    assert_has(events.finish().await.error_message(), "the stream ended");
    assert!(b.seen().is_empty());
}

#[tokio::test]
async fn the_requests_own_fault_goes_nowhere_else_and_a_route_that_is_down_gives_one_error() {
    let (proxy, [a, b, _]) = Fleet::proxy(Setup::new(), SPARE).await;
    for (refusal, status) in
        [(Step::refusal(400, "no"), 400), (Step::refusal(500, "the context size is exceeded"), 500)]
    {
        a.script([refusal]);
        assert_eq!(proxy.chat(&request(json!({}))).await.status, status);
    }
    assert!(b.seen().is_empty());

    a.script([Step::refusal(503, "first")]);
    b.script([Step::refusal(503, "last")]);
    let answer = proxy.chat(&request(json!({"stream": true}))).await;
    assert_eq!((answer.status, answer.error_message()), (503, "last"));

    a.script([Step::refusal(503, "first")]);
    b.script([Step::refusal(401, "no key")]);
    let answer = proxy.chat(&request(json!({}))).await;
    assert_eq!(answer.status, 502);
    assert_has(answer.error_message(), "`b` could not stand in");
}

#[tokio::test]
async fn the_spare_gets_the_request_in_its_own_form() {
    let config = format!(
        "backends.a.backend = 'anthropic'\nbackends.b.backend_capability = 'prompt'\n{SPARE}"
    );
    let (proxy, [a, b, _]) = Fleet::proxy(Setup::new(), &config).await;
    b.script([Step::text(OSLO), Step::text("Hello.")]);
    let (_, answer) =
        proxy.ask_at(MESSAGES, &request_for(MESSAGES, json!({"stream": true})), &[]).await;
    assert_eq!(
        (&answer["model"], &answer["content"][0]["name"]),
        (&json!("model-b"), &json!("get_weather"))
    );
    assert!(a.seen()[0].json["tools"].is_array() && b.seen()[0].json["tools"].is_null());

    let (_, answer) =
        proxy.ask_at(MESSAGES, &request_for(MESSAGES, json!({"tools": []})), &[]).await;
    assert_eq!(answer["content"][0]["text"], "Hello.");
}

#[tokio::test]
async fn a_backend_that_keeps_failing_is_left_alone_unless_no_other_answers() {
    let config = format!("circuit_breaker.failures = 1\n{SPARE}");
    let (proxy, [a, b, _]) = Fleet::proxy(Setup::new(), &config).await;
    let backend = async || {
        proxy.chat(&request(json!({"stream": true}))).await.header("x-forge-backend").to_owned()
    };
    b.model(|_| Step::weather("Oslo"));
    a.script([Step::raw(503, "")]);
    assert_eq!(backend().await, "b");

    // Once its pause is over it gets one request, and no more until that has ended.
    let tap = a.tap();
    let probe = async { while backend().await != "a" {} };
    tokio::join!(probe, async {
        until(|| a.seen().len() == 2).await;
        assert_eq!((&*backend().await, a.seen().len()), ("b", 2));
        tap.say(OSLO);
        tap.finish();
    });
    a.script([Step::weather("Oslo"), Step::raw(503, ""), Step::weather("Oslo")]);
    assert_eq!([backend().await, backend().await], ["a", "b"]);
    b.script([]);
    assert_eq!(backend().await, "a");
}

#[tokio::test]
async fn a_backend_that_starts_late_is_used() {
    let (port, spare) = (free_port(), Backend::start().await);
    let config = format!(
        "backends.a.backend_url = 'http://127.0.0.1:{port}'\nbackends.b.backend_url = '{}'\n{SPARE}",
        spare.url()
    );
    let proxy = Setup::new().config(&config).start_as("proxy --port 0").await;
    spare.script([Step::text("Spare.")]);
    assert_eq!(proxy.chat(&request(json!({}))).await.text, "Spare.");
    spare.script([Step::raw(200, "{}")]);
    assert_eq!(proxy.get("/health").await.status(), 200);
    Backend::start_on(port).await.script([Step::text("Own.")]);
    assert_eq!(proxy.chat(&request(json!({}))).await.text, "Own.");
}

#[tokio::test]
async fn replicas_share_conversations_and_each_stays_with_one_until_that_is_busy() {
    let (proxy, [a, b, _]) =
        Fleet::proxy(Setup::new(), "routes = [{ models = ['*'], to = [['a', 'b']] }]").await;
    [&a, &b].iter().for_each(|replica| replica.model(|_| Step::text("Yes.")));
    let mut used = BTreeSet::new();
    for number in 0..12 {
        let (mut messages, mut own) = (Vec::new(), BTreeSet::new());
        for turn in 0..3 {
            messages
                .push(json!({"role": "user", "content": format!("Task {number}, turn {turn}.")}));
            let answer = proxy.chat(&request(json!({"messages": messages}))).await;
            own.insert(answer.header("x-forge-backend").to_owned());
            messages.push(json!({"role": "assistant", "content": answer.text}));
        }
        assert_eq!(own.len(), 1);
        used.append(&mut own);
    }
    assert_eq!(used.len(), 2);

    [&a, &b].iter().for_each(|replica| replica.script([]));
    let taps: Vec<_> =
        [&a, &b].into_iter().flat_map(|replica| [(); 4].map(|()| replica.tap())).collect();
    taps.iter().for_each(|tap| tap.say("Working on it"));
    let mut open = Vec::new();
    for _ in 0..4 {
        open.push(proxy.post(request(json!({"stream": true}))).send().await.unwrap());
    }
    assert_eq!(BTreeSet::from([a.seen().len(), b.seen().len()]), BTreeSet::from([1, 3]));
}

#[tokio::test]
async fn one_clients_failures_send_no_other_to_the_spare() {
    let config = format!("circuit_breaker.failures = 1\n{SPARE}");
    let (proxy, [a, b, _]) = Fleet::proxy(Setup::new(), &config).await;
    b.model(|_| Step::text("Spare."));
    a.script([Step::raw(429, ""), Step::raw(500, ""), Step::text("Own.")]);
    for expected in ["b", "b", "a"] {
        let response = proxy.post(request(json!({}))).bearer_auth("own").send().await.unwrap();
        assert_eq!(response.headers()["x-forge-backend"], expected);
    }
}

#[tokio::test]
async fn a_queue_leaves_a_backend_that_goes_down_and_counting_waits_in_none() {
    let config = format!(
        "circuit_breaker.failures = 1\nbackends.a.serialize = true\nbackends.a.max_queue = 3\n{SPARE}"
    );
    let (proxy, [a, b, _]) = Fleet::proxy(Setup::new().flags("--keep-alive 0.01"), &config).await;
    b.model(|_| Step::text("Spare."));
    let (tap, mut waiting) = (a.tap(), Vec::new());
    for _ in 0..4 {
        waiting
            .push(Events::new(proxy.post(request(json!({"stream": true}))).send().await.unwrap()));
    }
    let count = request_for(MESSAGES, json!({}));
    assert_eq!(proxy.ask_at("/v1/messages/count_tokens", &count, &[]).await.0, 200);
    assert!(b.asked().is_empty());
    drop(tap);
    for events in waiting {
        assert_eq!(events.finish().await.text, "Spare.");
    }
    assert_eq!(a.seen().len(), 1);
}
