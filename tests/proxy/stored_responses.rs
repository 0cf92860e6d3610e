//! `previous_response_id`.

use serde_json::{Value, json};

use crate::support::{Proxy, RESPONSES, Setup, Step, request_for};

#[tokio::test]
async fn a_client_that_sends_only_the_end_gives_the_backend_what_one_that_sends_all_does() {
    let proxy = Proxy::start().await;
    for stream in [false, true] {
        let (mut all, mut previous) = (Vec::new(), Value::Null);
        let question = json!({"role": "user", "content": "Oslo?"});
        let result = json!({"type": "function_call_output", "call_id": "call_0", "output": "rain"});
        for (turn, (input, item, step)) in [
            (json!("Oslo?"), question.clone(), Step::weather("Oslo")),
            (json!([result]), result, Step::text("It rains.")),
            (json!([question]), question, Step::text("Still.")),
        ]
        .into_iter()
        .enumerate()
        {
            let ask = |mut extra: Value| {
                extra["instructions"] = format!("Turn {turn}.").into();
                request_for(RESPONSES, extra)
            };
            let short =
                ask(json!({"input": input, "previous_response_id": previous, "stream": stream}));
            let (_, answer) = proxy.ask_at(RESPONSES, &short, std::slice::from_ref(&step)).await;
            assert_eq!(
                (&answer["store"], &answer["previous_response_id"]),
                (&json!(true), &previous)
            );
            let resumed = proxy.backend.seen().remove(0).json;
            all.push(item);
            proxy.ask_at(RESPONSES, &ask(json!({"input": all, "stream": stream})), &[step]).await;
            assert_eq!(resumed, proxy.backend.seen()[0].json);
            all.extend(answer["output"].as_array().unwrap().clone());
            previous = answer["id"].clone();
        }
    }
}

#[tokio::test]
async fn nothing_is_kept_against_the_clients_wish_or_shown_to_another() {
    let callers = Setup::new()
        .env("ANN", "ann")
        .env("BOB", "bob")
        .config("callers.ann.key_env = 'ANN'\ncallers.bob.key_env = 'BOB'");
    for proxy in [Proxy::start().await, callers.start().await] {
        proxy.backend.model(|_| Step::text("Yes."));
        let ask = async |key, extra| {
            let response =
                proxy.post_to(RESPONSES, request_for(RESPONSES, extra)).bearer_auth(key).send();
            serde_json::from_str::<Value>(&response.await.unwrap().text().await.unwrap()).unwrap()
        };
        for (store, next_key, is_found) in
            [(true, "ann", true), (true, "bob", false), (false, "ann", false)]
        {
            let first = ask("ann", json!({"store": store})).await;
            assert_eq!(first["store"], store);
            let next = ask(next_key, json!({"previous_response_id": first["id"]})).await;
            assert_eq!(
                next["error"]["code"],
                json!((!is_found).then_some("previous_response_not_found"))
            );
        }
    }
}
