//! What the proxy takes from a client and a backend, and what it keeps of them.

use serde_json::{Value, json};

use super::{PATIENT, grow, nested};
use crate::proxy::dashboard::{captured, data};
use crate::support::{
    Answer, MESSAGES, OSLO, Proxy, Setup, Step, assert_has, request, request_for, until,
};

fn named(name: &str) -> Value {
    json!({"type": "function", "function": {"name": name}})
}

fn typed(kind: &str, body: String) -> Step {
    Step::Raw(http::Response::builder().header("content-type", kind).body(body).unwrap())
}

#[tokio::test]
async fn a_request_at_a_limit_is_served_and_one_past_it_is_refused() {
    let proxy = Setup::new().flags("--max-body-mib 1 --max-retries 99").start().await;
    proxy.backend.model(|_| Step::text("Hello."));
    let padded = |bytes: usize| {
        let bare = request(json!({"x": ""})).to_string().len();
        json!({"x": "x".repeat(bytes - bare)})
    };
    let deep = |levels: usize| json!({"x": nested(levels - 1, json!(1))});
    let tools =
        |count| json!({"tools": (0..count).map(|n| named(&format!("t{n}"))).collect::<Value>()});
    let cut = json!({"message": {"content": OSLO}, "finish_reason": "length"});
    let replies = |count| json!({"replies": vec![&cut; count]});
    let chat = "/v1/chat/completions";
    for (route, [at, past], status, cause) in [
        (chat, [1 << 20, (1 << 20) + 1].map(padded), 413, "--max-body-mib"),
        (chat, [120, 121].map(deep), 400, "more than 120 levels deep"),
        (chat, [1024, 1025].map(tools), 400, "more than 1024 tools"),
        ("/forge/check", [64, 65].map(replies), 400, "1 to 64 attempts"),
    ] {
        let post = |extra| {
            proxy.client.post(format!("{}{route}", proxy.url)).body(request(extra).to_string())
        };
        assert_eq!(post(at).send().await.unwrap().status(), 200, "{cause}");
        let refusal = post(past).send().await.unwrap();
        // Only then is the body left unread, so that the connection cannot be used again.
        assert_eq!(refusal.headers().contains_key("connection"), status == 413, "{cause}");
        let refusal = Answer::read(refusal).await;
        assert_eq!(refusal.status, status, "{cause}");
        assert_has(refusal.error_message(), cause);
    }
}

