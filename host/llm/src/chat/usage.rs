//! Adds up the tokens of a request's attempts.

use forgeguard_core::Tokens;
use serde_json::{Value, json};

/// `None` if the backend reported nothing.
///
/// Clients read `prompt_tokens` as the size of their conversation, so it stays the first attempt's.
pub(crate) fn total<'a>(mut attempts: impl Iterator<Item = &'a Value> + Clone) -> Option<Value> {
    let sum = |attempts: &mut dyn Iterator<Item = &Value>, pointer: &str| {
        attempts.filter_map(|usage| usage.pointer(pointer)?.as_u64()).fold(0, u64::saturating_add)
    };
    let all = attempts.clone();
    let mut usage = attempts.next()?.clone();
    if attempts.clone().next().is_none() || !usage.is_object() {
        return Some(usage);
    }
    for pointer in ["/completion_tokens", "/completion_tokens_details/reasoning_tokens"] {
        if let Some(count) = usage.pointer_mut(pointer) {
            *count = sum(&mut all.clone(), pointer).into();
        }
    }
    let [prompt, completion] =
        ["prompt_tokens", "completion_tokens"].map(|key| usage[key].as_u64().unwrap_or(0));
    usage["total_tokens"] = prompt.saturating_add(completion).into();
    usage["retries"] = json!({
        "prompt_tokens": sum(&mut attempts.clone(), "/prompt_tokens"),
        "completion_tokens": sum(&mut attempts, "/completion_tokens"),
    });
    Some(usage)
}

/// What the attempts have cost together.
pub(crate) fn sum<'a>(attempts: impl IntoIterator<Item = &'a Value>) -> Tokens {
    let mut tokens = Tokens::default();
    for usage in attempts {
        let count = |key| usage[key].as_u64().unwrap_or(0);
        tokens += Tokens { prompt: count("prompt_tokens"), completion: count("completion_tokens") };
    }
    tokens
}
