//! Describes models as Ollama does, whatever serves them.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

/// Clients switch features on by it, so it is that of the Ollama whose API this follows.
const VERSION: &str = "0.24.0";
/// Clients look for the size of the context under this name.
const ARCHITECTURE: &str = "forgeguard";
const LONG_AGO: &str = "1970-01-01T00:00:00Z";

/// The answer of `/api/version`.
pub fn version() -> Value {
    json!({"version": VERSION})
}

/// The answer of `/api/tags`, from cards in OpenAI's form.
pub fn tags(cards: &[Value]) -> Value {
    let tag = |card: &Value| {
        let name = card["id"].as_str().unwrap_or_default();
        // Clients show the start of it, and some tell models apart by it.
        let digest = hex::encode(Sha256::digest(name));
        json!({"name": name, "model": name, "modified_at": LONG_AGO, "size": 0, "digest": digest, "details": details()})
    };
    json!({"models": cards.iter().map(tag).collect::<Value>()})
}

/// The answer of `/api/show`, on top of `own`, which is that of a backend that is Ollama. Every model can call tools
/// here, if only through the prompt.
pub fn show(own: Option<Value>, context_tokens: Option<u64>) -> Value {
    let mut shown = own.filter(|own| own["capabilities"].is_array()).unwrap_or_else(|| {
        let mut about = json!({"general.architecture": ARCHITECTURE});
        if let Some(tokens) = context_tokens {
            about[format!("{ARCHITECTURE}.context_length")] = tokens.into();
        }
        json!({
            "modelfile": "", "parameters": "", "template": "", "modified_at": LONG_AGO, "details": details(),
            "model_info": about, "capabilities": ["completion"],
        })
    });
    if let Value::Array(capabilities) = &mut shown["capabilities"]
        && capabilities.contains(&"completion".into())
        && !capabilities.contains(&"tools".into())
    {
        capabilities.push("tools".into());
    }
    shown
}

fn details() -> Value {
    json!({"parent_model": "", "format": "", "family": "", "families": [], "parameter_size": "", "quantization_level": ""})
}
