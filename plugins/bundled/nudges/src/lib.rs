//! All that the model reads from the guard: nudges, the tool prompt, and the decoding constraint.

mod constraint;
mod notices;
mod template;
mod wording;

use forgeguard_plugin::{About, Nudge, Plugin, ToolChoice, ToolSpec, Turn};
use serde_json::{Value, json};

use self::template::fill;
use self::wording::Wording;

/// Of a value or a piece of schema. More would bury the point for a small model.
const QUOTE_BYTES: usize = 600;

struct Nudges;

impl Plugin for Nudges {
    fn about() -> Result<About, String> {
        forgeguard_plugin::settings::<Wording>()?.check()?;
        Ok(forgeguard_plugin::about!().order(400))
    }
}

impl Nudge for Nudges {
    fn render(kind: &str, data: &Value, turn: &Turn) -> Option<String> {
        let wording: Wording = forgeguard_plugin::settings().ok()?;
        match kind {
            "retry" => Some(retry(data["problems"].as_array()?, &wording, turn)),
            "notice" => {
                let code = data["code"].as_str()?;
                let template =
                    wording.notices.get(code).map(String::as_str).or(notices::template(code))?;
                Some(fill(template, |name| {
                    data[name].as_str().map_or_else(|| data[name].to_string(), str::to_owned)
                }))
            }
            "tool-prompt" => Some(tool_prompt(&wording, turn)),
            "past-call" => Some(past_call(data)),
            "past-result" => Some(fill(&wording.past_result, |name| match name {
                "tool" => text(&data["name"]),
                _ => text(&data["content"]),
            })),
            "constraint" => constrain(data["problems"].as_array()?, turn),
            _ => None,
        }
    }
}

fn retry(problems: &[Value], wording: &Wording, turn: &Turn) -> String {
    let Some(first) = problems.first() else {
        return wording.other_call.clone();
    };
    let mut lines = Vec::new();
    for problem in problems {
        let detail = |name: &str| detail(problem, name, turn);
        let own = problem["code"].as_str().and_then(|code| wording.problems.get(code));
        let schema = Some(detail("schema")).filter(|schema| own.is_none() && !schema.is_empty());
        lines.push(own.map_or_else(|| detail("error"), |template| fill(template, detail)));
        // Several faults of one object share its schema.
        lines.extend(
            schema.map(|schema| format!("Schema: {schema}")).filter(|line| !lines.contains(line)),
        );
    }
    let template = match turn.facts().attempt {
        _ if problems.iter().all(|problem| problem["meta"]["advisory"] == true) => &wording.doubt,
        1 => &wording.first,
        2 => &wording.second,
        _ => &wording.third,
    };
    fill(
        template,
        |name| if name == "error" { lines.join("\n") } else { detail(first, name, turn) },
    )
}

/// What a placeholder stands for in one problem.
fn detail(problem: &Value, placeholder: &str, turn: &Turn) -> String {
    let found = problem["meta"].get(placeholder);
    match placeholder {
        "error" => text(&problem["message"]),
        "tools" => turn.tool_names().join(", "),
        "tool" | "path" => found.map(text).unwrap_or_default(),
        _ => {
            let json = found.filter(|json| placeholder == "value" || !json.is_null());
            let json = json.map(Value::to_string).unwrap_or_default();
            let end = json.floor_char_boundary(QUOTE_BYTES);
            format!("{}{}", &json[..end], if end < json.len() { "…" } else { "" })
        }
    }
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

fn callable_tools(turn: &Turn) -> Vec<ToolSpec> {
    let chosen = turn.facts().chosen_tools;
    let names = if chosen.is_empty() { turn.tool_names() } else { chosen };
    names.iter().filter_map(|name| turn.tool(name)).collect()
}

fn constrain(problems: &[Value], turn: &Turn) -> Option<String> {
    let (mut tools, mut parallel_calls) = (callable_tools(turn), turn.facts().parallel_calls);
    for only in problems.iter().filter_map(|problem| problem["meta"]["only"].as_array()) {
        tools.retain(|tool| only.iter().any(|name| *name == tool.name));
        // The model has more in mind, and would fill further calls with it.
        parallel_calls = false;
    }
    (!tools.is_empty()).then(|| constraint::schema(&tools, parallel_calls).to_string())
}

fn tool_prompt(wording: &Wording, turn: &Turn) -> String {
    let describe = |tool: &ToolSpec| {
        json!({"name": tool.name, "description": tool.description, "parameters": tool.parameters})
            .to_string()
    };
    let schemas = callable_tools(turn)
        .iter()
        .filter(|tool| !tool.meta.contains_key("deferred"))
        .map(describe)
        .collect::<Vec<_>>()
        .join("\n");
    let rule = match turn.facts().tool_choice {
        ToolChoice::Required => "You must call a tool now.",
        _ => "If no tool is needed, or you have its result, answer in plain text.",
    };
    fill(
        &wording.tool_prompt,
        |name| if name == "rule" { rule.to_owned() } else { schemas.clone() },
    )
}

/// In the format that the tool prompt asks for, so that the history shows it to the model again.
fn past_call(data: &Value) -> String {
    let written = data["calls"].as_array().into_iter().flatten().map(|call| {
        let arguments = serde_json::from_str(&text(&call["arguments"])).unwrap_or(json!({}));
        format!("<tool_call>{}</tool_call>", json!({"name": call["name"], "arguments": arguments}))
    });
    let lines: Vec<_> = std::iter::once(text(&data["content"])).chain(written).collect();
    lines.join("\n").trim_start().to_owned()
}

forgeguard_plugin::export!(Nudges: Nudge);
