//! Doubts about what the conversation does not support.

use serde_json::{Value, json};

use crate::support::{Proxy, Step, assert_has, history};

/// Offers one tool, whose only argument is required.
fn asking(words: &str, key: &str, schema: &Value) -> Value {
    let parameters = json!({"properties": {key: schema}, "required": [key]});
    // So that the tool has to do with the request.

    let tool = json!({"name": "f", "description": words, "parameters": parameters});
    json!({
        "messages": [{"role": "user", "content": words}],
        "tools": [{"type": "function", "function": tool}],
    })
}

/// The cases in which the guard asks again.
async fn doubted(cases: &[(&str, &str, &str, Value)]) -> Vec<String> {
    let (proxy, mut doubted) = (Proxy::start().await, Vec::new());
    for (words, key, description, value) in cases {
        let call = Step::call("f", json!({*key: value}));
        let request = asking(words, key, &json!({"description": description}));
        let answer = proxy.play(request, &[call.clone(), call]).await;
        assert_eq!(answer.calls[0]["arguments"][key], *value, "a model that insists is heard");
        doubted.extend((proxy.backend.seen().len() == 2).then(|| format!("{key} = {value}")));
    }
    doubted
}

#[tokio::test]
async fn a_placeholder_or_a_value_from_nowhere_is_doubted() {
    let cases = [
        ("Track my order 4471.", "order", "", json!("<your order id>")),
        ("Log me in.", "api_key", "", json!("YOUR_API_KEY")),
        ("Open the report.", "path", "", json!("/path/to/report.pdf")),
        ("Mail Ann the notes.", "to", "", json!(["ann@example.com"])),
        ("Book the flight.", "passenger", "", json!("unknown")),
        ("Where is my order?", "order_id", "", json!("ORD-12345")),
        ("Close ticket 88, and the other one.", "ticket_id", "", json!(4312)),
        ("What is the weather like?", "city", "", json!("London")),
        (
            "Who has won in Qatar?",
            "city",
            "A city, e.g. San Francisco, CA.",
            json!("San Francisco, CA"),
        ),
        ("Book me a table.", "date", "", json!("2024-05-17")),
        ("What would the loan cost me?", "amount", "", json!(200000)),
        ("Send my boss the notes.", "recipient", "", json!("j.miller@acme.io")),
        ("Log me in.", "username", "", json!("my_username")),
        ("Ask the API at acme.io.", "url", "", json!("https://acme.io/v1?key=YOUR_KEY")),
        ("Book one table.", "date", "", json!("2024-05-18")),
        ("Where is Oslo?", "url", "", json!("https://api.geofind.io/v1?q=Oslo")),
        ("Get me the figures.", "url", "", json!("https://api.statshub.io/v2/latest")),
    ];
    let all: Vec<_> = cases.iter().map(|(_, key, _, value)| format!("{key} = {value}")).collect();
    assert_eq!(doubted(&cases).await, all);
}

#[tokio::test]
async fn a_value_that_is_given_implied_or_the_models_to_write_is_not() {
    let cases = [
        ("Mail ann@example.com.", "to", "", json!(["ann@example.com"])),
        ("Track order #4471.", "order_id", "", json!(4471)),
        ("Track order b7741.", "order", "", json!("B-7741")),
        ("what is the weather in nyc", "city", "", json!("New York")),
        ("What is the weather in the capital of peru?", "city", "", json!("Lima")),
        ("How is it in the Big Apple?", "city", "", json!("New York")),
        ("Wie ist das Wetter in Mailand?", "city", "", json!("Milan")),
        ("北京天气怎么样", "city", "", json!("Beijing")),
        ("Convert it to pounds.", "currency", "", json!("GBP")),
        ("Set a timer for two hours.", "seconds", "", json!(7200)),
        ("I am 5 ft 11.", "height_cm", "", json!(180)),
        ("Book me a table for tomorrow.", "date", "", json!("2027-01-02")),
        ("Show my profile.", "user", "Pass `self` for the current user.", json!("self")),
        ("Why is the sky blue?", "query", "", json!("Rayleigh scattering")),
        ("Make a page.", "content", "", json!("<your name here>")),
        ("Clean up.", "command", "", json!("rm -r /path/to/cache")),
        ("What does this project do?", "file_path", "", json!("/srv/app/README.md")),
        ("How warm is it in Paris?", "latitude", "", json!(48.85)),
        ("List them.", "cursor", "Empty for the first page.", json!("")),
        ("Show the latest ones.", "limit", "", json!(25)),
        ("Ask acme.io for the rates.", "url", "", json!("https://api.acme.io/v1/rates")),
        ("Is the server up?", "url", "", json!("http://localhost:3000/health")),
    ];
    assert_eq!(doubted(&cases).await, [""; 0]);
}

