//! Prose, escalating nudges, constrained decoding, and the end of the retries.

use serde_json::{Value, json};

use crate::support::{Proxy, Setup, Step, assert_has, history, weather};

const CONSTRAINED: &str =
    r#"{"tool_calls": [{"name": "get_weather", "arguments": {"city": "Oslo"}}]}"#;

fn too_many_days() -> Step {
    Step::calls(&[("get_weather", r#"{"city": "Oslo", "days": 99}"#)])
}

/// For each request that the backend got, whether it was constrained.
fn constrained(proxy: &Proxy) -> Vec<bool> {
    let is_ours = |format: &Value| format["json_schema"]["name"] == "tool_calls";
    proxy.backend.seen().iter().map(|seen| is_ours(&seen.json["response_format"])).collect()
}

#[tokio::test]
async fn text_replies_decides_which_prose_is_retried() {
    let replies = ["It is cold.", "Let me check the weather.", ""];
    for (rule, retried) in
        [("auto", [false, true, true]), ("retry", [true; 3]), ("accept", [false; 3])]
    {
        let proxy = Setup::new().flags(&format!("--text-replies {rule}")).start().await;
        for (reply, is_retried) in replies.into_iter().zip(retried) {
            let answer =
                proxy.play_both(json!({}), &[Step::text(reply), Step::weather("Oslo")]).await;
            assert_eq!(!answer.calls.is_empty(), is_retried, "{rule}: {reply}");
        }
        assert_eq!(
            proxy.play(json!({"tool_choice": "none"}), &[Step::text("Cold.")]).await.text,
            "Cold."
        );
    }
}

#[tokio::test]
async fn a_nudge_never_makes_the_model_repeat_what_has_succeeded() {
    let proxy = Setup::new().flags("--text-replies retry").start().await;
    let done = ("run_command", r#"{"command": "refund 7", "cwd": null}"#, "refunded");
    let again = ("RunCommand", r#"{"cwd":null,"command":"refund 7"}"#);
    let (prose, mut extra) = (Step::text("Refunded."), json!({"messages": history(&[done])}));
    for stream in [false, true] {
        extra["stream"] = stream.into();
        let answer = proxy
            .play(extra.clone(), &[prose.clone(), Step::text("As I said."), Step::calls(&[again])])
            .await;
        assert_eq!(
            (&*answer.text, answer.calls.len(), &*answer.finish_reason),
            ("Refunded.", 0, "stop")
        );
    }

    let mixed = Step::calls(&[again, ("get_weather", r#"{"city": "Oslo"}"#)]);
    for (last, delivered) in [(Step::weather("Oslo"), 1), (mixed.clone(), 2)] {
        let answer = proxy.play_both(extra.clone(), &[prose.clone(), mixed.clone(), last]).await;
        assert_eq!((answer.calls.len(), answer.calls.last()), (delivered, Some(&weather("Oslo"))));
        assert_has(&proxy.backend.seen()[2].text, "has just succeeded");
    }
    let withdrawn = [prose.clone(), mixed, too_many_days(), too_many_days()];
    assert_eq!(proxy.play_both(extra.clone(), &withdrawn).await.calls.len(), 0);
    let mut required = extra.clone();
    required["tool_choice"] = "required".into();
    let demanded = proxy.play_both(required, &[prose.clone(), Step::calls(&[again])]).await;
    assert_eq!(demanded.calls.len(), 1);
    let unprompted = proxy.play_both(extra.clone(), &[Step::calls(&[again])]).await;
    assert_eq!(unprompted.calls.len(), 1);
    extra["messages"][2]["is_error"] = true.into();
    assert_eq!(proxy.play_both(extra, &[prose, Step::calls(&[again])]).await.calls.len(), 1);
}

#[tokio::test]
async fn nudges_escalate_and_quote_the_path_the_value_and_the_schema() {
    let proxy = Setup::new().flags("--max-tool-errors 3").start().await;
    proxy.play(json!({}), &vec![too_many_days(); 4]).await;
    let last = proxy.backend.seen().pop().unwrap().json;
    let nudges =
        last["messages"].as_array().unwrap().iter().filter(|message| message["role"] == "tool");
    let nudges: Vec<_> = nudges.map(|message| message["content"].as_str().unwrap()).collect();

    assert_eq!(nudges.len(), 3);
    for (nudge, tone) in nudges.iter().zip(["not accepted.", "not accepted either", "STOP"]) {
        for part in [tone, "got 99 for `days`", r#"{"type":"integer","minimum":1,"maximum":14}"#] {
            assert_has(nudge, part);
        }
    }
}

#[tokio::test]
async fn nudges_can_be_reworded_and_the_models_text_stays_text() {
    let config = r#"
        [nudges]
        first = "Fel i {tool}: {error}"
        [nudges.problems]
        invalid-arguments = "{path} = {value} passar inte {schema}"
    "#;
    let proxy = Setup::new().config(config).start().await;
    let first = Step::calls(&[("get_weather", r#"{"city": ["{tools}"]}"#)]);
    proxy.play(json!({}), &[first, Step::weather("Oslo")]).await;
    assert_eq!(
        proxy.backend.last_heard(),
        r#"Fel i get_weather: /city = ["{tools}"] passar inte {"type":"string"}"#
    );

    let (code, _, error) =
        Setup::new().config("\n[nudges]\nfirst = '{eror}'").run("plugin list").await;
    assert_eq!(code, 2);
    assert_has(
        &error,
        "config.toml:2: plugin `nudges` refuses to start: `first` has no placeholder {eror}",
    );
}

#[tokio::test]
async fn after_a_nudge_has_failed_decoding_is_constrained() {
    for flags in ["", "--no-rescue"] {
        let proxy = Setup::new().flags(flags).start().await;
        let named =
            json!({"tool_choice": {"type": "function", "function": {"name": "get_weather"}}});
        let answer = proxy
            .play_both(named, &[too_many_days(), too_many_days(), Step::text(CONSTRAINED)])
            .await;

        assert_eq!((answer.calls, &*answer.text), (vec![weather("Oslo")], ""));
        assert_eq!(constrained(&proxy), [false, false, true]);
        let last = &proxy.backend.seen()[2].json;
        let list = &last["response_format"]["json_schema"]["schema"]["properties"]["tool_calls"];
        assert_eq!(list["items"]["anyOf"].as_array().unwrap().len(), 1);
        assert_eq!(
            list["items"]["anyOf"][0]["properties"]["arguments"]["properties"]["days"]["maximum"],
            14
        );
        assert_eq!(last["tool_choice"], "none");
    }
}

#[tokio::test]
async fn a_plan_sent_all_at_once_is_constrained_to_the_part_that_may_run() {
    let proxy =
        Setup::new().config("policy.prerequisites.git_status = ['get_weather']").start().await;
    let plan = Step::calls(&[("get_weather", r#"{"city": "Oslo"}"#), ("git_status", "{}")]);
    let answer = proxy.play(json!({}), &[plan.clone(), plan, Step::text(CONSTRAINED)]).await;
    assert_eq!(answer.calls, [weather("Oslo")]);
    let format = proxy.backend.seen()[2].json["response_format"].to_string();
    assert!(format.contains("get_weather") && !format.contains("git_status"), "{format}");

    proxy.play(json!({}), &vec![Step::calls(&[("git_status", "{}")]); 4]).await;
    assert_eq!(constrained(&proxy), [false; 4]);
}

#[tokio::test]
async fn a_backend_that_refuses_or_ignores_the_constraint_is_asked_without() {
    let proxy = Proxy::start().await;
    let unknown = || Step::calls(&[("nothing", "{}")]);

    let refusal = Step::raw(400, "response_format is not supported");
    let answer = proxy
        .play_both(json!({}), &[unknown(), unknown(), refusal, unknown(), Step::weather("Oslo")])
        .await;
    assert_eq!(
        (answer.header("x-forge-attempts"), &answer.calls[..]),
        ("4", &[weather("Oslo")][..])
    );
    assert_eq!(constrained(&proxy), [false, false, true, false, false]);

    let answer = proxy
        .play_both(json!({}), &[unknown(), unknown(), Step::text("Hm."), Step::weather("Oslo")])
        .await;
    assert_eq!(answer.calls, [weather("Oslo")]);
    assert_eq!(constrained(&proxy), [false, false, true, false]);
}

#[tokio::test]
async fn a_clients_own_format_and_a_mere_announcement_are_never_constrained() {
    let proxy = Proxy::start().await;
    for (extra, step) in [
        (json!({"response_format": {"type": "json_object"}}), too_many_days()),
        (json!({"grammar": "root ::= [a-z]+"}), too_many_days()),
        (json!({}), Step::text("Let me check.")),
    ] {
        proxy.play(extra, &[too_many_days(), step, Step::weather("Oslo")]).await;
        assert_eq!(constrained(&proxy), [false; 3]);
    }
}

#[tokio::test]
async fn on_exhausted_error_is_a_422_that_names_the_fault() {
    let proxy = Setup::new().flags("--on-exhausted error --max-retries 0").start().await;
    let answer = proxy.play_both(json!({}), &[too_many_days()]).await;
    assert_eq!((answer.status, answer.header("x-forge-outcome")), (422, "exhausted"));
    assert_has(answer.error_message(), "got 99 for `days`");
}

#[tokio::test]
async fn on_exhausted_pass_delivers_a_call_only_if_its_schema_alone_failed() {
    let config = "on_exhausted = 'pass'\nmax_retries = 0\n[[policy.deny]]\nmatches = 'Mordor'";
    let proxy = Setup::new().config(config).start().await;
    assert_eq!(
        proxy.play_both(json!({}), &[too_many_days()]).await.calls[0]["arguments"]["days"],
        99
    );
    for call in [
        ("nothing", "{}"),
        ("get_weather", "{\"city\": \"Os"),
        ("get_weather", r#"{"city": ["Mordor"]}"#),
    ] {
        assert!(
            proxy.play_both(json!({}), &[Step::calls(&[call])]).await.calls.is_empty(),
            "{call:?}"
        );
    }
}

#[tokio::test]
async fn usage_counts_every_attempt_and_keeps_the_size_of_the_clients_context() {
    let proxy = Proxy::start().await;
    for stream in [false, true] {
        let extra = json!({"stream": stream, "stream_options": {"include_usage": true}});
        let answer =
            proxy.play(extra, &[too_many_days(), too_many_days(), Step::weather("Oslo")]).await;
        let retries = json!({"prompt_tokens": 500, "completion_tokens": 20});
        assert_eq!(
            answer.usage,
            json!({"prompt_tokens": 100, "completion_tokens": 30, "total_tokens": 130, "retries": retries})
        );
    }
}
