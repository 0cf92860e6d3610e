//! Reads `tools` and `tool_choice`.

use std::sync::Arc;

use forgeguard_core::{ToolChoice, ToolSet, ToolSpec};
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::ApiError;
use crate::object::JsonObject;

const MAX_TOOLS: usize = 1024;
/// Of one tool: some 60,000 tokens. It bounds the time that compiling it takes.
const MAX_SCHEMA_BYTES: usize = 256 << 10;
/// Counts the JSON text; the compiled validators take several times as much.
const CACHED_BYTES: u64 = 8 << 20;
const CACHED_SETS: usize = 256;

/// The one argument of the function that stands for a custom tool.
pub(crate) const INPUT: &str = "input";
pub(crate) const INPUT_SCHEMA: &str =
    r#"{"type":"object","properties":{"input":{"type":"string"}},"required":["input"]}"#;
/// The `meta` of such a tool, and of a call that came in its form.
pub(crate) const CUSTOM: &str = r#"{"custom":true}"#;

#[derive(Clone)]
struct ByLength;

impl Weighter<String, Arc<ToolSet>> for ByLength {
    fn weight(&self, json: &String, _: &Arc<ToolSet>) -> u64 {
        (json.len() as u64).max(CACHED_BYTES / CACHED_SETS as u64)
    }
}

/// Remembers decoded tool lists and their compiled schemas, since a client sends the same list
/// with every request.
pub struct ToolCache(Cache<String, Arc<ToolSet>, ByLength>);

impl Default for ToolCache {
    fn default() -> Self {
        Self(Cache::with_weighter(CACHED_SETS, CACHED_BYTES, ByLength))
    }
}

impl ToolCache {
    pub(crate) fn tools(&self, json: &str) -> Result<Arc<ToolSet>, ApiError> {
        self.0.get_or_insert_with(json, || read_tools(json).map(Arc::new))
    }

    /// One tool with the schema of the answer, if this `response_format` asks for JSON.
    pub(crate) fn reply_format(&self, format: &Value) -> Option<Arc<ToolSet>> {
        let stated = format["json_schema"].get("schema").or(format.get("schema"));
        let parameters = match format["type"].as_str()? {
            "json_schema" | "json_object" => {
                stated.map_or(r#"{"type":["object","array"]}"#.to_owned(), Value::to_string)
            }
            _ => return None,
        };
        // No list of tools begins like this.
        let key = Some(format!("format {parameters}"))
            .filter(|_| parameters.len() <= MAX_SCHEMA_BYTES)?;
        let tool = ToolSpec { name: "reply".to_owned(), parameters, ..ToolSpec::default() }
            .flagged("json-reply");
        self.0.get_or_insert_with(&key, || Ok::<_, ()>(Arc::new(ToolSet::new([tool])))).ok()
    }
}

pub(crate) fn write_tool(tool: &ToolSpec) -> JsonObject {
    let function =
        JsonObject::default().value("name", &*tool.name).value("description", &*tool.description);
    JsonObject::default()
        .value("type", "function")
        .raw("function", function.raw("parameters", &tool.parameters))
}

#[derive(Deserialize)]
struct Offered<'a> {
    #[serde(borrow)]
    function: Option<Definition<'a>>,
    custom: Option<Value>,
}

#[derive(Deserialize)]
struct Definition<'a> {
    name: String,
    description: Option<String>,
    #[serde(borrow)]
    parameters: Option<&'a RawValue>,
}

