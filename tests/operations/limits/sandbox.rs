//! What one plugin may be, and what one of its calls may take.

use std::time::Duration;

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::{bench, grow};
use crate::support::{Backend, Bench, Setup, Step, assert_has, until};

pub(super) async fn greedy(config: &str) -> Bench {
    bench(Setup::new().guest("greedy"), &format!("plugins_dir = 'plugins'\n{config}")).await
}

fn take(what: &str, n: usize) -> Value {
    json!({"what": what, "n": n})
}

#[tokio::test]
async fn a_call_that_takes_too_much_from_the_host_fails() {
    let bench = greedy("").await;
    for (what, limit, cause) in [
        // A timer takes two handles.
        ("handles", 512, "resource table has no free keys"),
        ("random", 1 << 20, "exceeds limit"),
        ("requests", 1000, "at most 1000 further calls"),
        // The key counts too.
        ("argument", (32 << 20) - "key".len(), "trapped"),
    ] {
        bench.refuses_past(limit, cause, "take", |n| take(what, n)).await;
    }
    assert_has(&bench.text("take", take("result", 31 << 20)).await, "bytes were left out");
    assert_eq!(
        bench.call("take", take("result", (32 << 20) + 1)).await.error_class(),
        Some("fault")
    );
}

#[tokio::test]
async fn the_host_keeps_only_so_many_values_notes_and_denials() {
    let bench = greedy("audit_log = 'audit'\naudit_bodies = true").await;
    assert_eq!(bench.text("take", take("values", 1025)).await, "1024");
    let audited = async |what, n| {
        bench.text("take", take(what, n)).await;
        serde_json::from_str::<Value>(bench.setup.read("audit").lines().last().unwrap()).unwrap()
    };
    let notes = audited("notes", 33).await["actions"].take();
    assert_eq!(
        (notes.as_array().unwrap().len(), &notes[31]["detail"]),
        (32, &json!("x".repeat(512)))
    );
    assert_eq!(audited("denials", 9).await["denials"].as_array().unwrap().len(), 8);
}

#[tokio::test]
async fn a_batch_of_files_leaves_out_what_is_past_its_limits() {
    let bench = greedy("").await;
    grow(&bench.setup, "w/full", 1 << 20);
    grow(&bench.setup, "w/over", (1 << 20) + 1);
    for (file, asked, read) in [("a", 4097, "4096"), ("full", 9, "8"), ("over", 1, "0")] {
        let arguments = json!({"what": "files", "at": file, "n": asked});
        assert_eq!(bench.text("take", arguments).await, read, "{file}");
    }
}

#[tokio::test]
async fn an_http_body_may_have_16_mib_in_each_direction() {
    let site = Backend::start().await;
    let bench = greedy(&format!("allow_net = ['{}']", site.url())).await;
    let upload = |n| json!({"what": "upload", "at": site.address, "n": n});
    site.script([Step::raw(200, "")]);
    bench.refuses_past(16 << 20, "HttpRequestBodySize", "take", upload).await;
    assert_eq!(site.seen().iter().map(|seen| seen.text.len()).collect::<Vec<_>>(), [16 << 20]);

    let download = |n| {
        site.script([Step::raw(200, &"x".repeat(n))]);
        json!({"what": "download", "at": site.address})
    };
    bench.refuses_past(16 << 20, "response body size exceeds limit", "take", download).await;
}

