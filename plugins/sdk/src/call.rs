//! Calls, their problems, and tools with their results.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::bindings::types;

/// A request by the model to run a tool.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Call {
    /// Empty in a new call; the host gives it one.
    pub id: String,
    /// The tool.
    pub name: String,
    /// As the model wrote them, so perhaps not JSON yet.
    pub arguments: String,
    #[serde(skip)]
    meta: String,
}

impl Call {
    /// A new call.
    pub fn new(name: impl Into<String>, arguments: impl Into<String>) -> Self {
        Self {
            id: String::new(),
            name: name.into(),
            arguments: arguments.into(),
            meta: String::new(),
        }
    }

    /// The arguments as a `T`, or the error for the model.
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T, Output> {
        serde_json::from_str(&self.arguments)
            .map_err(|error| Output::error(format!("The arguments are wrong: {error}")))
    }
}

impl From<types::Call> for Call {
    fn from(types::Call { id, name, arguments, meta }: types::Call) -> Self {
        Self { id, name, arguments, meta }
    }
}

impl From<Call> for types::Call {
    fn from(Call { id, name, arguments, meta }: Call) -> Self {
        Self { id, name, arguments, meta }
    }
}

/// A reason not to deliver a reply.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub struct Problem {
    /// A stable name for the kind of fault, in kebab case.
    pub code: String,
    /// What is wrong, in a sentence that the model can act on.
    pub message: String,
    /// Details for the host and the nudges; `plugin.wit` lists the keys.
    pub meta: Map<String, Value>,
}

impl Problem {
    /// A problem with the reply as a whole.
    pub fn new(code: impl Into<String>, message: impl Into<String>) -> Self {
        Self { code: code.into(), message: message.into(), meta: Map::new() }
    }

    /// Makes it a doubt. It costs one retry, and the reply is delivered if the model insists.
    pub fn advisory(self) -> Self {
        self.with("advisory", true)
    }

    /// Puts the blame on one call.
    pub fn in_call(self, call: &Call) -> Self {
        self.with("call", &*call.id).with("tool", &*call.name)
    }

    /// Sets a key of `meta`.
    pub fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.meta.insert(key.to_owned(), value.into());
        self
    }
}

impl From<types::Problem> for Problem {
    fn from(types::Problem { code, message, meta }: types::Problem) -> Self {
        Self { code, message, meta: serde_json::from_str(&meta).unwrap_or_default() }
    }
}

impl From<Problem> for types::Problem {
    fn from(Problem { code, message, meta }: Problem) -> Self {
        Self { code, message, meta: Value::Object(meta).to_string() }
    }
}

/// A tool as the model is offered it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ToolSpec {
    /// What the model calls it by.
    pub name: String,
    /// What it is for.
    pub description: String,
    /// The JSON Schema of its arguments.
    pub parameters: Value,
    /// Details for the host; `plugin.wit` lists the keys.
    #[serde(default)]
    pub meta: Map<String, Value>,
}

impl ToolSpec {
    /// A tool with no `meta`.
    pub fn new(name: impl Into<String>, description: impl Into<String>, parameters: Value) -> Self {
        Self { name: name.into(), description: description.into(), parameters, meta: Map::new() }
    }

    /// A tool that takes an `Arguments`, whose doc comments describe it and its parameters.
    pub fn of<Arguments: JsonSchema>(name: impl Into<String>) -> Self {
        // Small models follow a `$ref` badly.
        let settings = SchemaSettings::default().with(|settings| {
            (settings.inline_subschemas, settings.meta_schema) = (true, None);
        });
        let mut schema = settings.into_generator().into_root_schema_for::<Arguments>();
        schema.remove("title");
        let description = schema.remove("description").unwrap_or_default();
        Self::new(name, description.as_str().unwrap_or_default(), schema.into())
    }

    /// Sets a key of `meta`.
    #[must_use]
    pub fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.meta.insert(key.to_owned(), value.into());
        self
    }
}

impl From<types::ToolSpec> for ToolSpec {
    fn from(types::ToolSpec { name, description, parameters, meta }: types::ToolSpec) -> Self {
        let parameters = serde_json::from_str(&parameters).unwrap_or_default();
        Self {
            name,
            description,
            parameters,
            meta: serde_json::from_str(&meta).unwrap_or_default(),
        }
    }
}

impl From<ToolSpec> for types::ToolSpec {
    fn from(ToolSpec { name, description, parameters, meta }: ToolSpec) -> Self {
        Self {
            name,
            description,
            parameters: parameters.to_string(),
            meta: Value::Object(meta).to_string(),
        }
    }
}

/// The result of running a tool.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Output {
    /// What the model reads.
    pub content: String,
    /// Whether the tool failed.
    pub is_error: bool,
    /// The same result as JSON text, for programs.
    pub structured: Option<String>,
    /// Boxed, since an output also serves as the error of a `Result`.
    meta: Box<Map<String, Value>>,
}

impl Output {
    /// A success.
    pub fn text(content: impl Into<String>) -> Self {
        Self { content: content.into(), ..Self::default() }
    }

    /// A success that is the same JSON for the model and for programs.
    pub fn json(value: &Value) -> Self {
        Self { structured: Some(value.to_string()), ..Self::text(value.to_string()) }
    }

    /// A failure that the model can read.
    pub fn error(content: impl Into<String>) -> Self {
        Self { is_error: true, ..Self::text(content) }
    }

    /// Leaves `value` for later calls of any tool, which get it from [`state::recall`](crate::state::recall).
    #[must_use]
    pub fn remembering(mut self, key: &str, value: impl Into<Value>) -> Self {
        if let Value::Object(all) = self.meta.entry("remember").or_insert(Map::new().into()) {
            all.insert(key.to_owned(), value.into());
        }
        self
    }

    /// Sets a key of `meta`, such as the class of the `error`; `plugin.wit` lists them.
    #[must_use]
    pub fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.meta.insert(key.to_owned(), value.into());
        self
    }
}

/// The host's errors are sentences for the model.
impl From<String> for Output {
    fn from(error: String) -> Self {
        Self::error(error)
    }
}

impl From<types::Output> for Output {
    fn from(types::Output { content, is_error, structured, meta }: types::Output) -> Self {
        Self {
            content,
            is_error,
            structured,
            meta: serde_json::from_str(&meta).unwrap_or_default(),
        }
    }
}

impl From<Output> for types::Output {
    fn from(Output { content, is_error, structured, meta }: Output) -> Self {
        Self { content, is_error, structured, meta: Value::Object(*meta).to_string() }
    }
}
