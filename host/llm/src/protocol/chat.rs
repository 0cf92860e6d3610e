//! OpenAI Chat Completions, on the client's side. It is the common form, so a request is only taken apart.

mod answer;
mod split;

use std::sync::Arc;

use bytes::Bytes;
use serde_json::{Value, json};

use self::answer::Answer;
use super::draft::Draft;
use super::{Protocol, Translation};
use crate::ApiError;

/// OpenAI Chat Completions.
pub struct Chat;

impl Protocol for Chat {
    fn name(&self) -> &'static str {
        "chat"
    }

    fn read_request(&self, body: &Bytes, text: &str) -> Result<Translation, ApiError> {
        let mut draft = Draft::default();
        let (parameters, messages) = split::split(body, text, &mut draft.structure)?;
        draft.parameters = parameters;
        messages.into_iter().for_each(|json| draft.push(json));
        Ok(Translation(
            draft,
            Box::new(|client, passthrough| {
                let options: Value =
                    client.parameter("stream_options").ok().flatten().unwrap_or_default();
                Box::new(Answer::new(
                    passthrough,
                    Arc::clone(&client.request.tools),
                    options["include_usage"] == true,
                ))
            }),
        ))
    }

    fn error_body(&self, error: &ApiError) -> String {
        let mut body = json!({"error": error.error});
        // llama-server's clients read a number there.
        if error.is_context_full() && !error.error["code"].is_number() {
            body["error"]["code"] = error.code().into();
        }
        body.to_string()
    }
}
