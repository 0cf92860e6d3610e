//! `forgeguard demo`: the real proxy and plugins, over real sockets, in front of a replay.

mod replay;
mod scenes;

use std::io::Write;
use std::sync::mpsc;
use std::time::Duration;

use anstyle::{AnsiColor, Style};
use forgeguard_core::{Action, Guard, Report, Rules};
use forgeguard_llm::{Backend, BackendConfig, BackendKind};
use forgeguard_proxy::Proxy;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use self::scenes::Scene;
use crate::{logging, plugins};

const TITLE: Style = Style::new().bold();
const BEFORE: Style = AnsiColor::Red.on_default();
const PLUGIN: Style = AnsiColor::Cyan.on_default();
const AFTER: Style = AnsiColor::Green.on_default();

pub(crate) async fn run() -> anyhow::Result<()> {
    logging::start(tracing::Level::WARN);
    let mut out = anstream::stdout();
    writeln!(out, "No model runs here: a built-in backend replays scripted replies.")?;
    writeln!(out, "The proxy and its sandboxed plugins are the real ones.")?;

    let scenes = scenes::all();
    let replies = scenes.iter().flat_map(|scene| scene.replies.clone());
    let backend = Backend::new(BackendConfig {
        url: format!("http://{}", replay::start(replies.collect()).await?).parse()?,
        kind: BackendKind::OpenAi,
        model: None,
        api_key: None,
        timeout: Duration::from_secs(10),
    })?;
    let guard = Guard::new(plugins::bundled().await?.chain(), Rules::default());
    let (sender, reports) = mpsc::channel();
    let proxy = Proxy::new(guard, backend).observe(move |report| drop(sender.send(report.clone())));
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
    writeln!(out, "\nWith your own model: forgeguard proxy --backend-url http://127.0.0.1:8080")?;
    Ok(())
}

fn show(
    out: &mut impl Write,
    scene: &Scene,
    report: &Report,
    answer: &Value,
) -> std::io::Result<()> {
    let mut field = |label: &str, style: Style, text: &str| {
        let text = text.replace('\n', &format!("\n{:14}", ""));
        writeln!(out, "   {label:11}{style}{text}{style:#}")
    };
    field("user", Style::new(), scene.question)?;
    for (attempt, reply) in (1..).zip(&scene.replies) {
        field("replay", BEFORE, &describe(&reply.message))?;
        for event in report.events.iter().filter(|event| event.attempt == attempt) {
            let action = match &event.action {
                Action::Nudged(text) => format!("told the model: {text}"),
                Action::Noted(note) => format!("mended {}", note.message),
                action => action.to_string(),
            };
            field("plugin", PLUGIN, &format!("{} {action}", event.plugin))?;
        }
    }
    field("client", AFTER, &describe(answer))?;
    let outcome = format!("{}, {} inference(s)", report.outcome.name(), report.attempts);
    field("outcome", Style::new(), &outcome)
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
