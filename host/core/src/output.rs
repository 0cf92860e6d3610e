//! The result of running a tool.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Meta;

/// The result of running a tool.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Output {
    /// What the model reads.
    pub content: String,
    /// Whether the tool failed.
    pub is_error: bool,
    /// The same result for programs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub structured: Option<Value>,
    /// Details for the host. `wit/plugin.wit` lists the keys.
    #[serde(default, skip_serializing_if = "Meta::is_empty")]
    pub meta: Meta,
}

impl Output {
    /// A success.
    pub fn text(content: impl Into<String>) -> Self {
        Self { content: content.into(), ..Self::default() }
    }

    /// A failure that the model can read. `class` is `failed`, `not-found` for a valid call that
    /// found nothing, `unavailable`, `fatal`, or a name of your own that a workflow may retry.
    pub fn error(class: &str, content: impl Into<String>) -> Self {
        Self {
            is_error: true,
            meta: Meta::from_iter([("error".to_owned(), class.into())]),
            ..Self::text(content)
        }
    }

    /// Says that the failed call has certainly done nothing, and so is safe to run again.
    #[must_use]
    pub fn without_effect(mut self) -> Self {
        self.meta.insert("no-effect".to_owned(), true.into());
        self
    }

    /// Whether this key of `meta` is true.
    #[doc(hidden)]
    pub fn is(&self, flag: &str) -> bool {
        self.meta.get(flag).is_some_and(|set| *set == true)
    }

    /// The data URLs of the images that a model is to see.
    pub fn images(&self) -> impl Iterator<Item = &str> {
        let items = self.structured.iter().filter_map(|all| all["content_items"].as_array());
        items
            .flatten()
            .filter_map(|item| item["image_url"].as_str())
            .filter(|url| url.starts_with("data:image/"))
    }

    /// The class of the error, if it is one.
    pub fn error_class(&self) -> Option<&str> {
        self.is_error.then(|| self.meta.get("error").and_then(Value::as_str).unwrap_or("failed"))
    }
}
