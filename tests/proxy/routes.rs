//! Several backends behind one proxy, chosen by the model's name.

mod commands;
mod escalation;
mod failover;
mod mistakes;

use serde_json::{Value, json};

use crate::support::{Answer, Backend, Proxy, Setup, Step, assert_has, request};

/// The backends `a`, `b` and `c`, each a scripted model.
pub(super) struct Fleet([Backend; 3]);

impl Fleet {
    async fn start() -> Self {
        Self([Backend::start().await, Backend::start().await, Backend::start().await])
    }

    /// `rest`, after a URL and a model for each backend that it names.
    fn config(&self, rest: &str) -> String {
        let named = ["a", "b", "c"].into_iter().zip(&self.0);
        let table = |(name, backend): (&str, &Backend)| {
            format!(
                "backends.{name}.backend_url = '{}'\nbackends.{name}.model = 'model-{name}'\n",
                backend.url()
            )
        };
        let used = named.filter(|(name, _)| rest.contains(&format!("'{name}'")));
        used.map(table).collect::<String>() + rest
    }

    pub(super) async fn proxy(setup: Setup, config: &str) -> (Proxy, [Backend; 3]) {
        let fleet = Self::start().await;
        (setup.config(&fleet.config(config)).start_as("proxy --port 0").await, fleet.0)
    }
}

const BY_NAME: &str = "routes = [
    { models = ['big', '*-opus-*'], to = ['a'] },
    { models = ['org/small', 'model-*'], to = ['b'] },
]";

#[tokio::test]
async fn the_first_route_that_matches_takes_the_request_under_its_backends_name() {
    let (proxy, [a, b, _]) = Fleet::proxy(Setup::new(), BY_NAME).await;
    [&a, &b].iter().for_each(|backend| backend.model(|_| Step::weather("Oslo")));
    for (model, name, backend) in [
        (json!("big"), "a", &a),
        (json!("Claude-Opus-9"), "a", &a),
        (json!("model-opus-1"), "a", &a),
        (json!("org/small"), "b", &b),
        (json!("org/small:latest"), "b", &b),
        (Value::Null, "a", &a),
    ] {
        for tools in [crate::support::tools(), json!([])] {
            let answer = proxy.chat(&request(json!({"model": model, "tools": tools}))).await;
            assert_eq!(answer.header("x-forge-backend"), name, "{model}");
            assert_eq!(backend.seen().pop().unwrap().json["model"], format!("model-{name}"));
        }
    }

    let unknown = proxy.chat(&request(json!({"model": "nobody"}))).await;
    assert_eq!((unknown.status, &unknown.error["code"]), (404, &json!("model_not_found")));
    assert_has(unknown.error_message(), "`big`, `*-opus-*`, `org/small`, `model-*`");
}

#[tokio::test]
async fn the_models_are_listed_and_each_can_be_looked_up() {
    let (proxy, _) = Fleet::proxy(Setup::new(), BY_NAME).await;
    let listed = proxy.get_json("/v1/models").await;
    let ids: Vec<_> = listed["data"].as_array().unwrap().iter().map(|card| &card["id"]).collect();
    assert_eq!(ids, ["big", "org/small", "model-b"]);
    for (path, id) in
        [("org%2Fsmall", "org/small"), ("org/small", "org/small"), ("x-opus-1", "x-opus-1")]
    {
        assert_eq!(proxy.get_json(&format!("/v1/models/{path}")).await["id"], id);
    }
    assert_eq!(proxy.get("/v1/models/nobody").await.status(), 404);

    let single = Proxy::start().await;
    single.backend.tells("/v1/models", 200, json!({"data": [{"id": "own", "max_model_len": 9}]}));
    assert_eq!(single.get_json("/v1/models/own").await["max_model_len"], 9);
    assert_has(
        &single.get_json("/v1/models/..%2F..%2Fslots").await.to_string(),
        "the models are `own`",
    );
    assert_eq!(single.backend.asked(), ["/v1/models"; 2]);
}

#[tokio::test]
async fn each_backend_has_its_own_key_and_a_clients_goes_only_to_the_first() {
    let config =
        "backends.c.api_key_env = 'C_KEY'\nroutes = [{ models = ['*'], to = ['a', 'b', 'c'] }]";
    let setup = Setup::new().env("C_KEY", "key-of-c").env("FORGE_BACKEND_API_KEY", "stray-key");
    let (proxy, backends) = Fleet::proxy(setup, config).await;
    backends[2].script([Step::weather("Oslo")]);
    let response = proxy.post(request(json!({}))).bearer_auth("clients-key").send().await.unwrap();
    assert_eq!(Answer::read(response).await.header("x-forge-backend"), "c");
    let keys = backends.map(|backend| backend.seen()[0].headers.get("authorization").cloned());
    assert_eq!(
        keys,
        [Some("Bearer clients-key"), None, Some("Bearer key-of-c")]
            .map(|key| key.map(|key| key.parse().unwrap()))
    );
}

#[tokio::test]
async fn routes_that_generate_nothing_are_relayed_and_only_replicas_stand_in() {
    let config =
        "routes = [{ models = ['one'], to = [['a', 'b'], 'c'] }, { models = ['two'], to = ['c'] }]";
    let (proxy, [a, b, c]) = Fleet::proxy(Setup::new(), config).await;
    let status = async |route, model| {
        proxy.post_to(route, json!({"model": model, "query": "q"})).send().await.unwrap().status()
    };
    for route in ["/tokenize", "/v1/rerank", "/v1/embeddings"] {
        c.script([Step::raw(200, "{}")]);
        assert_eq!(status(route, "two").await, 200);
        let seen = &c.seen()[0];
        assert_eq!(
            (&*seen.target, &seen.json),
            (route, &json!({"model": "model-c", "query": "q"}))
        );
    }
    c.script([]);
    for (up, down) in [(&a, &b), (&b, &a)] {
        up.script([Step::raw(200, "{}")]);
        down.script([Step::raw(503, "")]);
        assert_eq!(status("/v1/embeddings", "one").await, 200);
    }
    [&a, &b].iter().for_each(|backend| backend.script([Step::raw(503, "")]));
    assert_eq!(status("/v1/embeddings", "one").await, 503);
    assert_eq!(status("/completion", "two").await, 404);
    assert_eq!(
        proxy.post_to("/tokenize", r#"{"model": ["two"]}"#).send().await.unwrap().status(),
        400
    );
    assert!(c.seen().is_empty());
}

#[tokio::test]
async fn a_trace_is_passed_on_and_logged_if_it_is_well_formed() {
    let proxy = Setup::new().flags("--audit-log audit.jsonl").start().await;
    let trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    for (given, expected) in [(trace, Some(trace)), ("00-\"forged\"", None)] {
        proxy.backend.script([Step::text(crate::support::OSLO)]);
        let post = proxy.post(request(json!({}))).header("traceparent", given);
        post.header("tracestate", "a=b").send().await.unwrap();
        let headers = &proxy.backend.seen()[0].headers;
        assert_eq!(headers.get("traceparent").map(|value| value.to_str().unwrap()), expected);
        assert_eq!(headers.contains_key("tracestate"), expected.is_some());
        assert_eq!(
            proxy.setup.records("audit.jsonl").pop().unwrap()["traceparent"],
            json!(expected)
        );
    }
    assert_has(&proxy.log(), trace);
    assert!(!proxy.log().contains("forged"));
}
