//! Reads a client's Messages request.

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::ApiError;
use crate::chat::draft::{self, Content, Draft, Said, escaped, inner, read};
use crate::object::{Open, Str, known};

/// These change what a reply costs or where it is made, and not what it says.
const HINTS: [&str; 9] = [
    "cache_control",
    "context_management",
    "diagnostics",
    "inference_geo",
    "metadata",
    "service_tier",
    "speed",
    "user_profile_id",
    "workspace_id",
];

known! {
    struct Body<'a> {
        messages: Option<Vec<Message<'a>>>,
        system: Option<&'a RawValue>,
        tools: Option<Vec<Tool<'a>>>,
    }
}

#[derive(Deserialize)]
struct Message<'a> {
    #[serde(borrow)]
    role: Str<'a>,
    content: &'a RawValue,
}

#[derive(Deserialize)]
struct Tool<'a> {
    r#type: Option<String>,
    #[serde(borrow)]
    name: Option<&'a RawValue>,
    description: Option<&'a RawValue>,
    input_schema: Option<&'a RawValue>,
}

/// The members of all kinds of block.
#[derive(Deserialize)]
struct Block<'a> {
    #[serde(borrow)]
    r#type: Str<'a>,
    text: Option<&'a RawValue>,
    thinking: Option<&'a RawValue>,
    source: Option<&'a RawValue>,
    id: Option<&'a RawValue>,
    name: Option<&'a RawValue>,
    input: Option<&'a RawValue>,
    tool_use_id: Option<&'a RawValue>,
    content: Option<&'a RawValue>,
    is_error: Option<bool>,
    tool_name: Option<&'a RawValue>,
    title: Option<&'a RawValue>,
    context: Option<&'a RawValue>,
    citations: Option<Value>,
}

#[derive(Deserialize)]
struct Source<'a> {
    r#type: String,
    #[serde(borrow)]
    media_type: Option<&'a RawValue>,
    data: Option<&'a RawValue>,
    url: Option<&'a RawValue>,
}

#[derive(Default)]
pub(crate) struct Reading {
    pub(crate) draft: Draft,
    /// The first feature that only an Anthropic backend can carry.
    pub(crate) foreign: Option<String>,
}

pub(crate) fn translate(text: &str) -> Result<Reading, ApiError> {
    let body: Open<'_, Body<'_>> = serde_json::from_str(text).map_err(ApiError::malformed_body)?;
    let Body { messages, system, tools } = body.known;
    let mut reading = Reading::default();
    if let Some(system) = system {
        let content = reading.content(system)?;
        reading.draft.say("system", &content);
    }
    for message in messages.ok_or_else(|| ApiError::malformed_body("`messages` is missing"))? {
        reading.message(&message)?;
    }
    reading.tools(&tools.unwrap_or_default())?;
    for (key, json) in body.rest.iter().filter(|(_, json)| json.get() != "null") {
        reading.option(key, json)?;
    }
    Ok(reading)
}

impl Reading {
    fn cannot_carry(&mut self, feature: impl ToString) {
        self.foreign.get_or_insert_with(|| feature.to_string());
    }

    fn message(
        &mut self,
        Message { role: Str(role), content }: &Message<'_>,
    ) -> Result<(), ApiError> {
        let mut said = Said::default();
        if content.get().starts_with('[') {
            let blocks: Vec<Block<'_>> = read("content", content)?;
            if blocks.is_empty() && role == "user" {
                return Err(ApiError::malformed("content", "a user's message is empty"));
            }
            blocks.iter().try_for_each(|block| self.block(block, &mut said))?;
        } else {
            said.content.text("content", Some(content))?;
        }
        match &**role {
            "assistant" => self.draft.assistant(&said),
            // Most templates allow a system message only at the start.
            "user" | "system" => self.draft.say("user", &said.content),
            _ => return Err(ApiError::malformed("role", "expected user or assistant")),
        }
        Ok(())
    }