#[tokio::test]
async fn the_nudge_names_the_value_and_the_model_may_ask_the_user() {
    let proxy = Proxy::start().await;
    let steps = [Step::call("f", json!({"order": "A-1009"})), Step::text("Which order is it?")];
    let answer = proxy.play_both(asking("Where is my order?", "order", &json!({})), &steps).await;
    assert_eq!((&*answer.text, answer.calls.len()), ("Which order is it?", 0));
    let nudge = proxy.backend.seen()[1].json["messages"][2]["content"].to_string();
    assert_has(&nudge, "A-1009");
    assert_has(&nudge, "ask the user");
}

#[tokio::test]
async fn any_message_supports_a_value_and_an_image_may() {
    let (proxy, call) = (Proxy::start().await, Step::call("f", json!({"order": "A-1009"})));
    let image = json!([{"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}]);
    for messages in [
        json!([{"role": "system", "content": "Open order: A-1009"}, {"role": "user", "content": "Track it."}]),
        history(&[("f", "{}", r#"{"latest": "A-1009"}"#)]),
        json!([{"role": "user", "content": image}]),
    ] {
        let mut request = asking("", "order", &json!({}));
        request["messages"] = messages;
        assert_eq!(
            proxy.play(request, std::slice::from_ref(&call)).await.header("x-forge-outcome"),
            "passed"
        );
    }
}

#[tokio::test]
async fn the_start_of_a_long_conversation_counts_as_much_as_its_end() {
    let proxy = Proxy::start().await;
    for (first, last, value, outcome) in [
        ("My order is A-1009.", "Track it.", "A-1009", "passed"),
        ("Hello.", "Track A-1009.", "A-1009", "passed"),
        ("My order is B-2000.", "Track it.", "A-1009", "retried"),
        ("Mail ann@example.com.", "Do it.", "ann@example.com", "passed"),
        ("Wo bleibt meine Bestellung für Mailand?", "Track it.", "Milan", "passed"),
        ("Where is my order?", "just look up its state", "Milan", "retried"),
    ] {
        let said = [first, "yes", "go on", "yes", "go on", "yes", last];
        let roles = ["user", "assistant"].into_iter().cycle();
        let mut request = asking("Track the state.", "order", &json!({}));
        request["messages"] =
            roles.zip(said).map(|(role, text)| json!({"role": role, "content": text})).collect();
        let steps = [Step::call("f", json!({"order": value})), Step::text("Which one?")];
        let answer = proxy.play(request, &steps[..if outcome == "passed" { 1 } else { 2 }]).await;
        assert_eq!(answer.header("x-forge-outcome"), outcome, "{first} {last}");
    }
}

#[tokio::test]
async fn an_undeclared_argument_is_doubted_unless_the_schema_allows_others() {
    let (proxy, call) = (Proxy::start().await, Step::call("f", json!({"city": "Oslo", "hour": 9})));
    let mut request = asking("Oslo at 9?", "city", &json!({}));
    proxy.play(request.clone(), &[call.clone(), call.clone()]).await;
    assert_has(&proxy.backend.seen()[1].json.to_string(), "no argument `hour`");
    request["tools"][0]["function"]["parameters"]["additionalProperties"] = true.into();
    assert_eq!(proxy.play(request, &[call]).await.header("x-forge-outcome"), "passed");
}

#[tokio::test]
async fn an_option_is_doubted_only_as_a_date_from_nowhere_or_a_copied_example() {
    let proxy = Proxy::start().await;
    for (value, inferences) in [("2024-05-17", 2), ("Soho", 2), ("Harlem", 1)] {
        let mut request =
            asking("Book me a table.", "wish", &json!({"description": "For example, Soho."}));
        request["tools"][0]["function"]["parameters"]["required"] = json!([]);
        proxy.play(request, &vec![Step::call("f", json!({"wish": value})); 2]).await;
        assert_eq!(proxy.backend.seen().len(), inferences, "{value}");
    }
}

#[tokio::test]
async fn a_call_is_doubted_if_no_tool_has_to_do_with_the_request() {
    let proxy = Proxy::start().await;
    for (words, inferences) in [
        ("Who composed the anthem of Norway?", 2),
        ("Is the forecast for Norway any good?", 1),
        ("Write what suits Norway to a file.", 1),
        ("Do I need an umbrella and boots in Oslo?", 1),
        ("And Norway?", 1),
    ] {
        let request = json!({"messages": [{"role": "user", "content": words}]});
        proxy.play(request, &vec![Step::weather("Oslo"); 2]).await;
        assert_eq!(proxy.backend.seen().len(), inferences, "{words}");
    }
}

#[tokio::test]
async fn success_is_doubted_only_when_it_is_claimed_right_after_a_failure() {
    let proxy = Proxy::start().await;
    for (result, claim, inferences) in [
        ("Error: permission denied", "Done! The file has been saved.", 2),
        ("Error: permission denied", "I couldn't save it, so that is not done.", 1),
        ("Saved.", "Done! The file has been saved.", 1),
    ] {
        let request = json!({"messages": history(&[("write_file", "{}", result)])});
        proxy.play(request, &[Step::text(claim), Step::text("It could not be saved.")]).await;
        assert_eq!(proxy.backend.seen().len(), inferences, "{result} {claim}");
    }
}

#[tokio::test]
async fn no_reply_of_a_long_coding_conversation_is_doubted() {
    let recording: Value =
        serde_json::from_str(include_str!("../fixtures/coding-conversation.json")).unwrap();
    let (proxy, messages) = (Proxy::start().await, recording["messages"].as_array().unwrap());
    let replies = messages.iter().enumerate().filter(|(_, message)| message["role"] == "assistant");
    assert!(replies.clone().count() >= 40);
    for (index, message) in replies {
        let reply = Step::Reply { message: message.clone(), finish_reason: "stop".into() };
        let request = json!({"messages": messages[..index], "tools": recording["tools"]});
        let answer = proxy.play(request, &[reply.clone(), reply]).await;
        assert_eq!(answer.header("x-forge-attempts"), "1", "{message}");
    }
}

#[tokio::test]
async fn the_nudge_for_a_missing_value_lets_the_model_ask_unless_it_must_call() {
    let proxy = Proxy::start().await;
    for (tool_choice, may_ask) in [("auto", true), ("required", false)] {
        let steps = [Step::call("get_weather", json!({})), Step::weather("Oslo")];
        proxy.play(json!({"tool_choice": tool_choice}), &steps).await;
        assert_eq!(proxy.backend.last_heard().contains("ask the user"), may_ask);
    }
}

#[tokio::test]
async fn of_two_doubted_replies_the_client_gets_the_one_with_fewer_doubts() {
    let proxy = Proxy::start().await;
    for (first, second) in [("Quito<|im_end|>", "Quito"), ("Quito", "Lima")] {
        let request = asking("What is the weather like?", "city", &json!({"type": "string"}));
        let steps = [first, second].map(|city| Step::call("f", json!({"city": city})));
        assert_eq!(proxy.play(request, &steps).await.calls[0]["arguments"]["city"], "Quito");
        assert_eq!(proxy.backend.seen().len(), 2);
    }
}
