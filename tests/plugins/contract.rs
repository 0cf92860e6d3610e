//! The parser contract: drop-ins, quotes, reasoning and spans that two parsers claim.

use serde_json::{Value, json};

use crate::support::{OSLO, Proxy, Setup, Step, assert_has, weather};

const ARROWS: &str = "==> get_weather ~ city: Oslo <==";

#[tokio::test]
async fn a_dropped_in_parser_rescues_an_invented_dialect() {
    let reply = format!("One moment.\n{ARROWS}");
    assert_eq!(Proxy::start().await.hears(&reply).await.text, reply);

    let proxy = Setup::new().guest("arrows").start().await;
    let answer = proxy.hears(&reply).await;

    assert_eq!(answer.calls, [weather("Oslo")]);
    assert_eq!((&*answer.text, &*answer.finish_reason), ("One moment.", "tool_calls"));
    assert_has(&proxy.log(), "plugin `arrows` from plugins/arrows.wasm, sha256:");
}

#[tokio::test]
async fn with_the_bundled_parsers_disabled_nothing_is_rescued() {
    let (_, listing, _) = Setup::new().run("plugin list --json").await;
    let plugins: Vec<Value> = serde_json::from_str(&listing).unwrap();
    let parsers = plugins.iter().filter(|plugin| plugin["roles"] == json!(["parser"]));
    let config: String =
        parsers.map(|parser| format!("plugins.{}.enabled = false\n", parser["name"])).collect();
    let (with, without) = (Proxy::start().await, Setup::new().config(&config).start().await);

    for reply in [
        OSLO,
        r#"<tool_call>[{"name": "get_weather", "arguments": {"city": "Oslo"}}]</tool_call>"#,
        r#"{"name": "get_weather", "arguments": {"city": "Oslo"}}"#,
        "```json\n{\"name\": \"get_weather\", \"arguments\": {\"city\": \"Oslo\"}}\n```",
        "<function=get_weather><parameter=city>Oslo</parameter></function>",
        r#"[TOOL_CALLS][{"name": "get_weather", "arguments": {"city": "Oslo"}}]"#,
        r#"[TOOL_CALLS]get_weather[ARGS]{"city": "Oslo"}"#,
    ] {
        assert_eq!(with.hears(reply).await.calls, [weather("Oslo")], "{reply}");
        let answer = without.hears(reply).await;
        assert_eq!((&*answer.text, answer.calls.len()), (reply, 0));
    }
}

#[tokio::test]
async fn a_quoted_example_is_no_call_even_to_a_parser_that_knows_no_quotes() {
    let proxy = Setup::new().guest("arrows").start().await;
    for reply in [
        format!("Write `{ARROWS}` to call it."),
        format!("It reads:\n\n```\n{ARROWS}\n```\n\nThat is all."),
        format!("The log has:\n> {ARROWS}"),
    ] {
        let answer = proxy.hears(&reply).await;
        assert_eq!((answer.text, answer.calls.len()), (reply, 0));
    }
}

#[tokio::test]
async fn a_call_in_a_think_block_counts_only_when_nothing_else_is_said() {
    let proxy = Setup::new().guest("arrows").start().await;

    let answer = proxy.hears(&format!("<think>Maybe {ARROWS}</think>\nIt is cold there.")).await;
    assert_eq!((&*answer.text, answer.calls.len()), ("It is cold there.", 0));
    assert_eq!(answer.reasoning, format!("Maybe {ARROWS}"));

    let second_thought = format!("<think>{ARROWS} No.</think>==> get_weather ~ city: Bodø <==");
    assert_eq!(proxy.hears(&second_thought).await.calls, [weather("Bodø")]);
    assert_eq!(proxy.hears(&format!("<think>So: {ARROWS}</think>")).await.calls, [weather("Oslo")]);
}

#[tokio::test]
async fn markup_inside_a_call_is_data() {
    let proxy = Setup::new().guest("arrows").start().await;
    let city = format!("<think>` {ARROWS}");
    let reply = format!("<tool_call>{}</tool_call>\n{ARROWS}", weather(&city));
    assert_eq!(proxy.hears(&reply).await.calls, [weather(&city), weather("Oslo")]);
}

#[tokio::test]
async fn of_two_parsers_that_claim_one_span_the_earlier_wins() {
    let rival_first = Setup::new().guest("rival").start().await;
    assert_eq!(rival_first.hears(OSLO).await.calls, [weather("Rival")]);

    let rival_last = Setup::new().guest("rival").config("plugins.rival.order = 999").start().await;
    assert_eq!(rival_last.hears(OSLO).await.calls, [weather("Oslo")]);
    let longer_claim = rival_last.hears(&format!("{OSLO} and more")).await;
    assert_eq!(longer_claim.calls, [weather("Rival")]);
}

#[tokio::test]
async fn a_dropped_in_parsers_call_still_has_to_pass_the_validators() {
    let proxy = Setup::new().guest("arrows").start().await;
    let steps = [Step::text("==> get_weather ~ unit: kelvin <=="), Step::weather("Oslo")];
    assert_eq!(proxy.play_both(json!({}), &steps).await.calls, [weather("Oslo")]);
    assert_has(&proxy.backend.last_heard(), "kelvin");
}

#[tokio::test]
async fn a_plugin_gets_its_settings() {
    let config = "[plugins.rival.settings]\ncity = 'Tromsø'";
    let proxy = Setup::new().guest("rival").config(config).start().await;
    assert_eq!(proxy.hears(OSLO).await.calls, [weather("Tromsø")]);
}

#[tokio::test]
async fn a_validator_can_hold_and_refuse_prose_even_without_tools() {
    let proxy = Setup::new().guest("censor").flags("--max-retries 1").start().await;
    let leak = Step::text("It is swordfish.");
    for stream in [false, true] {
        let extra = json!({"tools": null, "stream": stream});
        let answer = proxy.play(extra.clone(), &[leak.clone(), Step::text("I cannot say.")]).await;
        assert_eq!(answer.text, "I cannot say.");
        let answer = proxy.play(extra, &[leak.clone(), leak.clone()]).await;
        assert!(!answer.text.contains("swordfish"));
    }
}
