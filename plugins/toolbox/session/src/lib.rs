//! The tools that speak to whoever the model works for.

use std::collections::HashSet;

use forgeguard_plugin::{About, Call, Need, Output, Plugin, Tool, ToolSpec, Turn, session};
use forgeguard_toolkit::{count, lookup, parameters, tool, words};
use serde::Deserialize;
use serde_json::{Value, json};

const AUTO_RESOLUTION_MS: (u64, u64) = (60_000, 240_000);

#[derive(Deserialize)]
struct Asking {
    questions: Vec<Value>,
    #[serde(rename = "autoResolutionMs")]
    auto_resolution_ms: Option<u64>,
}

struct Session;

impl Plugin for Session {
    fn about() -> Result<About, String> {
        Ok(forgeguard_plugin::about!().order(560).needs(Need::Session))
    }
}

impl Tool for Session {
    fn specs() -> Vec<ToolSpec> {
        let (string, flag) = (json!({"type": "string"}), json!({"type": "boolean"}));
        let status = json!({"type": "string", "enum": ["pending", "in_progress", "completed"]});
        let step = parameters(json!({"step": words(), "status": status}), &["step", "status"]);
        let option =
            parameters(json!({"label": words(), "description": string}), &["label", "description"]);
        let question = parameters(
            json!({
                "id": words(), "header": string, "question": words(),
                "options": {"type": "array", "items": option, "maxItems": 16},
                "isOther": flag, "isSecret": flag,
            }),
            &["id", "header", "question"],
        );
        vec![
            tool(
                "update_plan",
                "Replace your plan, which the user sees. At most one step is in_progress.",
                json!({"plan": {"type": "array", "items": step}, "explanation": string}),
                &["plan"],
            )
            .with("idempotent", true),
            tool(
                "request_user_input",
                "Ask the user, and wait for the answers. isOther allows one that is not among the options.",
                json!({
                    "questions": {"type": "array", "items": question, "minItems": 1, "maxItems": 16},
                    "autoResolutionMs": count("Take the first options if no answer comes in this time"),
                }),
                &["questions"],
            )
            .with("aliases", json!({"auto_resolution_ms": "autoResolutionMs"})),
            lookup("get_context_remaining", "Say how many tokens your context still has room for.", json!({}), &[]),
            tool("new_context", "Forget this conversation, all but the task.", json!({}), &[]),
        ]
    }

    fn run(call: &Call, _: &Turn) -> Output {
        let result = match call.name.as_str() {
            "update_plan" => call.decode().and_then(update_plan),
            "request_user_input" => call.decode().and_then(ask),
            "get_context_remaining" => context_remaining(),
            _ => session::new_context()
                .map(|()| Output::text("A new context starts after this step."))
                .map_err(Into::into),
        };
        result.unwrap_or_else(|error| error)
    }
}

fn update_plan(plan: Value) -> Result<Output, Output> {
    let steps = plan["plan"].as_array().into_iter().flatten();
    if steps.filter(|step| step["status"] == "in_progress").count() > 1 {
        return Err(Output::error("Only one step may be in_progress."));
    }
    session::update_plan(&plan.to_string())?;
    Ok(Output::text("The plan is updated."))
}

fn context_remaining() -> Result<Output, Output> {
    let tokens = session::tokens_remaining()?;
    let status = if tokens.is_some() { "ok" } else { "unknown" };
    Ok(Output::json(&json!({"tokens_remaining": tokens, "status": status})))
}

fn ask(Asking { questions, auto_resolution_ms }: Asking) -> Result<Output, Output> {
    let trimmed = |value: &Value| value.as_str().unwrap_or_default().trim().to_owned();
    let ids: Vec<_> = questions.iter().map(|question| trimmed(&question["id"])).collect();
    if ids.iter().collect::<HashSet<_>>().len() < ids.len() {
        return Err(Output::error("Each question needs an `id` of its own."));
    }
    let mut texts = questions.iter().flat_map(|question| {
        let labels =
            question["options"].as_array().into_iter().flatten().map(|option| &option["label"]);
        labels.chain([&question["id"], &question["question"]])
    });
    if texts.any(|text| trimmed(text).is_empty()) {
        return Err(Output::error("No `id`, `question` or `label` may be blank."));
    }
    let (least, most) = AUTO_RESOLUTION_MS;
    let timeout = auto_resolution_ms.filter(|&ms| ms > 0).map(|ms| ms.clamp(least, most) as u32);
    let given = session::ask(&json!(questions).to_string(), timeout)?;
    let mut result = if given.is_none() { json!({"auto_resolved": true}) } else { json!({}) };
    let first_options =
        || questions.iter().map(|question| trimmed(&question["options"][0]["label"])).collect();
    let answers = ids.into_iter().zip(given.unwrap_or_else(first_options));
    result["answers"] = answers.map(|(id, answer)| (id, json!({"answers": [answer]}))).collect();
    Ok(Output::json(&result))
}

forgeguard_plugin::export!(Session: Tool);
