//! Two real llama-servers under load, of which one is killed.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::pids;
use crate::proxy::managed::{free_port, signal};
use crate::support::{Answer, Proxy, Setup, until};

const CLIENTS: usize = 8;

/// The backend that has answered, or `None` if a relayed stream had begun and broke off. A schema or a grammar makes the
/// model say the request's own number. The first is guarded, and the second relayed.
async fn ask(proxy: &Proxy, number: usize) -> Option<String> {
    let (expected, is_streamed) = (json!({"number": number}), number % 4 < 2);
    let mut request = json!({"messages": [{"role": "user", "content": format!("Say {number}.")}], "stream": is_streamed});
    if number.is_multiple_of(2) {
        request["response_format"] =
            json!({"type": "json_schema", "json_schema": {"schema": {"const": expected}}});
    } else {
        request["grammar"] = format!("root ::= {}", json!(expected.to_string())).into();
    }
    let response = proxy.post(&request).send().await.unwrap();
    let mut whole = http::Response::builder().status(response.status());
    *whole.headers_mut().unwrap() = response.headers().clone();
    let Ok(body) = response.bytes().await else {
        assert_eq!(number % 4, 1);
        return None;
    };
    let answer = Answer::read(whole.body(body).unwrap().into()).await;
    assert_eq!(serde_json::from_str::<Value>(&answer.text).ok(), Some(expected), "{answer:?}");
    Some(answer.header("x-forge-backend").to_owned())
}

#[tokio::test]
#[ignore = "needs llama-server and a model"]
async fn a_killed_replica_loses_no_waiting_request_and_is_used_again_after_its_restart() {
    let gguf = std::env::var("TEST_GGUF").unwrap();
    let table = |name| {
        format!(
            "[backends.{name}]\nbackend = 'llamaserver'\ngguf = '{gguf}'\nbackend_port = {}\nserialize = false\n\
             extra_flags = ['-t', '1', '-np', '2']\n",
            free_port()
        )
    };
    // A stream that begins with a keep-alive cannot name its backend.
    let top = "keep_alive = 600\nroutes = [{ models = ['*'], to = [['a', 'b']] }]";
    let config = format!("{top}\n{}{}", table("a"), table("b"));
    let mut proxy = Setup::new().config(&config).start_as("proxy --port 0").await;
    let (next, is_over, answers) =
        (AtomicUsize::new(0), AtomicBool::new(false), Mutex::new(Vec::new()));
    let client = async |_| {
        while !is_over.load(Ordering::Relaxed) {
            let backend = ask(&proxy, next.fetch_add(1, Ordering::Relaxed)).await;
            answers.lock().unwrap().push(backend);
        }
    };
    let count = |backend: Option<&str>| {
        answers.lock().unwrap().iter().filter(|own| own.as_deref() == backend).count()
    };
    let operator = async {
        until(|| count(Some("a")) >= CLIENTS && count(Some("b")) >= CLIENTS).await;
        signal("KILL", &pids(&proxy)[0]);
        until(|| pids(&proxy).len() == 3).await;
        let before = count(Some("a"));
        until(|| count(Some("a")) >= before + CLIENTS).await;
        is_over.store(true, Ordering::Relaxed);
    };
    tokio::join!(operator, join_all((0..CLIENTS).map(client)));
    let moved = proxy.log().matches("backend `a`: ").count();
    println!("{} requests, {moved} moved, {} broke off", next.into_inner(), count(None));
    assert!(moved > 0 && count(None) <= 2);

    signal("TERM", proxy.child.id().unwrap());
    assert!(proxy.child.wait().await.unwrap().success());
    assert!(pids(&proxy).iter().all(|pid| !std::path::Path::new("/proc").join(pid).exists()));
}