#[tokio::test]
async fn a_call_waits_while_its_plugin_has_16_or_all_have_64() {
    let site = Backend::start().await;
    let config = format!(
        "plugins_dir = 'plugins'\nallow_net = ['{0}']\nsearch_url = '{0}'\ntools.'*'.timeout_ms = 600_000",
        site.url()
    );
    let bench = bench(Setup::new().guest("greedy").guest("escapist"), &config).await;
    // Each of these is another plugin's, and lasts until its tap is dropped.
    let calls = [
        ("web.run", json!({"url": site.url()})),
        ("web_search", json!({"query": "a"})),
        ("try", json!({"deed": "get", "a": site.address})),
        ("take", json!({"what": "download", "at": site.address})),
    ];
    for (calls, slots, (tool, arguments)) in
        [(&calls[..1], 16, &calls[0]), (&calls[..], 64, &("Read", json!({"file_path": "a"})))]
    {
        site.script([]);
        let taps: Vec<_> = (0..slots).map(|_| site.tap()).collect();
        site.then([Step::raw(200, "a")]);
        let stuck = calls.iter().cycle().take(slots);
        let stuck = join_all(stuck.map(|(tool, arguments)| bench.call(tool, arguments.clone())));
        let one_more = async {
            until(|| site.seen().len() == slots).await;
            let mut call = std::pin::pin!(bench.text(tool, arguments.clone()));
            let early = tokio::time::timeout(Duration::from_millis(300), &mut call).await;
            assert!(early.is_err(), "more than {slots} calls ran at once");
            drop(taps);
            call.await
        };
        assert_eq!(tokio::join!(stuck, one_more).1, "a");
    }
}

#[tokio::test]
async fn a_parser_has_2_seconds_and_4_kib_of_state() {
    let proxy = Setup::new().guest("greedy").guest("unruly").start().await;
    for (reply, fault) in [
        ("@state 4096;", None),
        ("@state 4097;", Some("`state` is longer than 4 KiB")),
        ("@parser sleep", Some("ran past its 2s deadline")),
    ] {
        let answer = proxy.play(json!({}), &[Step::text(reply), Step::text("Again.")]).await;
        assert_eq!(answer.text, fault.map_or(reply, |_| "Again."));
        match fault {
            Some(fault) => assert_has(&proxy.log(), fault),
            None => assert!(!proxy.log().contains("WARN plugin"), "{}", proxy.log()),
        }
    }
}

#[tokio::test]
async fn a_tools_name_may_have_64_bytes() {
    let list = async |bytes| {
        let config = format!("plugins.greedy.settings.tool = '{}'", "n".repeat(bytes));
        Setup::new().guest("greedy").config(&config).run("tool list").await
    };
    assert_has(&list(64).await.1, &"n".repeat(64));
    assert_has(&list(65).await.2, "a tool's name must be 1 to 64");
}

#[tokio::test]
async fn a_component_that_would_take_more_than_its_share_of_the_pool_does_not_load() {
    let component = |module: &str, instances: usize| {
        let instances = "(core instance (instantiate $m))".repeat(instances);
        wat::parse_str(format!("(component (core module $m {module}) {instances})")).unwrap()
    };
    let table = |entries: usize| component(&format!("(table {entries} funcref)"), 1);
    let cases = [
        ("memories", [2, 3].map(|count| component("(memory 1)", count))),
        ("tables", [8, 9].map(|count| component("(table 1 funcref)", count))),
        ("instances", [256, 257].map(|count| component("", count))),
        ("entries", [100_000, 100_001].map(table)),
    ];
    let setup = cases.iter().fold(Setup::new(), |setup, (name, [at, past])| {
        setup
            .file(&format!("plugins/{name}.wasm"), at)
            .file(&format!("plugins/more-{name}.wasm"), past)
    });
    let (_, _, log) = setup.run("plugin list").await;
    for (name, _) in cases {
        assert_has(&log, &format!("/{name}.wasm does not export forge:plugin/about"));
        let refusal = log.lines().find(|line| line.contains(&format!("/more-{name}.wasm")));
        assert_has(refusal.unwrap(), "exceeds");
    }
}

#[tokio::test]
async fn a_download_stops_past_128_mib() {
    let site = Backend::start().await;
    site.script([Step::raw(200, &"x".repeat((128 << 20) + 1))]);
    let add = format!("plugin add {}/a.wasm --sha256 {}", site.url(), "0".repeat(64));
    assert_has(&Setup::new().run(&add).await.2, "is larger than 128 MiB");
}