pub(crate) fn read_tools(json: &str) -> Result<ToolSet, ApiError> {
    let offered: Option<Vec<Offered<'_>>> =
        serde_json::from_str(json).map_err(|error| ApiError::malformed("tools", error))?;
    let offered = offered.unwrap_or_default();
    if offered.len() > MAX_TOOLS {
        return Err(ApiError::invalid_request(format_args!(
            "more than {MAX_TOOLS} tools are offered"
        )));
    }
    let spec = |Definition { name, description, parameters }| {
        let parameters = parameters.map_or("{}", RawValue::get);
        if parameters.len() > MAX_SCHEMA_BYTES {
            return Err(ApiError::invalid_request(format_args!(
                "the schema of the tool {name:?} is larger than {} KiB",
                MAX_SCHEMA_BYTES >> 10
            )));
        }
        let (description, parameters) = (description.unwrap_or_default(), parameters.to_owned());
        Ok(ToolSpec { name, description, parameters, meta: String::new() })
    };
    let specs = offered
        .into_iter()
        .filter_map(|tool| tool.function.map(spec).or_else(|| custom_spec(&tool.custom?).map(Ok)));
    Ok(ToolSet::new(specs.collect::<Result<Vec<_>, _>>()?))
}

/// A model that gets the tool as a function can still read its grammar.
fn custom_spec(tool: &Value) -> Option<ToolSpec> {
    let texts = [&tool["description"], &tool["format"]["grammar"]["definition"]];
    let description =
        texts.iter().filter_map(|text| text.as_str()).collect::<Vec<_>>().join("\n\n");
    Some(ToolSpec {
        name: tool["name"].as_str()?.to_owned(),
        description,
        parameters: INPUT_SCHEMA.to_owned(),
        meta: CUSTOM.to_owned(),
    })
}

/// Whether a call is wanted, and the tools that it is limited to.
pub(crate) fn read_choice(
    choice: &Value,
    tools: &ToolSet,
) -> Result<(ToolChoice, Vec<String>), ApiError> {
    let allowed = &choice["allowed_tools"];
    let (mode, named) = match (choice, allowed["tools"].as_array()) {
        (Value::Null, _) => (Some("auto"), &[][..]),
        (Value::Object(_), Some(named)) => (allowed["mode"].as_str(), &named[..]),
        (Value::Object(_), None) => (Some("required"), std::slice::from_ref(choice)),
        _ => (choice.as_str(), &[][..]),
    };
    let mode = match mode {
        Some("auto") => ToolChoice::Auto,
        Some("none") => ToolChoice::None,
        Some("required" | "any") => ToolChoice::Required,
        _ => {
            return Err(ApiError::invalid_request(
                "`tool_choice` must be auto, none, required or a tool",
            ));
        }
    };
    let offered_name = |tool: &Value| {
        let spec = tool.get("custom").unwrap_or(&tool["function"])["name"]
            .as_str()
            .and_then(|name| tools.get(name));
        let unknown =
            || ApiError::invalid_request("`tool_choice` names a function that is not in `tools`");
        spec.map(|spec| spec.name.clone()).ok_or_else(unknown)
    };
    Ok((mode, named.iter().map(offered_name).collect::<Result<_, _>>()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn offer(name: usize, schema_bytes: usize) -> String {
        let schema = format!("{{{}}}", " ".repeat(schema_bytes - 2));
        format!(r#"[{{"function": {{"name": "t{name}", "parameters": {schema}}}}}]"#)
    }

    #[test]
    fn a_schema_past_the_limit_is_refused_by_its_tools_name() {
        assert!(read_tools(&offer(7, MAX_SCHEMA_BYTES)).is_ok());
        let refusal = read_tools(&offer(7, MAX_SCHEMA_BYTES + 1)).err().unwrap();
        assert_eq!(refusal.message(), r#"the schema of the tool "t7" is larger than 256 KiB"#);
    }

    #[test]
    fn the_cache_keeps_to_its_limits_and_still_serves_every_list() {
        for (schema_bytes, most) in [(2, CACHED_SETS), (128 << 10, 64)] {
            let cache = ToolCache::default();
            for name in 0..2 * most {
                let tools = cache.tools(&offer(name, schema_bytes)).unwrap();
                assert!(tools.get(&format!("t{name}")).is_some());
            }
            assert!((1..=most).contains(&cache.0.len()), "{}", cache.0.len());
        }
    }
}
