//! A client of Messages and of Responses, which reads whole and streamed answers into one form.

use serde_json::{Value, json};

use super::{Proxy, Step, tools};

pub(crate) const MESSAGES: &str = "/v1/messages";
pub(crate) const RESPONSES: &str = "/v1/responses";

/// The fixture's tools and one question in the route's form, with the members of `extra` on top.
pub(crate) fn request_for(route: &str, extra: Value) -> Value {
    let functions =
        tools().as_array().unwrap().iter().map(|tool| tool["function"].clone()).collect::<Vec<_>>();
    let mut request = if route == MESSAGES {
        let tool = |f: &Value| json!({"name": f["name"], "input_schema": f["parameters"]});
        let (messages, tools) =
            (json!([{"role": "user", "content": super::TASK}]), functions.iter().map(tool));
        json!({"model": "small", "max_tokens": 99, "messages": messages, "tools": tools.collect::<Value>()})
    } else {
        let tool = |f: &Value| json!({"type": "function", "name": f["name"], "parameters": f["parameters"]});
        json!({"model": "small", "input": super::TASK, "tools": functions.iter().map(tool).collect::<Value>()})
    };
    request.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
    request
}

/// Each as `{"name", "arguments"}`.
pub(crate) fn calls_in(answer: &Value) -> Vec<Value> {
    let items = answer.get("content").unwrap_or(&answer["output"]).as_array().unwrap();
    let call = |item: &Value| {
        let arguments = item["arguments"].as_str().map(|json| serde_json::from_str(json).unwrap());
        Some(
            json!({"name": item.get("name")?, "arguments": arguments.unwrap_or(item["input"].clone())}),
        )
    };
    items.iter().filter_map(call).collect()
}

impl Proxy {
    /// The status and the body. A stream is put together as the official clients do it.
    pub(crate) async fn ask_at(
        &self,
        route: &str,
        request: &Value,
        steps: &[Step],
    ) -> (u16, Value) {
        self.backend.script(steps.to_vec());
        let response = self.post_to(route, request).send().await.unwrap();
        let (status, text) = (response.status().as_u16(), response.text().await.unwrap());
        (status, serde_json::from_str(&text).unwrap_or_else(|_| assemble(&text)))
    }
}

pub(crate) fn assemble(stream: &str) -> Value {
    let mut whole = Value::Null;
    for data in stream.lines().filter_map(|line| line.strip_prefix("data: ")) {
        let event: Value = serde_json::from_str(data).unwrap();
        let (index, delta) = (event["index"].as_u64().unwrap_or(0) as usize, &event["delta"]);
        match event["type"].as_str().unwrap() {
            "error" => return event,
            "message_start" => whole = event["message"].clone(),
            "content_block_start" => {
                whole["content"].as_array_mut().unwrap().push(event["content_block"].clone())
            }
            "content_block_delta" if delta["type"] == "input_json_delta" => {
                whole["content"][index]["input"] =
                    serde_json::from_str(delta["partial_json"].as_str().unwrap()).unwrap();
            }
            "content_block_delta" => {
                let key = delta["type"].as_str().unwrap().trim_end_matches("_delta");
                let text = &mut whole["content"][index][key];
                *text = [&*text, &delta[key]].map(|part| part.as_str().unwrap()).concat().into();
            }
            "message_delta" => {
                whole.as_object_mut().unwrap().extend(delta.as_object().unwrap().clone());
                whole["usage"] = event["usage"].clone();
            }
            _ => whole = event.get("response").unwrap_or(&whole).clone(),
        }
    }
    whole
}
