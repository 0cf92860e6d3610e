//! `forgeguard demo`: the real proxy and plugins, over real sockets, in front of a replay.

mod replay;
mod sandbox;
mod scenes;

use std::io::Write;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anstyle::{AnsiColor, Style};
use forgeguard_core::{Action, Guard, Report, Rules};
use forgeguard_llm::{Routes, Routing};
use forgeguard_proxy::{Pipeline, Proxy};
use forgeguard_tools::Unattended;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::watch;

use self::scenes::Scene;
use super::logging;
use crate::Runtime;
use crate::config::Config;
use crate::options::Options;
use crate::plugins::{self, Tools};

const TITLE: Style = Style::new().bold();
const BEFORE: Style = AnsiColor::Red.on_default();
const PLUGIN: Style = AnsiColor::Cyan.on_default();
const AFTER: Style = AnsiColor::Green.on_default();

pub(super) async fn run() -> anyhow::Result<()> {
    logging::start(tracing::Level::WARN);
    let mut out = anstream::stdout();
    writeln!(out, "No model runs here: a built-in backend replays scripted replies.")?;
    writeln!(out, "The proxy and its sandboxed plugins are the real ones.")?;

    let scenes = scenes::all();
    let replies = scenes.iter().flat_map(|scene| scene.replies.clone());
    let url = format!("http://{}", replay::start(replies.collect()).await?).parse()?;
    let routes = Routes::new(Routing::at(url, Duration::from_secs(10)))?;
    let scratch = tempfile::tempdir()?;
    let workspace = Some(sandbox::prepare(scratch.path())?);
    // Drop-ins would change the scenes.
    let config = Config::load(Options { workspace, no_plugins: true, ..Options::default() })?;
    let loaded = plugins::load(&config, Tools::Only(&["read"])).await?;
    let guard = Guard::new(loaded.registry.chain(), Rules::default());
    let (sender, reports) = mpsc::channel();
    let pipeline =
        Pipeline::new(guard).observe(move |served| drop(sender.send(served.report.clone())));
    let proxy = Proxy::new(watch::channel(pipeline.into()).1, routes.into(), Default::default());
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/v1/chat/completions", listener.local_addr()?);
    tokio::spawn(proxy.serve(listener, std::future::pending()));

    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?;
    for (number, scene) in (1..).zip(&scenes) {
        let messages = json!([{"role": "user", "content": scene.question}]);
        let request = json!({"model": "replay", "messages": messages, "tools": scenes::tools()});
        let response =
            client.post(&url).body(request.to_string()).send().await?.error_for_status()?;
        let answer: Value = serde_json::from_slice(&response.bytes().await?)?;
        writeln!(out, "\n{TITLE}{number}. {}{TITLE:#}", scene.title)?;
        show(&mut out, scene, &reports.try_recv()?, &answer["choices"][0]["message"])?;
    }
    sandbox::show(
        &mut out,
        scenes.len() + 1,
        &Runtime::assemble(&config, &loaded, None, Arc::new(Unattended)).await?,
    )
    .await?;
    writeln!(out, "\nWith your own model: forgeguard proxy --backend-url http://127.0.0.1:8080")?;
    Ok(())
}

fn show(
    out: &mut impl Write,
    scene: &Scene,
    report: &Report,
    answer: &Value,
) -> std::io::Result<()> {
    field(out, "user", Style::new(), scene.question)?;
    for (attempt, reply) in (1..).zip(&scene.replies) {
        field(out, "replay", BEFORE, &describe(&reply.message))?;
        for event in report.events.iter().filter(|event| event.attempt == attempt) {
            let action = match &event.action {
                Action::Nudged(text) => format!("told the model: {text}"),
                Action::Noted(note) => format!("mended {}", note.message),
                action => action.to_string(),
            };
            field(out, "plugin", PLUGIN, &format!("{} {action}", event.plugin))?;
        }
    }
    field(out, "client", AFTER, &describe(answer))?;
    let outcome = format!("{}, {} inference(s)", report.outcome.name(), report.attempts);
    field(out, "outcome", Style::new(), &outcome)
}

fn field(out: &mut impl Write, label: &str, style: Style, text: &str) -> std::io::Result<()> {
    let text = text.replace('\n', &format!("\n{:14}", ""));
    writeln!(out, "   {label:11}{style}{text}{style:#}")
}

/// A message's words and calls.
fn describe(message: &Value) -> String {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let calls = message["tool_calls"].as_array().into_iter().flatten().map(|call| {
        format!(
            "tool call: {} {}",
            text(&call["function"]["name"]),
            text(&call["function"]["arguments"])
        )
    });
    let lines: Vec<_> = std::iter::once(text(&message["content"])).chain(calls).collect();
    lines.join("\n").trim().to_owned()
}
