//! Lowers `max_tokens` for a server that refuses more than its context has left.

use forgeguard_core::Request;

use crate::ApiError;
use crate::error::number_after;

const NAMES: [&str; 2] = ["max_tokens", "max_completion_tokens"];
const TOO_LARGE: [&str; 6] =
    ["too large", " > ", "cannot be greater", "exceed", "at most", "less than"];
/// No tokenizer packs more of a prompt into a token.
const MOST_BYTES_PER_TOKEN: usize = 8;

fn asked(request: &Request) -> Option<u64> {
    NAMES.iter().find_map(|name| serde_json::from_slice(request.extra.get(*name)?).ok())
}

/// With no `limit`, a server lets the reply have all that is left.
fn with_limit(request: &Request, limit: Option<u64>) -> Request {
    let mut lowered = request.clone();
    for name in NAMES.iter().filter(|name| request.has_parameter(name)) {
        match limit {
            Some(tokens) => lowered.set_parameter(name, tokens),
            None => lowered.remove_parameter(name),
        }
    }
    lowered
}

/// The request with no limit, if its own is sure to be more than is left of `context_tokens`.
pub(super) fn within(request: &Request, context_tokens: u64) -> Option<Request> {
    let texts: usize = request.conversation.messages().map(|message| message.text.len()).sum();
    let least = ((request.tools.bytes() + texts) / MOST_BYTES_PER_TOKEN) as u64;
    (asked(request)?.saturating_add(least) >= context_tokens).then(|| with_limit(request, None))
}

/// The request with a lower limit, if `refusal` is about that limit and the prompt itself may fit.
pub(super) fn after_refusal(request: &Request, refusal: &ApiError) -> Option<Request> {
    lowered(asked(request)?, refusal).map(|limit| with_limit(request, limit))
}

fn lowered(asked: u64, refusal: &ApiError) -> Option<Option<u64>> {
    let (said, digits) = (refusal.message(), asked.to_string());
    let has_any = |phrases: &[&str]| phrases.iter().any(|phrase| said.contains(phrase));
    let is_about_size = refusal.is_context_full() || has_any(&NAMES) && has_any(&TOO_LARGE);
    if !is_about_size
        || !said.split(|sign: char| !sign.is_ascii_digit()).any(|number| number == digits)
    {
        return None;
    }
    let number_before =
        |tail: &str| said.split_once(tail)?.0.rsplit([' ', '(']).next()?.parse::<u64>().ok();
    let tails =
        [" in the messages", " tokens from the input", " input tokens", &format!(" + {asked} > ")];
    let prompt = tails.into_iter().find_map(number_before);
    let most = number_after(said, "supports at most ")
        .or_else(|| number_after(said, &format!("{asked} > ")));
    match (prompt, refusal.context_tokens().or(most)) {
        // vLLM stops counting at the first token too many.
        (Some(prompt), Some(context))
            if prompt.saturating_add(asked) == context.saturating_add(1) && most.is_none() =>
        {
            Some(None)
        }
        (Some(prompt), Some(context)) => {
            context.checked_sub(prompt).filter(|left| (1..asked).contains(left)).map(Some)
        }
        _ => Some(most.filter(|&most| most < asked)),
    }
}

#[cfg(test)]
mod tests {
    use http::StatusCode;

    use super::*;

    #[test]
    fn the_new_limit_is_what_the_refusal_leaves() {
        let length = "This model's maximum context length is 8192 tokens. However, you requested";
        for (said, expected) in [
            (format!("{length} 33000 tokens (1000 in the messages, 32000 in the completion)."), Some(Some(7192))),
            (format!("{length} 41000 tokens (9000 in the messages, 32000 in the completion)."), None),
            (format!("{length} 9000 tokens in the messages."), None),
            (format!("{length} 32000 output tokens and your prompt contains 900 input tokens."), Some(Some(7292))),
            ("'max_tokens' is too large: 32000. This model's maximum context length is 32768 tokens and your request has 769 input tokens (32000 > 32768 - 769).".into(), Some(Some(31999))),
            ("You passed 769 input tokens and requested 32000 output tokens. However, the model's context length is only 32768 tokens".into(), Some(None)),
            ("max_tokens=32000 cannot be greater than max_model_len=8192.".into(), Some(None)),
            ("input length and `max_tokens` exceed context limit: 190000 + 32000 > 200000".into(), Some(Some(10000))),
            ("max_tokens: 32000 > 4096, which is the maximum allowed".into(), Some(Some(4096))),
            ("max_tokens is too large: 32000. This model supports at most 16384 completion tokens".into(), Some(Some(16384))),
            ("max_tokens is not known here, got 32000".into(), None),
("32000 requests are too many".into(), None),
        ] {
            let refusal = ApiError::new(StatusCode::BAD_REQUEST, "any", &said);
            assert_eq!(lowered(32000, &refusal), expected, "{said}");
        }
    }
}