    fn block<'a>(&mut self, block: &Block<'a>, said: &mut Said<'a>) -> Result<(), ApiError> {
        match &*block.r#type.0 {
            "thinking" => said.reasoning.text("thinking", block.thinking)?,
            // Only Anthropic can read it, and it is no part of the answer.
            "redacted_thinking" => {}
            "tool_use" => {
                let arguments = escaped(block.input.map_or("{}", RawValue::get));
                said.call(inner("id", block.id)?, inner("name", block.name)?, &arguments);
            }
            "tool_result" => {
                let content = block.content.map(|json| self.content(json)).transpose()?;
                let mut content = content.unwrap_or_default();
                content.move_media_to(&mut said.content);
                let id = inner("tool_use_id", block.tool_use_id)?;
                self.draft.result(id, &content, block.is_error);
            }
            _ => self.part(block, &mut said.content)?,
        }
        Ok(())
    }

    fn content<'a>(&mut self, json: &'a RawValue) -> Result<Content<'a>, ApiError> {
        let mut content = Content::default();
        if !json.get().starts_with('[') {
            content.text("content", Some(json))?;
            return Ok(content);
        }
        for block in read::<Vec<Block<'a>>>("content", json)? {
            self.part(&block, &mut content)?;
        }
        Ok(content)
    }

    fn part<'a>(&mut self, block: &Block<'a>, content: &mut Content<'a>) -> Result<(), ApiError> {
        let (kind @ ("image" | "document"), Some(source)) = (&*block.r#type.0, block.source) else {
            match &*block.r#type.0 {
                "text" => content.text("text", block.text)?,
                // The tool that it points to is offered like any other.
                "tool_reference" => content.text("tool_name", block.tool_name)?,
                other => self.cannot_carry(format_args!("a `{other}` block")),
            }
            return Ok(());
        };
        if block.citations.as_ref().is_some_and(|citations| citations["enabled"] == true) {
            self.cannot_carry("`citations`");
        }
        for caption in [block.title, block.context].into_iter().flatten() {
            content.text("title", Some(caption))?;
        }
        let source: Source<'a> = read("source", source)?;
        let data_url = || {
            let (kind, data) =
                (inner("media_type", source.media_type)?, inner("data", source.data)?);
            Ok::<_, ApiError>(format!("data:{kind};base64,{data}"))
        };
        match (kind, &*source.r#type) {
            ("image", "base64") => content.image(data_url()?),
            ("image", "url") => content.image(inner("url", source.url)?),
            ("document", "text") => content.text("data", source.data)?,
            ("document", "base64") => content.file("document.pdf", data_url()?),
            (_, from) => self.cannot_carry(format_args!("the `{from}` source of a `{kind}` block")),
        }
        Ok(())
    }

    fn tools(&mut self, tools: &[Tool<'_>]) -> Result<(), ApiError> {
        let mut written = Vec::new();
        for Tool { r#type, name, description, input_schema } in tools {
            let mut schema = input_schema.map(RawValue::get);
            if let Some(kind) = r#type.as_ref().filter(|kind| *kind != "custom") {
                self.cannot_carry(format_args!("the tool type `{kind}`"));
                schema = Some("{}");
                if name.is_none() {
                    continue;
                }
            }
            written.push(draft::tool(
                inner("name", *name)?,
                description.map(RawValue::get),
                schema,
            ));
        }
        if !written.is_empty() {
            self.draft.set("tools", format_args!("[{}]", written.join(",")));
        }
        Ok(())
    }

    fn option(&mut self, key: &str, json: &RawValue) -> Result<(), ApiError> {
        let value = || read::<Value>(key, json);
        match key {
            "stream" => self.draft.stream(json)?,
            "stop_sequences" => self.draft.set("stop", json),
            "thinking" => self.draft.thinking = Some(value()?["type"] != "disabled"),
            "tool_choice" if self.draft.fields.contains_key("tools") => {
                self.tool_choice(&value()?)?
            }
            "output_config" | "output_format" => {
                let value = value()?;
                if let Some(schema) = value.get("format").unwrap_or(&value).get("schema") {
                    let schema = json!({"name": "output", "schema": schema});
                    self.draft.set(
                        "response_format",
                        json!({"type": "json_schema", "json_schema": schema}),
                    );
                }
            }
            "container" | "mcp_servers" => self.cannot_carry(format_args!("`{key}`")),
            _ if key == "tool_choice" || HINTS.contains(&key) => {}
            _ => self.draft.set(key, json),
        }
        Ok(())
    }

    fn tool_choice(&mut self, choice: &Value) -> Result<(), ApiError> {
        let translated = match choice["type"].as_str() {
            Some("auto") => json!("auto"),
            Some("any") => json!("required"),
            Some("none") => json!("none"),
            Some("tool") => json!({"type": "function", "function": {"name": choice["name"]}}),
            _ => {
                return Err(ApiError::malformed("tool_choice", "expected auto, any, none or tool"));
            }
        };
        self.draft.set("tool_choice", translated);
        if choice["disable_parallel_tool_use"] == true {
            self.draft.set("parallel_tool_calls", false);
        }
        Ok(())
    }
}
