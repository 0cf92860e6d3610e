//! The Rust side of the cases that every SDK must pass.

use std::fs;

use forgeguard_plugin::files::{self, Change};
use forgeguard_plugin::process::{self, Command, Report};
use forgeguard_plugin::{
    About, Call, Input, Marker, Need, Output, Parsed, Phase, Plugin, Problem, RunsOn, Span,
    StreamingParser, Tool, ToolSpec, Turn, Validator, Verdict, catalog, find_secrets, http, mcp,
    note, session, settings, state, tools,
};
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Deserialize)]
struct Arguments {
    deed: String,
    text: String,
}

struct Probe;

impl Plugin for Probe {
    fn about() -> Result<About, String> {
        let needs = [
            Need::Write,
            Need::Net,
            Need::Run,
            Need::Session,
            Need::Catalog,
            Need::Mcp,
            Need::Tools,
            Need::Conversation,
        ];
        let about = About::new("probe")
            .marker(Marker::Anywhere("@probe".into()))
            .marker(Marker::Anywhere("«".into()));
        Ok(needs
            .into_iter()
            .fold(about.shield().phase(Phase::Repair).runs_on(RunsOn::Replies), About::needs))
    }
}

impl StreamingParser for Probe {
    fn parse_stream(Input { text, start, .. }: &Input, _: &Turn) -> Parsed {
        let find = |sign| text[*start..].find(sign).map(|at| start + at);
        let thought = find("«").zip(find("»")).map(|(opener, closer)| {
            Span::reasoning(opener..closer + "»".len(), opener + "«".len()..closer)
        });
        let attempt = find("@probe")
            .map(|at| Span::attempt(at..text.len(), Problem::new("probe", "Not like that.")));
        Parsed::new(thought.into_iter().chain(attempt).collect(), *start)
    }
}

impl Validator for Probe {
    fn validate(text: &str, mut calls: Vec<Call>, turn: &Turn) -> Verdict {
        if text == "Doubt me." {
            let last = turn.messages(Some(1)).remove(0);
            return Verdict::Reject(vec![
                Problem::new("probe", format!("{} {} {}", last.index, last.role, last.text))
                    .advisory(),
            ]);
        }
        let Some(problem) = calls.first().and_then(|call| turn.check(call).into_iter().next())
        else {
            return Verdict::Accept;
        };
        let Some(tool) = turn.tool(&calls[0].name) else {
            calls[0].name = "get_weather".into();
            note("renamed", &calls[0].name);
            return Verdict::Rewrite(calls);
        };
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let found = [
            text(&tool.parameters["required"][0]),
            problem.code,
            turn.history(Some(1))[0].calls[0].name.clone(),
            turn.has_succeeded("read_file", Some(("path", &json!("a")))).to_string(),
            turn.facts().attempt.to_string(),
            text(&settings::<Value>().unwrap_or_default()["tone"]),
        ];
        Verdict::Reject(vec![Problem::new("probe", found.join(" ")).in_call(&calls[0])])
    }
}

impl Tool for Probe {
    fn specs() -> Vec<ToolSpec> {
        let spec = |name| ToolSpec::new(name, "", json!({"type": "object"}));
        vec![spec("probe"), spec("reach").with("read-only", true).with("timeout-ms", 600_000)]
    }

    fn run(call: &Call, _: &Turn) -> Output {
        let work = if call.name == "reach" { reach } else { probe };
        call.decode().and_then(work).map_or_else(|error| error, Output::text)
    }
}

fn probe(Arguments { deed, text }: Arguments) -> Result<String, Output> {
    assert!(deed != "crash", "on purpose");
    match &*deed {
        "secrets" => Ok(find_secrets(&text)[0].len().to_string()),
        path => files::replace(path, text.as_bytes()).map(|()| "Saved.".into()),
    }
}

fn reach(Arguments { deed, text }: Arguments) -> Result<String, Output> {
    let read =
        || fs::read(files::for_reading(&text)?).map_err(|error| files::explain(&text, &error));
    let decoded = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
    let command = |script: &str| Command {
        script: script.into(),
        folder: String::new(),
        options: String::new(),
    };
    let shown = |report: Report| format!("{} {}", report.exit_code.unwrap_or(-1), report.stdout);
    Ok(match &*deed {
        "read" => decoded(read()?),
        "list" => {
            let entries = fs::read_dir(files::for_reading(&text)?).into_iter().flatten().flatten();
            let name = |entry: fs::DirEntry| {
                format!(
                    "{}{}",
                    entry.file_name().display(),
                    if entry.path().is_dir() { "/" } else { "" }
                )
            };
            let mut names: Vec<_> = entries.map(name).collect();
            names.sort();
            names.join(" ")
        }
        "read-many" => {
            let found = files::read_many(&text, &["a.txt".into(), ".env".into()])?;
            found
                .iter()
                .map(|bytes| bytes.as_ref().map_or("none".into(), |bytes| bytes.len().to_string()))
                .collect::<Vec<_>>()
                .join(" ")
        }
        "move" => {
            files::lock(&[&text, "data/moved.txt"])?;
            let moved = Change {
                path: "data/moved.txt".into(),
                content: Some(read()?),
                mode_of: Some(text.clone()),
            };
            files::change(&[moved, Change { path: text, content: None, mode_of: None }])?;
            "Moved.".into()
        }
        "post" => {
            let headers = vec![("x-probe".into(), "1".into())];
            let response = http::send(&http::Request {
                method: "POST".into(),
                url: text,
                headers,
                body: "å".into(),
            })?;
            format!("{} {}", response.status, decoded(response.body))
        }
        "run" => shown(process::run(&command(&text), 20_000)?),
        "converse" => {
            let started = process::start(&command("head -n 1"))?;
            process::write(started, &text)?;
            shown(process::read(started, 60_000)?)
        }
        "keep" => {
            state::put("key", text.as_bytes())?;
            [(); 2].map(|()| state::take("key").map_or("none".into(), decoded)).join(" ")
        }
        "call" => tools::call("Read", &json!({"file_path": text}))?.content,
        "plan" => {
            session::update_plan(
                &json!({"plan": [{"step": text, "status": "pending"}]}).to_string(),
            )?;
            session::tokens_remaining()?.map_or("none".into(), |tokens| tokens.to_string())
        }
        "ask" => session::ask(&json!([{"header": "Drink", "question": text}]).to_string(), None)?
            .unwrap_or_default()
            .concat(),
        "catalog" => serde_json::from_str::<Value>(&catalog::installable()?).unwrap_or_default()[0]
            ["id"]
            .as_str()
            .unwrap_or_default()
            .into(),
        _ => mcp::read_resource(&text, "a:b")?,
    })
}

forgeguard_plugin::export!(Probe: Parser, Validator, Tool);
