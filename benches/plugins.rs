//! Times a parser in each language, and swaps one under load, through the real command.

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    reason = "they fail the benchmark"
)]

#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../tests"]
mod tests {
    pub(crate) mod support;
}

use std::cell::Cell;
use std::fs;
use std::time::{Duration, Instant};

use forgeguard_sandbox::{Origin, Sandbox, WasmPlugin};
use serde_json::json;

use self::tests::support::process::resident_mib;
use self::tests::support::{Backend, OSLO, Proxy, Setup, Step, request, rival, weather};

const REQUESTS: usize = 1000;
const LOADS: usize = 5;
const SWAPS: usize = 100;

#[tokio::main]
async fn main() {
    println!("in ms      KiB    build  compile  cached load  added: acting  not acting");
    let plain = Proxy::start().await;
    for language in ["rust", "c", "python", "js"] {
        cost_of(language, &plain).await;
    }
    swap_under_load().await;
}

async fn cost_of(language: &str, plain: &Proxy) {
    let setup = Setup::new();
    setup.run(&format!("plugin new p --kind parser --lang {language}")).await;
    let start = Instant::now();
    let (code, _, log) = setup.run("plugin build p").await;
    let build = start.elapsed();
    assert_eq!(code, 0, "{log}");

    let (sandbox, bytes) = (
        Sandbox::new(Some(&setup.path("cache"))).unwrap(),
        fs::read(setup.path("p/p.wasm")).unwrap(),
    );
    let mut cached = Vec::new();
    for _ in 0..=LOADS {
        let (bytes, start) = (bytes.clone(), Instant::now());
        let _plugin = WasmPlugin::load(&sandbox, bytes, &Origin::Bundled).await.unwrap();
        cached.push(start.elapsed());
    }
    let (first, size) = (cached.remove(0), bytes.len() >> 10);

    setup.run("plugin add p/p.wasm").await;
    let (proxy, mut times) = (setup.start().await, [const { Vec::new() }; 3]);
    let marked = Step::text(r#"@run get_weather {"city": "Oslo"}"#);
    let turns = [(plain, Step::weather("Oslo")), (&proxy, marked), (&proxy, Step::weather("Oslo"))];
    for _ in 0..REQUESTS {
        for ((proxy, reply), times) in turns.iter().zip(&mut times) {
            proxy.backend.script([reply.clone()]);
            let (request, start) = (request(json!({})), Instant::now());
            let answer = proxy.chat(&request).await;
            times.push(start.elapsed());
            assert_eq!(answer.calls, [weather("Oslo")]);
        }
    }
    let [without, acting, idle] = times.map(median);
    println!(
        "{language:7}{size:7}{:9.0}{:9.0}{:13.1}{:15.2}{:12.2}",
        milliseconds(build),
        milliseconds(first),
        median(cached),
        acting - without,
        idle - without
    );
}

/// Each version is new, so each is compiled.
async fn swap_under_load() {
    let setup = Setup::new().file("plugins/rival.wasm", rival("start")).flags("--cache-dir cache");
    let proxy = setup.start().await;
    let (heard, served, is_done) = (Cell::new(json!(null)), Cell::new(0), Cell::new(false));
    let forget = |backend: &Backend| backend.model(|_| Step::text(OSLO));
    forget(&proxy.backend);
    let client = async || {
        while !is_done.get() {
            let answer = proxy.chat(&request(json!({}))).await;
            assert!(answer.calls.len() == 1 && answer.calls != [weather("Oslo")], "{answer:?}");
            heard.set(answer.calls[0].clone());
            served.set(served.get() + 1);
        }
    };
    let swaps = async {
        let mut delays = Vec::new();
        for swap in 1..=SWAPS {
            let (city, start) = (format!("v{swap:04}"), Instant::now());
            fs::write(proxy.setup.path("plugins/rival.wasm"), rival(&city)).unwrap();
            while heard.take() != weather(&city) {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
            delays.push(start.elapsed());
            forget(&proxy.backend);
            if swap % 20 == 0 {
                println!("after {swap:3} swaps: {:.1} MiB resident", resident_mib(&proxy.child));
            }
        }
        is_done.set(true);
        delays
    };
    let (delays, ..) = tokio::join!(swaps, client(), client(), client(), client());
    let slowest = milliseconds(*delays.iter().max().unwrap());
    println!(
        "{} requests, none failed; live after {:.0} ms, at most {slowest:.0}",
        served.get(),
        median(delays)
    );
}

fn median(mut times: Vec<Duration>) -> f64 {
    times.sort();
    milliseconds(times[times.len() / 2])
}

fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1000.0
}