#[tokio::test]
async fn a_body_may_have_a_million_marks() {
    let proxy = Proxy::start().await;
    proxy.backend.model(|_| Step::text("Hello."));
    for route in ["/v1/chat/completions", MESSAGES] {
        for (items, status) in [(999_000, 200), (1_000_000, 400)] {
            let body = format!(r#"{{"messages": [], "x": [{}0]}}"#, "0,".repeat(items));
            let response = proxy.post_to(route, body).send().await.unwrap();
            assert_eq!(response.status(), status);
            assert_eq!(response.text().await.unwrap().contains("more than 1000000"), status == 400);
        }
    }
}

#[tokio::test]
async fn a_reply_may_have_8_mib_however_it_comes() {
    let proxy =
        Setup::new().config(&format!("plugins.loops.enabled = false\n{PATIENT}")).start().await;
    let delta = |text: &str| {
        format!("data: {}\n\n", json!({"choices": [{"delta": {"reasoning_content": text}}]}))
    };
    let reply = |last: &str| {
        let end = json!({"choices": [{"delta": {"content": last}, "finish_reason": "stop"}]});
        let events = delta(&"x".repeat(4 << 20)) + &delta(&"x".repeat((4 << 20) - 2));
        [typed("text/event-stream", format!("{events}data: {end}\n\ndata: [DONE]\n\n"))]
    };
    let answer = proxy.play(json!({}), &reply("Hi")).await;
    assert_eq!((&*answer.text, answer.reasoning.len()), ("Hi", (8 << 20) - 2));
    let answer = proxy.play(json!({}), &reply("Hi.")).await;
    assert_eq!(answer.status, 502);
    assert_has(answer.error_message(), "larger than 8 MiB");
}

#[tokio::test]
async fn a_backend_that_never_comes_to_an_end_is_cut_off() {
    let blanks = |mib: usize| " ".repeat((mib << 20) + 1);
    let ping = format!("data: {{\"type\": \"ping\", \"x\": \"{}\"}}\n\n", blanks(4));
    for (backend, kind, body, cause) in [
        ("openai", "application/json", blanks(64), "larger than 64 MiB"),
        ("openai", "text/event-stream", format!("data: {}", blanks(9)), "larger than 8 MiB"),
        ("ollama", "application/x-ndjson", blanks(8), "larger than 8 MiB"),
        ("anthropic", "text/event-stream", ping.repeat(16), "larger than 64 MiB"),
    ] {
        let proxy = Setup::new().flags(&format!("--backend {backend}")).start().await;
        let answer = proxy.play(json!({}), &[typed(kind, body)]).await;
        assert_eq!(answer.status, 502, "{backend} {kind}");
        assert_has(answer.error_message(), cause);
    }
}

#[tokio::test]
async fn the_habits_of_at_most_256_models_are_remembered() {
    let proxy = Setup::new().flags("--backend ollama").start().await;
    proxy.backend.model(|seen| match seen.json["think"] == true {
        true => Step::raw(400, r#"{"error": "it does not support thinking"}"#),
        false => Step::raw(200, r#"{"message": {"content": "Hi."}, "done": true}"#),
    });
    let ask = async |model: usize| {
        let extra =
            json!({"model": model.to_string(), "thinking": {"type": "adaptive"}, "tools": []});
        let post = proxy.client.post(format!("{}{MESSAGES}", proxy.url));
        let response = post.body(request_for(MESSAGES, extra).to_string()).send().await.unwrap();
        assert_eq!(response.status(), 200);
    };
    let refusals = || proxy.backend.seen().iter().filter(|seen| seen.json["think"] == true).count();
    for model in (0..8).chain(0..8) {
        ask(model).await;
    }
    assert_eq!(refusals(), 8);
    for model in (0..260).chain(0..260) {
        ask(model).await;
    }
    assert!(refusals() >= 264, "{}", refusals());
}

#[tokio::test]
async fn a_long_id_is_not_logged_and_a_long_name_is_no_label() {
    let proxy = Setup::new().flags("--audit-log audit").start().await;
    for (id_bytes, name_bytes, is_kept) in [(128, 64, true), (129, 65, false)] {
        let (id, name) = ("i".repeat(id_bytes), "n".repeat(name_bytes));
        proxy.backend.script([Step::calls(&[(&name, "[1, 2]")]), Step::text("No.")]);
        let post = proxy.post(request(json!({"tools": [named(&name)]})));
        post.header("x-request-id", &id).header("x-session-id", &id).send().await.unwrap();

        let line: Value =
            serde_json::from_str(proxy.setup.read("audit").lines().last().unwrap()).unwrap();
        assert_eq!([line["request"] == id, line["session"] == id], [is_kept; 2]);
        let metrics = proxy.client.get(format!("{}/metrics", proxy.url)).send().await.unwrap();
        let label = if is_kept { &name } else { "other" };
        assert_has(&metrics.text().await.unwrap(), &format!("nudge_total{{tool=\"{label}\"}} 1\n"));
    }
}

async fn capturing() -> Proxy {
    Setup::new().config(PATIENT).flags("--capture caught").start().await
}

#[tokio::test]
async fn the_dashboard_keeps_only_a_part_of_a_large_request() {
    let proxy = capturing().await;
    let steps = [Step::text(&format!("{}\n{}", "é".repeat(8001), OSLO.repeat(65)))];
    assert_eq!(proxy.play(json!({}), &steps).await.calls.len(), 65);
    let detail = data(&proxy, "/requests/1", "/bodies").await;
    let count = |key: &str| detail[key].as_array().unwrap().len();
    assert_eq!((count("tools"), count("steps")), (8, 64));
    let raw = detail["bodies"]["replies"][0]["text"].as_str().unwrap();
    let (head, rest) = raw.split_once(" [… ").unwrap();
    assert!(head == "é".repeat(4000) && rest.ends_with(OSLO));
    assert_eq!(rest.split_once(" …] ").unwrap().1.len(), 4000);
    assert_eq!(detail["bodies"]["delivered"]["calls"][32], "[… 33 more calls]");
}

/// Has one reply refused, which makes one case.
async fn refuse(proxy: &Proxy) {
    let steps = [Step::call("nothing", json!({})), Step::weather("Oslo")];
    assert_eq!(proxy.play(json!({}), &steps).await.calls.len(), 1);
}

#[tokio::test]
async fn a_capture_counts_no_rejection_twice() {
    let proxy = capturing().await;
    refuse(&proxy).await;
    captured(&proxy, 1).await;
    let metrics = proxy.client.get(format!("{}/metrics", proxy.url)).send().await.unwrap();
    assert_has(&metrics.text().await.unwrap(), "rejections_total{plugin=\"call-check\"} 1\n");
}

#[tokio::test]
async fn a_days_capture_stops_at_64_mib() {
    let proxy = capturing().await;
    refuse(&proxy).await;
    let file = captured(&proxy, 1).await;
    let size = || file.metadata().unwrap().len() as usize;
    // Room for one more such case, and not for two.
    let start = (64 << 20) - size() * 3 / 2;
    grow(&proxy.setup, &file, start);
    refuse(&proxy).await;
    refuse(&proxy).await;
    until(|| proxy.log().contains("a day's file may have 64 MiB")).await;
    assert!((start + 1..=64 << 20).contains(&size()));
}

#[tokio::test]
async fn a_capture_that_falls_behind_holds_up_no_request() {
    let proxy = capturing().await;
    refuse(&proxy).await;
    // Opening a pipe that nobody reads never ends.
    let file = captured(&proxy, 1).await;
    std::fs::remove_file(&file).unwrap();
    assert!(std::process::Command::new("mkfifo").arg(&file).status().unwrap().success());
    refuse(&proxy).await;
    data(&proxy, "/requests/2", "/bodies").await;
    for _ in 0..64 {
        refuse(&proxy).await;
    }
    assert!(!proxy.log().contains("not captured"));
    refuse(&proxy).await;
    until(|| proxy.log().contains("not captured, since 64 are waiting")).await;
}

#[tokio::test]
async fn a_head_may_have_100_headers_and_64_kib() {
    let proxy = Proxy::start().await;
    // The client adds `host` and `accept`.
    for (headers, bytes, status) in
        [(98, 1, 200), (99, 1, 431), (1, 63 << 10, 200), (1, 64 << 10, 431), (1, 420 << 10, 431)]
    {
        let get = proxy.client.get(format!("{}/forge/health", proxy.url));
        let get = (0..headers).fold(get, |get, n| get.header(format!("x-{n}"), "x".repeat(bytes)));
        // The refusal may overtake the rest of the head, and reset the connection.
        assert_eq!(get.send().await.map_or(431, |answer| answer.status().as_u16()), status);
    }
}
