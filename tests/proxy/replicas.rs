//! Several proxies behind a load balancer.

use serde_json::json;

use crate::support::{Answer, Nginx, Proxy, Setup, Step, assert_has, corpus, history, request};

#[tokio::test]
#[ignore = "needs nginx; run by `make test-services`"]
async fn two_replicas_behind_nginx_give_the_verdicts_of_one() {
    let alone = Proxy::start().await;
    let command = format!("proxy --port 0 --backend-url {}", alone.backend.url());
    let replicas = [Setup::new().start_as(&command).await, Setup::new().start_as(&command).await];
    let balancer = Nginx::before(&[&replicas[0].url, &replicas[1].url]).await;
    let verdict = async |url: &str, extra, first: &Step| {
        alone.backend.script([first.clone(), Step::weather("Second Try")]);
        let post = alone.client.post(format!("{url}/v1/chat/completions"));
        let answer =
            Answer::read(post.body(request(extra).to_string()).send().await.unwrap()).await;
        (answer.status, answer.text, answer.calls, alone.backend.seen().len())
    };
    // No replica has seen the earlier steps of this conversation, and each must refuse the repeat.
    let looping = history(&[("get_weather", r#"{"city":"Oslo"}"#, "Rain."); 2]);
    let repeat = (Step::weather("Oslo"), json!({"messages": looping}));
    assert_eq!(verdict(&alone.url, repeat.1.clone(), &repeat.0).await.3, 2);

    let replies = corpus().flat_map(|(reply, _)| {
        [false, true].map(|stream| (reply.clone(), json!({"stream": stream})))
    });
    let mut cases = 0;
    for (reply, extra) in replies.chain([repeat]) {
        let expected = verdict(&alone.url, extra.clone(), &reply).await;
        for _ in &replicas {
            assert_eq!(verdict(&balancer.url, extra.clone(), &reply).await, expected);
        }
        cases += 1;
    }
    for replica in replicas {
        let metrics = alone.client.get(format!("{}/metrics", replica.url)).send().await.unwrap();
        assert_has(
            &metrics.text().await.unwrap(),
            &format!("/v1/chat/completions\",status=\"200\"}} {cases}\n"),
        );
    }
}
