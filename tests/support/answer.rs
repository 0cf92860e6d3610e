//! What a client makes of a response, whole or streamed.

use http::HeaderMap;
use serde_json::{Value, json};

#[derive(Debug, Default)]
pub(crate) struct Answer {
    pub(crate) status: u16,
    pub(crate) headers: HeaderMap,
    pub(crate) text: String,
    pub(crate) reasoning: String,
    /// Each is `{"name", "arguments"}`, with the arguments decoded.
    pub(crate) calls: Vec<Value>,
    pub(crate) call_ids: Vec<String>,
    pub(crate) finish_reason: String,
    pub(crate) usage: Value,
    pub(crate) error: Value,
}

impl Answer {
    pub(crate) async fn read(response: reqwest::Response) -> Self {
        let is_stream = response.headers()["content-type"] == "text/event-stream";
        let mut events = Events::new(response);
        if is_stream {
            return events.finish().await;
        }
        events.answer.absorb(&events.response.bytes().await.unwrap());
        events.answer
    }

    pub(crate) fn header(&self, name: &str) -> &str {
        self.headers[name].to_str().unwrap()
    }

    pub(crate) fn error_message(&self) -> &str {
        self.error["message"].as_str().unwrap()
    }

    fn absorb(&mut self, json: &[u8]) {
        let body: Value = serde_json::from_slice(json).unwrap();
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let choice = &body["choices"][0];
        let message = choice.get("delta").unwrap_or(&choice["message"]);
        self.text += &text(&message["content"]);
        self.reasoning += &text(&message["reasoning_content"]);
        self.finish_reason += &text(&choice["finish_reason"]);
        for call in message["tool_calls"].as_array().into_iter().flatten() {
            let arguments: Value =
                serde_json::from_str(&text(&call["function"]["arguments"])).unwrap();
            self.calls.push(json!({"name": call["function"]["name"], "arguments": arguments}));
            self.call_ids.push(text(&call["id"]));
        }
        self.usage = body.get("usage").unwrap_or(&self.usage).clone();
        self.error = body["error"].clone();
    }
}

/// A streamed answer, read as far as the test wants.
pub(crate) struct Events {
    response: reqwest::Response,
    unread: Vec<u8>,
    answer: Answer,
}

impl Events {
    pub(crate) fn new(response: reqwest::Response) -> Self {
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        Self {
            response,
            unread: Vec::new(),
            answer: Answer { status, headers, ..Answer::default() },
        }
    }

    /// Reads until the text so far holds `part`, and returns that text.
    pub(crate) async fn until(&mut self, part: &str) -> &str {
        while !self.answer.text.contains(part) {
            assert!(self.read_more().await, "{part:?} never came: {:?}", self.answer);
        }
        &self.answer.text
    }

    pub(crate) async fn finish(mut self) -> Answer {
        while self.read_more().await {}
        self.answer
    }

    async fn read_more(&mut self) -> bool {
        let Some(bytes) = self.response.chunk().await.unwrap() else {
            return false;
        };
        self.unread.extend(bytes);
        while let Some(end) = self.unread.windows(2).position(|pair| pair == b"\n\n") {
            let event: Vec<_> = self.unread.drain(..end + 2).collect();
            // A keep-alive.
            if event.starts_with(b":") {
                continue;
            }
            let data = event.strip_prefix(b"data: ").unwrap();
            if !data.starts_with(b"[DONE]") {
                self.answer.absorb(data);
            }
        }
        true
    }
}
