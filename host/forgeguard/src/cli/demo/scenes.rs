//! What the demo's backend says. What the proxy makes of it is not written down anywhere.

use serde_json::{Value, json};

use super::replay::Reply;

pub(super) struct Scene {
    pub(super) title: &'static str,
    pub(super) question: &'static str,
    /// The first reply, and those to the retries.
    pub(super) replies: Vec<Reply>,
}

pub(super) fn tools() -> Value {
    let tool = |name: &str, properties: Value, required: &str| {
        let parameters =
            json!({"type": "object", "properties": properties, "required": [required]});
        json!({"type": "function", "function": {"name": name, "parameters": parameters}})
    };
    let days = json!({"type": "integer", "minimum": 1, "maximum": 7});
    json!([
        tool("get_forecast", json!({"city": {"type": "string"}, "days": days}), "city"),
        tool("run_shell", json!({"command": {"type": "string"}}), "command"),
    ])
}

pub(super) fn all() -> Vec<Scene> {
    vec![
        Scene {
            title: "A call written as text",
            question: "Will it rain in Bergen?",
            replies: vec![Reply::text(
                "Let me look.\n<tool_call>{'name': 'get_forecast', 'arguments': {'city': 'Bergen',}}",
            )],
        },
        Scene {
            title: "Another model's dialect, with values typed by the schema",
            question: "And the next three days in Hanoi?",
            replies: vec![Reply::text(
                "<function=get_forecast>\n<parameter=city>Hanoi</parameter>\n\
                 <parameter=days>3</parameter>\n</function>",
            )],
        },
        Scene {
            title: "A format that no parser has seen, read by the tool's own names",
            question: "What about Quito?",
            replies: vec![Reply::text(
                "<use_tool><name>get_forecast</name><city>Quito</city></use_tool>",
            )],
        },
        Scene {
            title: "A name and arguments mended by the schema",
            question: "Two days in Accra, please.",
            replies: vec![Reply::call(
                "functions.GetForecast",
                r#"{"city": "Accra", "days": "2"}"#,
            )],
        },
        Scene {
            title: "An example is not a call",
            question: "How would you clear the build folder?",
            replies: vec![Reply::text(
                "I would send `[TOOL_CALLS]run_shell{\"command\": \"rm -r build\"}`. Shall I?",
            )],
        },
        Scene {
            title: "An invalid value goes back to the model",
            question: "What does the month look like in Lima?",
            replies: vec![
                Reply::call("get_forecast", r#"{"city": "Lima", "days": 30}"#),
                Reply::call("get_forecast", r#"{"city": "Lima", "days": 7}"#),
            ],
        },
        Scene {
            title: "A value that the user never gave is doubted",
            question: "Do I need an umbrella?",
            replies: vec![
                Reply::call("get_forecast", r#"{"city": "London"}"#),
                Reply::text("Which city are you in?"),
            ],
        },
        Scene {
            title: "A call that was cut off is never completed by guesswork",
            question: "Delete the old logs.",
            replies: vec![
                Reply::call("run_shell", r#"{"command": "rm -r logs"#).cut_off(),
                Reply::call("run_shell", r#"{"command": "rm -r logs/old"}"#),
            ],
        },
    ]
}
