//! Writes calls as each family of models does.

use serde_json::{Map, Value, json};

pub(super) type Arguments = Map<String, Value>;

/// How values are kept apart from markup.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Strings {
    Escaped,
    /// Written as they are, so one that holds the dialect's own structure cannot be expressed.
    Verbatim,
}

/// In `call`, `$name` stands for the tool, and the other `$word` for the arguments in that grammar.
#[derive(Debug, Clone, Copy)]
pub(super) struct Dialect {
    opener: &'static str,
    call: &'static str,
    separator: &'static str,
    closer: &'static str,
}

const fn dialect(
    opener: &'static str,
    call: &'static str,
    separator: &'static str,
    closer: &'static str,
) -> Dialect {
    Dialect { opener, call, separator, closer }
}

pub(super) const DIALECTS: &[Dialect] = &[
    dialect("", "<tool_call>\n$object\n</tool_call>", "\n", ""),
    dialect("<tool_calls>[", "$object", ", ", "]</tool_calls>"),
    dialect("<tools>\n", "$object", "\n", "\n</tools>"),
    dialect("", "<tool_call>\n<function=$name>\n$qwen</function>\n</tool_call>", "\n", ""),
    dialect(
        "<seed:think>Hm.</seed:think><seed:tool_call>\n",
        "<function=$name>\n$qwen</function>",
        "\n",
        "\n</seed:tool_call>",
    ),
    dialect("[TOOL_CALLS] [", "$object", ", ", "]"),
    dialect("", "[TOOL_CALLS]$name[CALL_ID]a1B2c3D4e[ARGS]$json", "", ""),
    dialect("<|python_tag|>", r#"{"name": "$name", "parameters": $json}"#, "; ", "<|eom_id|>"),
    dialect("", "<function=$name>$json</function>", "\n", ""),
    dialect("[", "$name($python)", ", ", "]"),
    dialect("<function_calls>", "$name($python)", "\n", "</function_calls>"),
    dialect("<|tool_call_start|>[", "$name($python)", ", ", "]<|tool_call_end|>"),
    dialect(
        "",
        "<|start|>assistant<|channel|>commentary to=functions.$name <|constrain|>json<|message|>$json<|call|>",
        "",
        "",
    ),
    dialect(
        "<｜tool▁calls▁begin｜>",
        "<｜tool▁call▁begin｜>function<｜tool▁sep｜>$name\n```json\n$json\n```<｜tool▁call▁end｜>",
        "\n",
        "<｜tool▁calls▁end｜>",
    ),
    dialect(
        "<｜tool▁calls▁begin｜>",
        "<｜tool▁call▁begin｜>$name<｜tool▁sep｜>$json<｜tool▁call▁end｜>",
        "",
        "<｜tool▁calls▁end｜>",
    ),
    dialect(
        "<｜DSML｜function_calls>\n",
        "<｜DSML｜invoke name=\"$name\">\n$dsml</｜DSML｜invoke>",
        "\n",
        "\n</｜DSML｜function_calls>",
    ),
    dialect("", "<tool_call>$name\n$glm</tool_call>", "\n", ""),
    dialect(
        "<|tool_calls_section_begin|>",
        "<|tool_call_begin|>functions.$name:0<|tool_call_argument_begin|>$json<|tool_call_end|>",
        "",
        "<|tool_calls_section_end|>",
    ),
    dialect(
        "<minimax:tool_call>\n",
        "<invoke name=\"$name\">\n$invoke</invoke>",
        "\n",
        "\n</minimax:tool_call>",
    ),
    dialect(
        "<function_calls>\n",
        "<invoke name=\"$name\">\n$invoke</invoke>",
        "\n",
        "\n</function_calls>",
    ),
    dialect("<|channel>thought\nHm.<channel|>", "<|tool_call>call:$name$gemma<tool_call|>", "", ""),
    dialect("", "<start_function_call>call:$name$escape<end_function_call>", "", ""),
    dialect("```tool_code\n", "print(default_api.$name($python))", "\n", "\n```"),
    dialect("<|tool_call|>[", "$object", ", ", "]"),
    dialect("functools[", "$object", ", ", "]"),
    dialect(
        "<|START_ACTION|>[",
        r#"{"tool_call_id": "0", "tool_name": "$name", "parameters": $json}"#,
        ",\n",
        "]<|END_ACTION|>",
    ),
    dialect(
        "Action: ```json\n[",
        r#"{"tool_name": "$name", "parameters": $json}"#,
        ",\n",
        "]\n```",
    ),
    dialect("<TOOLCALL>[", "$object", ", ", "]</TOOLCALL>"),
    dialect("", "Action: $name\nAction Input: $json", "\n", ""),
    dialect("", "$object", "\n", ""),
    dialect("```json\n[", "$object", ",\n", "]\n```"),
    // Without their wrappers.
    dialect("", "<function=$name>\n$qwen</function>", "\n", ""),
    dialect("", "<invoke name=\"$name\">\n$invoke</invoke>", "\n", ""),
    dialect("", "<|DSML|invoke name=\"$name\">\n$dsml</|DSML|invoke>", "\n", ""),
    dialect("", "<｜tool▁call▁begin｜>$name<｜tool▁sep｜>$json<｜tool▁call▁end｜>", "", ""),
    dialect("", "$name[ARGS]$json", "\n", ""),
    dialect("", "$name$glm</tool_call>", "\n", ""),
    dialect("", "call:$name$gemma<tool_call|>", "\n", ""),
];

impl Dialect {
    pub(super) fn strings(&self) -> Strings {
        let is_escaped =
            ["$json", "$object", "$python"].iter().any(|grammar| self.call.contains(grammar));
        if is_escaped { Strings::Escaped } else { Strings::Verbatim }
    }

    pub(super) fn write(&self, calls: &[(&str, Arguments)]) -> String {
        let calls: Vec<_> =
            calls.iter().map(|(name, arguments)| self.write_call(name, arguments)).collect();
        [self.opener, &calls.join(self.separator), self.closer].concat()
    }

    fn write_call(&self, name: &str, arguments: &Arguments) -> String {
        let template = self.call.replace("$name", name);
        let (before, rest) = template.split_once('$').unwrap();
        let (grammar, after) =
            rest.split_at(rest.find(|c: char| !c.is_ascii_lowercase()).unwrap_or(rest.len()));
        let each = |write: &dyn Fn(&str, &Value) -> String, separator: &str| {
            arguments
                .iter()
                .map(|(key, value)| write(key, value))
                .collect::<Vec<_>>()
                .join(separator)
        };
        let raw = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let payload = match grammar {
            "json" => json!(arguments).to_string(),
            "object" => json!({"name": name, "arguments": arguments}).to_string(),
            "python" => {
                each(&|key, value| format!("{key}={}", literal(value, &python_scalar)), ", ")
            }
            "gemma" => literal(&json!(arguments), &|scalar| quoted(scalar, "<|\"|>")),
            "escape" => literal(&json!(arguments), &|scalar| quoted(scalar, "<escape>")),
            "qwen" => {
                each(&|key, value| format!("<parameter={key}>\n{}\n</parameter>\n", raw(value)), "")
            }
            "invoke" => each(
                &|key, value| format!("<parameter name=\"{key}\">{}</parameter>\n", raw(value)),
                "",
            ),
            "glm" => each(
                &|key, value| {
                    format!("<arg_key>{key}</arg_key>\n<arg_value>{}</arg_value>\n", raw(value))
                },
                "",
            ),
            _ => each(
                &|key, value| {
                    let (is_string, text) = (value.is_string(), raw(value));
                    format!(
                        "<｜DSML｜parameter name=\"{key}\" string=\"{is_string}\">{text}</｜DSML｜parameter>\n"
                    )
                },
                "",
            ),
        };
        [before, &payload, after].concat()
    }
}

fn literal(value: &Value, scalar: &dyn Fn(&Value) -> String) -> String {
    match value {
        Value::Array(items) => {
            format!(
                "[{}]",
                items.iter().map(|item| literal(item, scalar)).collect::<Vec<_>>().join(", ")
            )
        }
        Value::Object(members) => {
            let member = |(key, value): (&String, _)| {
                format!("{}:{}", scalar(&json!(key)), literal(value, scalar))
            };
            format!("{{{}}}", members.iter().map(member).collect::<Vec<_>>().join(","))
        }
        _ => scalar(value),
    }
}

fn python_scalar(value: &Value) -> String {
    match value {
        Value::Null => "None".into(),
        Value::Bool(flag) => if *flag { "True" } else { "False" }.into(),
        Value::String(text) => {
            let escaped = text.replace('\\', "\\\\").replace('\'', "\\'").replace('\n', "\\n");
            format!("'{}'", escaped.replace('\r', "\\x0d"))
        }
        number => number.to_string(),
    }
}

fn quoted(value: &Value, quote: &str) -> String {
    value.as_str().map_or_else(|| value.to_string(), |text| format!("{quote}{text}{quote}"))
}
