//! "Delivered" is what the client has really got.

use serde_json::{Value, json};

use super::data;
use crate::proxy::routes::Fleet;
use crate::support::{
    MESSAGES, OSLO, Proxy, RESPONSES, Setup, Step, assemble, calls_in, request, request_for,
};

const ROUTES: [&str; 4] = ["/v1/chat/completions", MESSAGES, RESPONSES, "/api/chat"];
const LAUNCH: &str = r#"<tool_call>{"name": "launch", "arguments": {}}</tool_call>"#;

fn asking(route: &str, stream: bool) -> Value {
    match route {
        MESSAGES | RESPONSES => request_for(route, json!({"stream": stream})),
        _ => request(json!({"stream": stream})),
    }
}

/// The prose and the calls in an answer of any protocol, whole, streamed or broken off.
fn received(route: &str, body: &str) -> Value {
    let lines = body.lines().map(|line| line.trim_start_matches("data: "));
    let records: Vec<Value> = lines.flat_map(serde_json::from_str).collect();
    let (mut text, mut calls) = (String::new(), Vec::new());
    let items = |list: &Value| list.as_array().cloned().unwrap_or_default();
    for record in &records {
        let choice = &record["choices"][0];
        for message in [&choice["delta"], &choice["message"], &record["message"]] {
            text.extend(message["content"].as_str());
            calls.extend(items(&message["tool_calls"]).iter().map(|call| call["function"].clone()));
        }
        let messages =
            items(&record["output"]).into_iter().filter(|item| item["type"] == "message");
        for block in messages.chain([record.clone()]).flat_map(|message| items(&message["content"]))
        {
            text.extend(block["text"].as_str());
        }
        text.extend(record["delta"]["text"].as_str());
        text.extend(
            record["delta"].as_str().filter(|_| record["type"] == "response.output_text.delta"),
        );
    }
    if [MESSAGES, RESPONSES].contains(&route) {
        let whole = serde_json::from_str(body).unwrap_or_else(|_| assemble(body));
        if whole["content"].is_array() || whole["output"].is_array() {
            calls = calls_in(&whole);
        }
    }
    let written = |call: &Value| {
        let arguments =
            call["arguments"].as_str().map_or(call["arguments"].to_string(), str::to_owned);
        format!("{}({arguments})", call["name"].as_str().unwrap())
    };
    json!({"reasoning": "", "text": text, "calls": calls.iter().map(written).collect::<Vec<_>>()})
}

/// Returns the prose, once the latest request is shown with this outcome and with what is in `body`.
async fn assert_shown(proxy: &Proxy, route: &str, body: &str, outcome: &str) -> String {
    let id = data(proxy, "/state", "/requests/0/total_us").await["requests"][0]["id"].take();
    let (detail, got) =
        (data(proxy, &format!("/requests/{id}"), "/bodies").await, received(route, body));
    assert_eq!(
        (&detail["outcome"], &detail["bodies"]["delivered"]),
        (&json!(outcome), &got),
        "{route}: {body}"
    );
    got["text"].as_str().unwrap().to_owned()
}

async fn ask(proxy: &Proxy, route: &str, stream: bool) -> String {
    proxy.post_to(route, asking(route, stream)).send().await.unwrap().text().await.unwrap()
}

#[tokio::test]
async fn for_each_outcome_protocol_and_way_of_passing_reasoning() {
    let said = |rest: &str| Step::text(&format!("<think>Hm.</think>One moment.\n{rest}"));
    let beside_call = |content: &str| {
        let call = json!({"id": "a", "function": {"name": "get_weather", "arguments": r#"{"city":"Oslo"}"#}});
        let message = json!({"reasoning_content": "Hm.", "content": content, "tool_calls": [call]});
        Step::Reply { message, finish_reason: "tool_calls".into() }
    };
    let cases = [
        ("passed", vec![Step::text("It rains.")]),
        ("passed", vec![beside_call("One moment.")]),
        ("repaired", vec![said(OSLO)]),
        ("retried", vec![said(LAUNCH), beside_call("Once more.")]),
        ("retried", vec![said(LAUNCH), Step::text("It rains.")]),
        ("unchecked", vec![beside_call("One moment. @parser overreach")]),
        ("exhausted", vec![said(LAUNCH); 4]),
        ("error", vec![said(LAUNCH), Step::refusal(429, "busy")]),
    ];
    for flags in ["", "--reasoning-replay full --on-exhausted error"] {
        let proxy =
            Setup::new().guest("unruly").flags("--capture caught").flags(flags).start().await;
        for (route, stream) in ROUTES.into_iter().flat_map(|route| [(route, false), (route, true)])
        {
            for (outcome, steps) in &cases {
                proxy.backend.script(steps.clone());
                let prose =
                    assert_shown(&proxy, route, &ask(&proxy, route, stream).await, outcome).await;
                assert!(!stream || !prose.is_empty(), "{route} {outcome}");
            }
        }
    }
}

#[tokio::test]
async fn when_a_stronger_model_answers() {
    let routes = "routes = [{ models = ['*'], to = ['a'], escalate_to = 'b' }]";
    let (proxy, [small, large, _]) =
        Fleet::proxy(Setup::new().flags("--capture caught"), routes).await;
    small.model(|_| Step::weather("<your city>"));
    large.model(|_| Step::text(&format!("One moment.\n{OSLO}")));
    for (route, stream) in ROUTES.into_iter().flat_map(|route| [(route, false), (route, true)]) {
        let body = ask(&proxy, route, stream).await;
        assert_eq!(assert_shown(&proxy, route, &body, "escalated").await, "One moment.");
    }
}

#[tokio::test]
async fn when_either_end_hangs_up_in_the_middle_of_a_stream() {
    let proxy = Setup::new().flags("--capture caught").start().await;
    for (route, outcome) in
        ROUTES.into_iter().flat_map(|route| [(route, "cancelled"), (route, "error")])
    {
        let tap = proxy.backend.tap();
        tap.say("Once,");
        let mut answer = proxy.post_to(route, asking(route, true)).send().await.unwrap();
        let mut body = String::new();
        while !(body.contains("Once,") && body.ends_with('\n')) {
            body += std::str::from_utf8(&answer.chunk().await.unwrap().unwrap()).unwrap();
        }
        if outcome == "error" {
            drop(tap);
            body += &answer.text().await.unwrap();
        } else {
            drop(answer);
            tap.closed().await;
        }
        assert_eq!(assert_shown(&proxy, route, &body, outcome).await, "Once,");
    }
}
