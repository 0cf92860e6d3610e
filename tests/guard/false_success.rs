//! The proxy never passes off a failure, or a part of a reply, as a success.

use serde_json::{Value, json};

use crate::support::{OSLO, Proxy, Setup, Step, assert_has, history, weather};

const NOTICE: &str = "No tool call was made in this turn.";

fn beside_paris(text: &str) -> Step {
    let call = json!({"id": "1", "function": {"name": "get_weather", "arguments": r#"{"city": "Paris"}"#}});
    Step::Reply {
        message: json!({"content": text, "tool_calls": [call]}),
        finish_reason: "tool_calls".into(),
    }
}

#[tokio::test]
async fn with_the_retries_spent_the_models_words_come_once_and_whole_and_then_a_notice() {
    let proxy = Proxy::start().await;
    let claim = Step::text(r#"Done, and all is well! <tool_call>{"name": "launch"}</tool_call>"#);
    for stream in [false, true] {
        let answer = proxy.play(json!({"stream": stream}), &vec![claim.clone(); 4]).await;
        let (words, notice) = answer.text.split_once("\n\n[forgeguard: ").unwrap();
        assert_eq!(words.trim_end(), "Done, and all is well!");
        assert_has(notice, NOTICE);
    }
}

#[tokio::test]
async fn a_reply_that_the_backend_gave_up_on_is_an_error() {
    let proxy = Proxy::start().await;
    for reason in ["abort", "error", "Cancelled"] {
        for message in [json!({"content": "It is"}), json!({"content": OSLO})] {
            let step = Step::Reply { message, finish_reason: reason.into() };
            for stream in [false, true] {
                let answer =
                    proxy.play(json!({"stream": stream}), std::slice::from_ref(&step)).await;
                assert_has(answer.error_message(), "broke off its reply");
                assert!(answer.calls.is_empty());
            }
        }
    }
}

#[tokio::test]
async fn a_call_in_the_text_beside_a_native_one_is_delivered_unless_it_is_its_echo() {
    let proxy = Proxy::start().await;
    let both = proxy.play_both(json!({}), &[beside_paris(OSLO)]).await;
    assert_eq!(both.calls, [weather("Paris"), weather("Oslo")]);
    let echo = proxy.play_both(json!({}), &[beside_paris(&OSLO.replace("Oslo", "Paris"))]).await;
    assert_eq!(echo.calls, [weather("Paris")]);

    let padded = beside_paris(&OSLO.replace("Oslo", "Paris "));
    assert_eq!(proxy.play_both(json!({}), &[padded]).await.calls, [weather("Paris")]);

    for unclear in [
        r#"<tool_call>{"name": "read_file", "arguments": {"path": "#,
        &OSLO.replace("city", "location"),
        &OSLO.replace(r#""Oslo""#, r#""Paris", "days": 2"#),
    ] {
        let answer = proxy.play_both(json!({}), &vec![beside_paris(unclear); 4]).await;
        assert_eq!((answer.calls, proxy.backend.seen().len()), (vec![weather("Paris")], 2));
    }
}

#[tokio::test]
async fn markup_at_the_end_of_a_value_is_queried_and_never_cut_off() {
    let proxy = Proxy::start().await;
    let (certain, doubtful) = ("Oslo</parameter>\n</function>", "Oslo<|im_end|>");
    for leak in [certain, doubtful] {
        let answer =
            proxy.play_both(json!({}), &[Step::weather(leak), Step::weather("Oslo")]).await;
        assert_eq!(answer.calls, [weather("Oslo")]);
    }
    let insisting =
        async |extra: Value, city| proxy.play(extra, &vec![Step::weather(city); 4]).await;
    assert_has(&insisting(json!({}), certain).await.text, NOTICE);
    assert_eq!(insisting(json!({}), doubtful).await.calls, [weather(doubtful)]);
    let read = json!({"messages": history(&[("read_file", "{}", certain)])});
    assert_eq!(insisting(read, certain).await.calls, [weather(certain)]);
}

#[tokio::test]
async fn a_reply_that_a_parser_failed_on_is_neither_an_answer_nor_passed() {
    let proxy = Setup::new().guest("unruly").start().await;
    let unread = proxy.play(json!({}), &vec![Step::text("@parser trap"); 4]).await;
    assert_eq!(unread.header("x-forge-outcome"), "exhausted");
    assert_has(&unread.text, NOTICE);

    let beside = proxy.play(json!({}), &[beside_paris("@parser trap")]).await;
    assert_eq!(beside.header("x-forge-outcome"), "unchecked");
}

#[tokio::test]
async fn a_path_with_valid_and_invalid_escapes_is_not_guessed_at() {
    let proxy = Proxy::start().await;
    let read = |path: &str| Step::calls(&[("read_file", &format!(r#"{{"path": "{path}"}}"#))]);
    let steps = [read(r"C:\new\data\temp"), read(r"C:\\new\\data\\temp")];
    let answer = proxy.play_both(json!({}), &steps).await;
    assert_eq!(answer.calls[0]["arguments"]["path"], r"C:\new\data\temp");
}

#[tokio::test]
async fn among_several_models_of_vllm_the_request_must_choose() {
    let proxy = Setup::new().flags("--backend vllm").start().await;
    proxy.backend.tells("/v1/models", 200, r#"{"data": [{"id": "base"}, {"id": "tuned"}]}"#);
    let unnamed = proxy.play(json!({}), &[]).await;
    assert_eq!(unnamed.status, 400);
    assert_has(unnamed.error_message(), "base, tuned");

    proxy.play(json!({"model": "tuned"}), &[Step::weather("Oslo")]).await;
    assert_eq!(proxy.backend.seen()[0].json["model"], "tuned");
}
