//! A model that repeats its calls, its words or its thoughts.

use serde_json::{Value, json};

use crate::support::{Events, Proxy, Setup, Step, assert_has, history, request, weather};

const THOUGHT: &str = "Wait, perhaps I should look at the question again. ";

#[tokio::test]
async fn many_identical_calls_in_one_reply_are_queried() {
    let (proxy, call) = (Proxy::start().await, ("get_weather", r#"{"city": "Oslo"}"#));
    let answer =
        proxy.play_both(json!({}), &[Step::calls(&[call; 40]), Step::calls(&[call])]).await;
    assert_eq!(answer.calls, [weather("Oslo")]);
    assert_eq!(proxy.play_both(json!({}), &[Step::calls(&[call; 2])]).await.calls.len(), 2);
}

#[tokio::test]
async fn a_round_of_steps_that_brings_nothing_new_is_queried() {
    let proxy = Proxy::start().await;
    let test = |result| ("run_command", r#"{"command": "make test"}"#, result);
    let (read, status) =
        (("read_file", r#"{"path": "a.rs"}"#, "fn a() {}"), ("git_status", "{}", "clean"));
    let edit = |arguments| ("edit_file", arguments, "ok");
    for (steps, inferences) in [
        (
            vec![
                test("Chunk ID: 8f21ab\nWall time: 0.31 seconds\nred"),
                test("Chunk ID: 03c9d7\nWall time: 0.28 seconds\nred"),
            ],
            2,
        ),
        (vec![test("red"), read, test("red"), read], 2),
        (vec![test("red"), read, status, test("red"), read, status], 2),
        (vec![test("red"), read], 1),
        (vec![test("2 red"), read, test("1 red"), read], 1),
        (
            vec![
                test("red"),
                edit(r#"{"new_string": "a"}"#),
                test("red"),
                edit(r#"{"new_string": "b"}"#),
            ],
            1,
        ),
    ] {
        let again = Step::calls(&[("run_command", test("").1)]);
        proxy.play(json!({"messages": history(&steps)}), &[again.clone(), again]).await;
        assert_eq!(proxy.backend.seen().len(), inferences, "{steps:?}");
    }
}

/// Has the model write `first` without end, and then answer. Returns the request of the retry.
async fn retry_after(proxy: &Proxy, first: &str) -> Value {
    proxy.backend.script([]);
    let (endless, second) = (proxy.backend.tap(), proxy.backend.tap());
    endless.say(first);
    second.say("It rains.");
    second.finish();
    let response = proxy.post(request(json!({"stream": true}))).send().await.unwrap();
    assert_has(&Events::new(response).finish().await.text, "It rains.");
    endless.closed().await;
    proxy.backend.seen()[1].json.clone()
}

#[tokio::test]
async fn a_generation_that_loops_is_stopped_and_the_retry_shows_one_round_of_it() {
    let proxy = Proxy::start().await;
    for start in ["<think>", "Well. "] {
        let retry =
            retry_after(&proxy, &format!("{start}{}", THOUGHT.repeat(100))).await.to_string();
        assert_eq!(retry.matches("Wait, perhaps").count(), 1);
        assert_has(&retry, "You began to repeat yourself");
    }
}

#[tokio::test]
async fn thinking_past_its_budget_is_stopped_and_turned_off() {
    let setup = Setup::new()
        .flags("--backend llamaserver")
        .config("[plugins.loops.settings]\nthinking_budget = 300");
    let thoughts: String = (0..200).map(|number| format!("Is it {number}? ")).collect();
    let retry = retry_after(&setup.start().await, &format!("<think>{thoughts}")).await;
    assert_eq!(retry["chat_template_kwargs"], json!({"enable_thinking": false}));
    assert_has(&retry.to_string(), "thought for long enough");
}

#[tokio::test]
async fn a_whole_reply_that_looped_up_to_the_limit_is_retried_once() {
    let proxy = Proxy::start().await;
    let message = json!({"content": "", "reasoning_content": THOUGHT.repeat(100)});
    let looped = Step::Reply { message, finish_reason: "length".into() };
    let answer = proxy.play_both(json!({}), &[looped.clone(), Step::weather("Oslo")]).await;
    assert_eq!(answer.calls, [weather("Oslo")]);
    proxy.play_both(json!({}), &vec![looped; 4]).await;
    assert_eq!(proxy.backend.seen().len(), 2);
}

#[tokio::test]
async fn repetition_that_the_user_asks_for_is_left_alone() {
    let request = json!({"messages": [{"role": "user", "content": "Write it 100 times."}]});
    let text = THOUGHT.repeat(100);
    assert_eq!(Proxy::start().await.play_both(request, &[Step::text(&text)]).await.text, text);
}

#[tokio::test]
async fn a_matrix_of_zeros_is_no_loop() {
    let text = format!("[{}0]\n", "0, ".repeat(63)).repeat(64);
    assert_eq!(Proxy::start().await.play_both(json!({}), &[Step::text(&text)]).await.text, text);
}
