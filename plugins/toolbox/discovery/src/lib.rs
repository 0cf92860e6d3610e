//! Finds the tools that are not in the prompt, and the plugins that are not installed.

use forgeguard_plugin::{About, Call, Need, Output, Plugin, Tool, ToolSpec, Turn, catalog};
use forgeguard_toolkit::ranking::rank_tools;
use forgeguard_toolkit::{lookup, words};
use serde::Deserialize;
use serde_json::{Value, json};

const DEFAULT_LIMIT: usize = 8;
const MAX_LIMIT: i64 = 100;

#[derive(Deserialize)]
struct Search {
    query: String,
    limit: Option<i64>,
}

struct Discovery;

impl Plugin for Discovery {
    fn about() -> Result<About, String> {
        Ok(forgeguard_plugin::about!().order(570).needs(Need::Catalog))
    }
}

impl Tool for Discovery {
    fn specs() -> Vec<ToolSpec> {
        let search = "Find more tools by keywords. You can call the ones that it returns.";
        let list = "List the plugins that request_plugin_install can add.";
        vec![
            lookup(
                "tool_search",
                search,
                json!({"query": words(), "limit": {"type": "integer"}}),
                &["query"],
            )
            .with("keep-warm", true),
            lookup("list_available_plugins_to_install", list, json!({}), &[]),
        ]
    }

    fn run(call: &Call, turn: &Turn) -> Output {
        let result = match call.name.as_str() {
            "tool_search" => call.decode().and_then(|arguments| search(arguments, turn)),
            _ => installable(),
        };
        result.unwrap_or_else(|error| error)
    }
}

fn search(Search { query, limit }: Search, turn: &Turn) -> Result<Output, Output> {
    if query.trim().is_empty() {
        return Err(Output::error("`query` is blank."));
    }
    let is_deferred = |tool: &ToolSpec| tool.meta.get("deferred").is_some_and(|set| *set == true);
    let names = turn.tool_names().into_iter().filter(|name| name != "tool_search");
    let mut tools: Vec<_> = names.filter_map(|name| turn.tool(&name)).collect();
    // With none deferred, the prompt is someone else's, who may have left out any.
    if tools.iter().any(is_deferred) {
        tools.retain(is_deferred);
    }

    let limit = limit
        .filter(|&limit| limit > 0)
        .map_or(DEFAULT_LIMIT, |limit| limit.min(MAX_LIMIT) as usize);
    let describe = |at: usize| {
        let tool = &tools[at];
        json!({
            "type": "function", "name": tool.name, "description": tool.description,
            "parameters": tool.parameters, "defer_loading": is_deferred(tool),
        })
    };
    let best = rank_tools(&query, &tools);
    Ok(Output::json(
        &json!({"tools": best.into_iter().take(limit).map(describe).collect::<Value>()}),
    ))
}

fn installable() -> Result<Output, Output> {
    let plugins: Vec<Value> = serde_json::from_str(&catalog::installable()?).unwrap_or_default();
    let describe = |plugin: &Value| {
        let description = format!("{:.240}", plugin["description"].as_str().unwrap_or_default());
        json!({"id": plugin["id"], "name": plugin["id"], "description": description, "tool_type": "plugin"})
    };
    Ok(Output::json(&json!({"tools": plugins.iter().map(describe).collect::<Value>()})))
}

forgeguard_plugin::export!(Discovery: Tool);
