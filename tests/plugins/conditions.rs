//! Validators that are called only for the replies that they might object to.

use serde_json::json;

use crate::support::{OSLO, Proxy, Setup, Step, history, weather};

async fn calls_to(proxy: &Proxy, plugin: &str) -> u64 {
    let metrics = proxy.client.get(format!("{}/metrics", proxy.url)).send().await.unwrap();
    let series = format!("forge_plugin_duration_seconds_count{{plugin=\"{plugin}\"}} ");
    let text = metrics.text().await.unwrap();
    text.lines().find_map(|line| line.strip_prefix(&series)).map_or(0, |n| n.parse().unwrap())
}

#[tokio::test]
async fn a_reply_that_meets_no_condition_starts_no_sandbox() {
    let proxy = Proxy::start().await;
    let (oslo, paris) = (r#"{"city": "Oslo"}"#, r#"{"city":"Paris"}"#);
    let after = |arguments| json!({"messages": history(&[("get_weather", arguments, &"Cold. ".repeat(999))])});
    let tag = |city: &str| Step::calls(&[("get_weather", &format!(r#"{{"city": "Oslo{city}"}}"#))]);
    for (extra, reply, expected) in [
        (json!({}), Step::weather("Oslo"), [0, 0]),
        (after(paris), Step::weather("Oslo"), [0, 0]),
        (after(oslo), Step::weather("Oslo"), [0, 1]),
        (json!({}), Step::text("Hello."), [1, 0]),
        (json!({}), Step::text(&"Hello. ".repeat(60)), [0, 0]),
        (json!({}), tag("<"), [1, 0]),
        (json!({}), tag("\\u003c"), [1, 0]),
        (json!({"tool_choice": "required"}), Step::weather("Oslo"), [1, 0]),
        (json!({}), Step::calls(&[("get_weather", oslo), ("get_weather", paris)]), [1, 1]),
    ] {
        let counts =
            async || [calls_to(&proxy, "call-check").await, calls_to(&proxy, "policy").await];
        let before = counts().await;
        assert_eq!(proxy.play(extra.clone(), &[reply]).await.status, 200);
        let now = counts().await;
        assert_eq!([now[0] - before[0], now[1] - before[1]], expected, "{extra:.300}");
    }
}

#[tokio::test]
async fn a_long_text_is_still_retried_if_it_is_blank_or_a_call_is_wanted() {
    for (flags, extra, text) in [
        ("", json!({}), " \n".repeat(400)),
        ("", json!({"tool_choice": "required"}), "Hello. ".repeat(100)),
        ("--text-replies retry", json!({}), "Hello. ".repeat(100)),
    ] {
        let proxy = Setup::new().flags(flags).start().await;
        let answer = proxy.play(extra, &[Step::text(&text), Step::weather("Oslo")]).await;
        assert_eq!(answer.calls, [weather("Oslo")], "{flags}");
    }
}

#[tokio::test]
async fn a_shield_reads_a_reply_unless_all_of_it_is_one_call() {
    let proxy = Proxy::start().await;
    let fenced = "```json\n{\"name\": \"get_weather\", \"arguments\": {\"city\": \"Oslo\"}}\n```\n";
    for (reply, calls, readings) in [
        (fenced.to_owned(), 1, 0),
        (format!("I will look.\n{fenced}"), 1, 1),
        (format!("`{OSLO}` is how a call looks."), 0, 1),
    ] {
        let before = calls_to(&proxy, "quotes").await;
        assert_eq!(proxy.play(json!({}), &[Step::text(&reply)]).await.calls.len(), calls);
        assert_eq!(calls_to(&proxy, "quotes").await - before, readings, "{reply}");
    }
}
