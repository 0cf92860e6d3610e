//! The origins that a command reaches, through the proxy in its sandbox.

use serde_json::json;

use crate::support::{Backend, Bench, Setup, Step, assert_has};

const GRANTS: &str = "workspace = 'w'\nallow_run = true\nshell.unmatched = 'allow'\nshell.rules = [{pattern = ['curl']}]\n";

async fn reaching(origin: &str) -> Bench {
    Bench::with(Setup::new().file("w/a", ""), &format!("{GRANTS}allow_net = ['{origin}']")).await
}

async fn run(bench: &Bench, script: &str) -> String {
    bench.call("Bash", json!({"command": script})).await.content
}

#[tokio::test]
async fn a_command_reaches_a_granted_origin_and_no_other() {
    let (granted, other) = (Backend::start().await, Backend::start().await);
    granted.model(|seen| Step::raw(200, &format!("got {} bytes", seen.text.len())));
    let (bench, url, other_url) = (reaching(&granted.url()).await, granted.url(), other.url());

    for flags in ["", "--proxytunnel"] {
        let script = format!("seq 50000 | curl -sS {flags} --data-binary @- {url}/a {url}/b");
        assert_has(&run(&bench, &script).await, "got 288894 bytesgot 288894 bytes\nexit=0");
        let refused = run(&bench, &format!("curl -fs {flags} {url}/a {other_url}/a")).await;
        assert_has(
            &refused,
            &format!("{} is out of reach. To allow it, the user must give", other.address),
        );
    }
    for script in [
        format!("curl -fs --noproxy '*' {url}"),
        format!("curl -fs --request-target {other_url}/ {url}"),
        format!("curl -fs --request-target {url}@{}/ {url}", other.address),
        format!("curl -fs --request-target /a {url}"),
    ] {
        assert!(!run(&bench, &script).await.contains("exit=0"), "{script}");
    }
    assert_eq!(other.seen().len() + other.asked().len(), 0);
}

#[tokio::test]
async fn a_command_keeps_each_name_of_its_own_loopback_that_no_grant_has() {
    let bench = reaching("http://127.0.0.1:9").await;
    assert_has(&run(&bench, "echo \"[$no_proxy]\"").await, "[localhost,::1]");
}
