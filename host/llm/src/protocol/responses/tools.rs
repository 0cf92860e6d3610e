//! Turns namespaced and custom tools into plain functions, and their calls back.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::ApiError;
use crate::protocol::draft::{self, escaped};

/// The one argument of the function that stands for a custom tool.
pub(crate) const INPUT: &str = "input";
const INPUT_SCHEMA: &str =
    r#"{"type":"object","properties":{"input":{"type":"string"}},"required":["input"]}"#;

#[derive(Deserialize)]
pub(crate) struct Tool<'a> {
    r#type: String,
    #[serde(default)]
    name: String,
    #[serde(borrow)]
    description: Option<&'a RawValue>,
    parameters: Option<&'a RawValue>,
    format: Option<Value>,
    #[serde(default)]
    tools: Vec<Tool<'a>>,
}

/// A tool as the client knows it.
pub(crate) struct Known {
    pub(crate) name: String,
    pub(crate) namespace: Option<String>,
    pub(crate) is_custom: bool,
}

/// By the name that the model knows.
pub(crate) type Names = HashMap<String, Known>;

/// Backends allow no dot in a name.
pub(crate) fn flat_name(namespace: Option<&str>, name: &str) -> String {
    namespace.map_or_else(
        || name.to_owned(),
        |namespace| format!("{}__{name}", namespace.trim_end_matches('_')),
    )
}

/// The list for the backend.
pub(crate) fn flatten(tools: &[Tool<'_>], names: &mut Names) -> Result<String, ApiError> {
    let mut written = Vec::new();
    for outer in tools {
        let namespace = (outer.r#type == "namespace").then_some(&*outer.name);
        // What is said of a namespace is said once, with its first tool.
        let mut preface = outer.description.filter(|_| namespace.is_some());
        for tool in if namespace.is_some() { &outer.tools[..] } else { std::slice::from_ref(outer) }
        {
            let name = flat_name(namespace, &tool.name);
            written.push(tool.as_function(&escaped(&name), preface.take())?);
            let known = Known {
                name: tool.name.clone(),
                namespace: namespace.map(str::to_owned),
                is_custom: tool.r#type == "custom",
            };
            if names.insert(name.clone(), known).is_some() {
                return Err(ApiError::malformed("tools", format_args!("two are named `{name}`")));
            }
        }
    }
    Ok(format!("[{}]", written.join(",")))
}

impl Tool<'_> {
    fn as_function(&self, name: &str, preface: Option<&RawValue>) -> Result<String, ApiError> {
        let parameters = match &*self.r#type {
            "function" => self.parameters.map(RawValue::get),
            "custom" => Some(INPUT_SCHEMA),
            other => return Err(ApiError::cannot_carry(format_args!("the tool type `{other}`"))),
        };
        // No backend can decode under a custom tool's grammar, but the model can read it.
        let grammar =
            self.format.as_ref().and_then(|format| format["definition"].as_str()).map(escaped);
        let texts = [preface, self.description]
            .into_iter()
            .flatten()
            .map(|json| draft::inner("description", Some(json)));
        let texts: Vec<_> = texts.chain(grammar.as_deref().map(Ok)).collect::<Result<_, _>>()?;
        Ok(draft::tool(name, Some(&format!("\"{}\"", texts.join("\\n\\n"))), parameters))
    }
}
