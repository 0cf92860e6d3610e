//! Times a small `Read`, and runs of growing length, through the library and the real components.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use forgeguard::{Runtime, Workflow};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::net::TcpListener;

const READS: usize = 2000;
/// The first run only warms up.
const RUN_STEPS: [usize; 4] = [100, 100, 1000, 10_000];
const FILES: usize = 100;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let folder = tempfile::tempdir()?;
    for file in 0..FILES {
        std::fs::write(folder.path().join(file.to_string()), "A line of some notes.\n".repeat(45))?;
    }
    let steps_left = Arc::new(AtomicUsize::new(0));
    let url = serve_model(Arc::clone(&steps_left)).await?;
    let runtime = Runtime::builder().backend_url(&url).workspace(folder.path()).build().await?;

    let mut times = Vec::new();
    for _ in 0..READS {
        let start = Instant::now();
        let output = runtime.call_tool("Read", &json!({"file_path": "0"})).await;
        times.push(start.elapsed());
        anyhow::ensure!(!output.is_error, "{}", output.content);
    }
    times.sort();
    println!(
        "Read of 1 KB, validators and filters included: median {:.0?}, p99 {:.0?}",
        times[READS / 2],
        times[READS * 99 / 100]
    );

    let workflow =
        Workflow::new("Read the notes.").tool("Read").tool("respond").required_step("Read");
    let workflow =
        workflow.max_iterations(u32::MAX).context(|context| context.budget_tokens = Some(4096));
    for (index, steps) in RUN_STEPS.into_iter().enumerate() {
        steps_left.store(steps + 1, Ordering::Relaxed);
        let start = Instant::now();
        runtime.run(&workflow, "Go ahead.").await?;
        if index > 0 {
            println!(
                "{steps:6} steps in 4,096 tokens: {:8.2?}, then {} resident",
                start.elapsed(),
                resident()
            );
        }
    }
    Ok(())
}

/// A model that reads one file after another, and answers when `steps_left` runs out.
async fn serve_model(steps_left: Arc<AtomicUsize>) -> anyhow::Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    let service = service_fn(move |request: http::Request<Incoming>| {
        let is_step = request.method() == http::Method::POST;
        let (name, arguments) = match steps_left.fetch_sub(is_step.into(), Ordering::Relaxed) {
            1 => ("respond", json!({"message": "Done."})),
            step => ("Read", json!({"file_path": (step % FILES).to_string(), "limit": 100 + step})),
        };
        let message = json!({"tool_calls": [{"function": {"name": name, "arguments": arguments}}]});
        async move {
            drop(request.into_body().collect().await);
            Ok::<_, Infallible>(http::Response::new(
                json!({"choices": [{"message": message}]}).to_string(),
            ))
        }
    });
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            tokio::spawn(
                http1::Builder::new().serve_connection(TokioIo::new(socket), service.clone()),
            );
        }
    });
    Ok(url)
}

fn resident() -> String {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    status
        .lines()
        .find_map(|line| line.strip_prefix("VmRSS:"))
        .unwrap_or("an unknown amount")
        .trim()
        .to_owned()
}
