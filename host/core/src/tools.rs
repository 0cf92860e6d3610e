//! The tools offered in a request.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::compaction::MARKUP_BYTES;
use crate::schema::Schema;
use crate::{Call, Meta, Problem, json};

/// A tool as the model is offered it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ToolSpec {
    /// What the model calls it by.
    pub name: String,
    /// What it is for.
    pub description: String,
    /// The JSON Schema of its arguments, as the client wrote it.
    pub parameters: String,
    /// JSON text; see `wit/plugin.wit`.
    pub meta: String,
}

impl ToolSpec {
    /// Refuses a name that some model APIs would not take.
    pub fn check_name(&self) -> Result<(), &'static str> {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte);
        let is_valid = (1..=64).contains(&self.name.len()) && self.name.bytes().all(is_allowed);
        is_valid
            .then_some(())
            .ok_or("a tool's name must be 1 to 64 of letters, digits, `_`, `-` and `.`")
    }

    /// The argument that holds the model's answer, if this is a tool for answering.
    pub fn answer_argument(&self) -> Option<String> {
        self.meta("becomes-text")?.as_str().map(str::to_owned)
    }

    /// About how large it is in a prompt.
    pub fn bytes(&self) -> usize {
        self.name.len() + self.description.len() + self.parameters.len() + 2 * MARKUP_BYTES
    }

    /// Whether this key of `meta` is true.
    pub fn is(&self, flag: &str) -> bool {
        self.meta(flag).is_some_and(|set| set == true)
    }

    /// Its name with an underscore for a dot, which many model APIs refuse, unless another has that name.
    pub fn portable_name(&self, all: &[Self]) -> String {
        let name = self.name.replace('.', "_");
        if all.iter().any(|other| other.name == name) { self.name.clone() } else { name }
    }

    /// What it lacks, if it says that it cannot work.
    pub fn unavailable(&self) -> Option<String> {
        self.meta("unavailable")?.as_str().map(str::to_owned)
    }

    /// The same tool with this key of `meta` set to true.
    pub fn flagged(self, flag: &str) -> Self {
        let mut meta: Meta = serde_json::from_str(&self.meta).unwrap_or_default();
        meta.insert(flag.to_owned(), true.into());
        Self { meta: Value::Object(meta).to_string(), ..self }
    }

    /// One key of `meta`.
    pub fn meta(&self, key: &str) -> Option<Value> {
        serde_json::from_str::<Meta>(Some(&self.meta).filter(|meta| !meta.is_empty())?)
            .ok()?
            .remove(key)
    }
}

/// Offered tools with their validators. A schema is compiled when a call first needs it, so share
/// one set between the requests that offer the same tools.
#[derive(Clone, Default)]
pub struct ToolSet {
    tools: Vec<Arc<(ToolSpec, OnceLock<Schema>)>>,
    by_name: HashMap<String, usize>,
}

impl ToolSet {
    /// Of tools that share a name, the last is the one checked against.
    pub fn new(specs: impl IntoIterator<Item = ToolSpec>) -> Self {
        let mut set = Self::default();
        specs.into_iter().for_each(|spec| set.push(spec));
        set
    }

    /// These tools and one more. The schemas that are compiled are shared.
    pub(crate) fn with(&self, spec: ToolSpec) -> Self {
        let mut set = self.clone();
        set.push(spec);
        set
    }

    fn push(&mut self, spec: ToolSpec) {
        self.by_name.insert(spec.name.clone(), self.tools.len());
        self.tools.push(Arc::new((spec, OnceLock::new())));
    }

    /// Whether no tool is offered.
    pub fn is_empty(&self) -> bool {
        self.tools.is_empty()
    }

    /// The tools in the order of the request.
    pub fn specs(&self) -> impl Iterator<Item = &ToolSpec> {
        self.tools.iter().map(|tool| &tool.0)
    }

    /// About how large they are in a prompt.
    pub fn bytes(&self) -> usize {
        self.specs().map(ToolSpec::bytes).sum()
    }

    /// Whether `call` is to a tool that a plugin answers, and that the client does not know.
    pub(crate) fn is_internal(&self, call: &Call) -> bool {
        self.get(&call.name).is_some_and(|tool| tool.is("internal"))
    }

    /// The tool with exactly this name.
    pub fn get(&self, name: &str) -> Option<&ToolSpec> {
        self.by_name.get(name).map(|&index| &self.tools[index].0)
    }

    /// What `call` says to the user, if it is to a tool for answering.
    pub(crate) fn as_text(&self, call: &Call) -> Option<String> {
        let key = self.get(&call.name)?.answer_argument()?;
        let arguments = json::parse_object(&call.arguments).unwrap_or_default();
        Some(arguments[key].as_str().unwrap_or_default().to_owned())
    }

    /// How `call` fails its tool's schema. This informs plugins; the verdict is theirs.
    pub fn check(&self, call: &Call) -> Vec<Problem> {
        let Some(&index) = self.by_name.get(&call.name) else {
            return vec![Problem::new("unknown-tool", "no offered tool has this name")];
        };
        let (spec, schema) = &*self.tools[index];
        // A reply in JSON need not be an object.
        let other_json = |cause: String| {
            let value = spec.is("json-reply").then(|| json::parse::<Value>(&call.arguments).ok());
            value.flatten().filter(|value| !value.is_object()).ok_or(cause)
        };
        match json::parse_object(&call.arguments).or_else(other_json) {
            Ok(arguments) => schema
                .get_or_init(|| Schema::compile(&spec.name, &spec.parameters))
                .check(&arguments),
            Err(cause) => vec![Problem::new("malformed-arguments", cause)],
        }
    }
}
