//! Turns namespaced and custom tools into plain functions, and their calls back.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::ApiError;
use crate::chat::tools::INPUT_SCHEMA;
use crate::protocol::draft::{self, escaped};

/// Codex searches its own tools with one that has this type and no name.
pub(crate) const TOOL_SEARCH: &str = "tool_search";

#[derive(Deserialize)]
pub(crate) struct Tool<'a> {
    r#type: String,
    #[serde(default)]
    name: String,
    #[serde(borrow)]
    description: Option<&'a RawValue>,
    parameters: Option<&'a RawValue>,
    format: Option<Value>,
    execution: Option<String>,
    #[serde(default)]
    tools: Vec<Tool<'a>>,
}

/// A tool as the client knows it.
pub(crate) struct Known {
    pub(crate) name: String,
    pub(crate) namespace: Option<String>,
    pub(crate) kind: ToolKind,
}

/// Each has its own type of item for a call.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum ToolKind {
    #[default]
    Function,
    Custom,
    Search,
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

/// The JSON of each function that `names` does not have yet. A conversation may bring the same tool more than once.
pub(crate) fn flatten(tools: &[Tool<'_>], names: &mut Names) -> Result<Vec<String>, ApiError> {
    let (mut written, mut own) = (Vec::new(), HashSet::new());
    for outer in tools {
        let namespace = (outer.r#type == "namespace").then_some(&*outer.name);
        // What is said of a namespace is said once, with its first tool.
        let mut preface = outer.description.filter(|_| namespace.is_some());
        for tool in if namespace.is_some() { &outer.tools[..] } else { std::slice::from_ref(outer) }
        {
            let kind = tool.kind()?;
            let name = flat_name(
                namespace,
                if kind == ToolKind::Search { TOOL_SEARCH } else { &tool.name },
            );
            if !own.insert(name.clone()) {
                return Err(ApiError::malformed("tools", format_args!("two are named `{name}`")));
            }
            if let Entry::Vacant(place) = names.entry(name) {
                written.push(tool.as_function(&escaped(place.key()), preface.take())?);
                place.insert(Known {
                    name: tool.name.clone(),
                    namespace: namespace.map(str::to_owned),
                    kind,
                });
            }
        }
    }
    Ok(written)
}

impl Tool<'_> {
    fn kind(&self) -> Result<ToolKind, ApiError> {
        match &*self.r#type {
            "function" => Ok(ToolKind::Function),
            "custom" => Ok(ToolKind::Custom),
            TOOL_SEARCH if self.execution.as_deref() == Some("client") => Ok(ToolKind::Search),
            other => Err(ApiError::cannot_carry(format_args!("the tool type `{other}`"))),
        }
    }

    fn as_function(&self, name: &str, preface: Option<&RawValue>) -> Result<String, ApiError> {
        let parameters = if self.kind()? == ToolKind::Custom {
            Some(INPUT_SCHEMA)
        } else {
            self.parameters.map(RawValue::get)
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
