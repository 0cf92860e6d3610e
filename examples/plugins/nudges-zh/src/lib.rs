//! Asks for retries in Chinese, so that a model does not answer a nudge by changing its language.

use forgeguard_plugin::{About, Nudge, Plugin, Turn};
use serde_json::Value;

/// More of a schema would bury the point for a small model.
const SCHEMA_BYTES: usize = 600;

struct Chinese;

impl Plugin for Chinese {
    fn about() -> Result<About, String> {
        Ok(forgeguard_plugin::about!().description("Asks for retries in Chinese"))
    }
}

impl Nudge for Chinese {
    fn render(kind: &str, data: &Value, turn: &Turn) -> Option<String> {
        let problems = data["problems"].as_array().filter(|_| kind == "retry")?;
        if problems.is_empty() {
            return Some(
                "同一条回复中的另一个调用被拒绝，因此本调用未执行。如仍需要，请重新发送。".into(),
            );
        }
        let faults: Vec<_> = problems.iter().map(|problem| explain(problem, turn)).collect();
        let (opening, closing) = match turn.facts().attempt {
            1 => ("你的上一条回复未被接受。", "请改正后重新回复。"),
            2 => ("这条回复仍未被接受。", "只改正上述问题，不要道歉或解释。"),
            _ => ("注意：这些回复全部被拒绝。", "下一条回复必须改正上述问题。"),
        };
        Some(format!("{opening}\n{}\n{closing}", faults.join("\n")))
    }
}

/// A code that it does not know keeps its own message, which alone has the particulars.
fn explain(problem: &Value, turn: &Turn) -> String {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let (meta, tool) = (&problem["meta"], text(&problem["meta"]["tool"]));
    let schema = meta["schema"].to_string();
    let schema = &schema[..schema.floor_char_boundary(SCHEMA_BYTES)];
    match (&*text(&problem["code"]), &*text(&meta["path"])) {
        ("unknown-tool", _) => {
            format!("没有名为 `{tool}` 的工具。可用的工具：{}。", turn.tool_names().join("、"))
        }
        ("malformed-arguments", _) => format!("`{tool}` 的参数必须是一个 JSON 对象：{schema}"),
        ("invalid-arguments", path) if meta["keyword"] == "required" => {
            format!("`{tool}{path}` 缺少必填参数。要求：{schema}")
        }
        ("invalid-arguments", "") => format!("`{tool}` 的参数不符合要求：{schema}"),
        ("invalid-arguments", path) => format!("`{tool}` 的参数 `{path}` 不符合要求：{schema}"),
        ("truncated", _) => "回复达到长度上限而被截断。请缩短后重新发送该调用。".into(),
        ("too-many-calls", _) => "一次只能调用一个工具。".into(),
        ("calls-forbidden", _) => "现在不能调用工具，请直接用文字回答。".into(),
        ("call-required", _) => "现在必须调用工具，不能只用文字回答。".into(),
        ("call-announced", _) => "你只说了要做什么，却没有调用工具。请现在调用。".into(),
        ("empty-reply", _) => "回复是空的。请调用工具，或直接回答。".into(),
        _ => text(&problem["message"]),
    }
}

forgeguard_plugin::export!(Chinese: Nudge);
