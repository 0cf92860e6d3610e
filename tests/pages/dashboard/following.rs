//! The dashboard under traffic, and while the proxy comes and goes.

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use super::open;
use crate::pages::browser::PHONE;
use crate::support::{Proxy, Setup, Step};

/// Each has a model of its own, so that the parts above the list grow.
async fn serve(proxy: &Proxy, numbers: std::ops::RangeInclusive<u32>) {
    for number in numbers {
        proxy.play(json!({"model": format!("model-{number}")}), &[Step::weather("Oslo")]).await;
    }
}

#[tokio::test]
#[ignore = "needs Chromium and the playwright package"]
async fn the_list_stands_still_while_it_is_used_and_follows_again_when_asked() {
    let place = "Math.round(document.getElementById('request-1').getBoundingClientRect().top)";
    for (width, action) in [(1200, "hover"), (1200, "focus"), (PHONE, "click")] {
        let proxy = Proxy::start().await;
        serve(&proxy, 1..=2).await;
        let mut page = open(&proxy).await;
        page.resize(width).await;
        page.call(action, json!({"selector": "#request-1"})).await;
        let before = page.evaluate(place).await.as_i64().unwrap();
        serve(&proxy, 3..=9).await;
        page.sees("#follow", "Show 7 newer").await;
        let after = page.evaluate(place).await.as_i64().unwrap();
        // Each scroll is rounded to whole pixels, and a row has about 30.
        assert!(before.abs_diff(after) <= 4, "{action}: {before} to {after}");
        assert_eq!(page.texts("#requests button").await.len(), 2);

        page.click("#follow").await;
        page.sees("#detail h2", "Request 9 ").await;
        serve(&proxy, 10..=10).await;
        page.call("hover", json!({"selector": "h1"})).await;
        page.sees("#detail h2", "Request 10 ").await;
    }
}

#[tokio::test]
#[ignore = "needs Chromium and the playwright package"]
async fn a_chosen_request_outlasts_its_place_but_not_a_restart() {
    let mut proxy = Proxy::start().await;
    serve(&proxy, 1..=2).await;
    let mut page = open(&proxy).await;
    page.click("#request-1").await;
    page.sees("#detail", "model-1 ").await;
    serve(&proxy, 3..=202).await;
    page.sees("#follow", "Show 200 newer").await;
    page.sees("#detail", "model-1 ").await;

    proxy.child.kill().await.unwrap();
    page.sees("#status", "The proxy does not answer.").await;
    let port = proxy.url.rsplit_once(':').unwrap().1;
    let command = format!("proxy --port {port} --backend-url {}", proxy.backend.url());
    let next = Proxy { backend: proxy.backend.clone(), ..Setup::new().start_as(&command).await };
    page.call("hover", json!({"selector": "h1"})).await;
    serve(&next, 301..=303).await;
    page.sees("#detail h2", "Request 3 ").await;
    page.sees("#detail", "model-303").await;
    assert_eq!(page.texts("#requests button").await.len(), 3);
}

#[tokio::test]
#[ignore = "needs Chromium and the playwright package"]
async fn live_goes_off_while_the_proxy_hangs() {
    let proxy = Proxy::start().await;
    let process = Pid::from_raw(proxy.child.id().unwrap() as i32).unwrap();
    let mut page = open(&proxy).await;
    page.sees("#status", "Live").await;
    kill_process(process, Signal::STOP).unwrap();
    page.sees("#status", "The proxy does not answer. This is how it stood at").await;
    kill_process(process, Signal::CONT).unwrap();
    page.sees("#status", "Live").await;
}
