//! Minutes of traffic on a route, among failovers, escalations, backend resets, client hang-ups, faulting plugins and
//! reloads. It fails on a wrong reply, and if memory or descriptors grow or are kept. `SOAK_SECONDS` sets the time, 600 by default.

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

#[path = "soak/backend.rs"]
mod backend;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fs;
use std::time::Duration;

use futures_util::future::join_all;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use self::backend::{Act, Role, SECRET};
use self::tests::support::process::{allow_many_sockets, descriptors, resident_mib};
use self::tests::support::{Answer, Proxy, Setup, request, rival, weather};

const BUSY_CLIENTS: usize = 16;
/// Each has one stream open at all times.
const SLOW_CLIENTS: usize = 2000;
const SAMPLES: u32 = 10;
const RELOAD_PAUSE: Duration = Duration::from_secs(2);
/// From the third sample, by which the pools have filled, to the last.
const MAX_GROWTH: f64 = 1.1;
const MAX_MIB_AT_REST: f64 = 80.0;

struct Soak {
    proxy: Proxy,
    end: Instant,
    last_id: Cell<u64>,
    counts: RefCell<BTreeMap<String, u64>>,
}

#[tokio::main]
async fn main() {
    allow_many_sockets();
    let seconds = std::env::var("SOAK_SECONDS").map_or(600, |seconds| seconds.parse().unwrap());
    let length = Duration::from_secs(seconds);
    let [first, spare, strong] = [Role::First, Role::Spare, Role::Strong].map(backend::start);
    let config = format!(
        "cache_dir = 'cache'
        plugins.unruly = {{ timeout_ms = 250, memory_mib = 4 }}
        backends.first.backend_url = '{first}'
        backends.spare.backend_url = '{spare}'
        backends.strong.backend_url = '{strong}'
        routes = [{{ models = ['*'], to = ['first', 'spare'], escalate_to = 'strong' }}]"
    );
    let proxy = Setup::new().guest("unruly").guest("editor").config(&config);
    let proxy = proxy.start_as("proxy --port 0").await;
    let (idle, end) = (descriptors(&proxy.child), Instant::now() + length);
    let soak = Soak { proxy, end, last_id: Cell::new(0), counts: RefCell::default() };

    let busy = (0..BUSY_CLIENTS).map(|_| soak.client(false));
    let clients = join_all(busy.chain((0..SLOW_CLIENTS).map(|_| soak.client(true))));
    let (memory, ..) = tokio::join!(soak.sample(length / SAMPLES), clients, soak.reload());

    println!("{:#?}", soak.counts.borrow());
    let has_answered = |name| soak.counts.borrow().contains_key(&format!("Answers of {name}"));
    assert!(["first", "spare", "strong"].into_iter().all(has_answered));
    let Proxy { client, child, .. } = soak.proxy;
    drop(client);
    sleep(Duration::from_secs(30)).await;
    let (left, resident) = (descriptors(&child), resident_mib(&child));
    println!("at rest: {resident:.1} MiB, {left} descriptors; {idle} at the start");
    assert!(left <= idle && memory[memory.len() - 1] <= memory[2] * MAX_GROWTH);
    assert!(resident < MAX_MIB_AT_REST);
}

impl Soak {
    async fn client(&self, is_slow: bool) {
        while Instant::now() < self.end {
            let act = if is_slow { Act::Dawdle } else { Act::at_random() };
            let id = self.last_id.replace(self.last_id.get() + 1);
            let streams = is_slow || fastrand::bool();
            let word = if fastrand::bool() { SECRET } else { "hello" };
            let messages = json!([{"role": "user", "content": format!("Say {word} in {id}.")}]);
            let edits = (act == Act::BreakPreparer).then_some("@preparer trap");
            let ask = request(
                json!({"model": act.model(id), "messages": messages, "stream": streams, "edits": edits}),
            );
            let exchange = async { Answer::read(self.proxy.post(ask).send().await.unwrap()).await };
            let patience = match act {
                Act::Stall => Duration::from_micros(fastrand::u64(..20_000)),
                _ => Duration::from_secs(120),
            };
            match timeout(patience, exchange).await {
                Ok(answer) => {
                    assert!(is_right(act, id, &answer), "{act:?} {id}: {answer:?}");
                    if let Some(name) = answer.headers.get("x-forge-backend") {
                        self.count(format!("Answers of {}", name.to_str().unwrap()));
                    }
                }
                Err(_) => assert_eq!(act, Act::Stall, "request {id} hangs"),
            }
            self.count(format!("{act:?}"));
        }
    }

    /// A new version, a broken file and no file, in turn.
    async fn reload(&self) {
        let path = self.proxy.setup.path("plugins/rival.wasm");
        // Whole turns, since a plugin that stayed loaded would hold a descriptor.
        for round in (0..).take_while(|round| round % 4 != 0 || Instant::now() < self.end) {
            match round % 4 {
                0 | 1 => fs::write(&path, rival(&format!("{:05}", round % 100_000))),
                2 => fs::write(&path, "\0asm"),
                _ => fs::remove_file(&path),
            }
            .unwrap();
            self.count("Changes of a plugin".into());
            sleep(RELOAD_PAUSE).await;
        }
    }

    async fn sample(&self, period: Duration) -> Vec<f64> {
        let mut memory = Vec::new();
        for sample in 1..=SAMPLES {
            sleep(period).await;
            let (resident, open) =
                (resident_mib(&self.proxy.child), descriptors(&self.proxy.child));
            println!(
                "{:5.0?} {:9} requests {resident:7.1} MiB {open:6} descriptors",
                period * sample,
                self.last_id.get()
            );
            memory.push(resident);
        }
        memory
    }

    fn count(&self, what: String) {
        *self.counts.borrow_mut().entry(what).or_default() += 1;
    }
}

/// Every reply of the backend holds the id of its request, so another's is a wrong one.
fn is_right(act: Act, id: u64, answer: &Answer) -> bool {
    let has_failed = answer.calls.is_empty() && !answer.error.is_null();
    match act {
        Act::Dawdle => answer.text == backend::story(id).concat() && answer.error.is_null(),
        Act::Reset | Act::BreakOff => has_failed && answer.text.is_empty(),
        Act::BreakValidator | Act::BreakPreparer => {
            has_failed && answer.error["code"] == "plugin_fault"
        }
        Act::Stall => false,
        _ => answer.calls == [weather(&id.to_string())],
    }
}
