//! Anthropic Messages, on the client's side.

mod answer;
mod body;

use std::collections::HashSet;

use bytes::Bytes;
use forgeguard_core::{SIGNED_REASONING, Source};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use self::answer::Answer;
use self::body::{Block, Body, MediaSource, Message, Tool};
use super::draft::{self, AssistantParts, Content, Draft, escaped, inner, read, read_body};
use super::{Protocol, Translation};
use crate::error::TOO_LONG;
use crate::object::{Str, lossy_text};
use crate::{ApiError, AuthScheme};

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

/// Anthropic Messages.
pub struct Messages;

impl Protocol for Messages {
    fn name(&self) -> &'static str {
        "messages"
    }

    fn read_request(&self, _: &Bytes, text: &str) -> Result<Translation, ApiError> {
        let mut reader = Reader::default();
        let body = read_body(text, Body { text, ..Body::default() }, &mut reader.draft.structure)?;
        let Body { messages, system, tools, .. } = body.known;
        if let Some(system) = system {
            let content = reader.content(system)?;
            reader.draft.say(Source::System, &content);
        }
        for message in messages.ok_or_else(|| ApiError::malformed_body("`messages` is missing"))? {
            reader.message(message)?;
        }
        reader.draft.native_block =
            reader.draft.native_block.take().or(reader.draft.native_feature.clone());
        reader.tools(&tools.unwrap_or_default())?;
        for (key, json) in body.rest.iter().filter(|(_, json)| json.get() != "null") {
            reader.option(key, json)?;
        }
        Ok(Translation(
            reader.draft,
            Box::new(|client, passthrough| Box::new(Answer::new(client, passthrough))),
        ))
    }

    fn error_body(&self, error: &ApiError) -> String {
        let kind = match error.status.as_u16() {
            401 => "authentication_error",
            403 => "permission_error",
            404 => "not_found_error",
            413 => "request_too_large",
            429 => "rate_limit_error",
            400..500 => "invalid_request_error",
            503 | 529 => "overloaded_error",
            _ if error.error["type"] == "overloaded_error" => "overloaded_error",
            _ => "api_error",
        };
        let sizes = error.error["n_prompt_tokens"].as_u64().zip(error.error["n_ctx"].as_u64());
        let message = match (error.message(), sizes) {
            (said, _) if !error.is_context_full() || said.starts_with(TOO_LONG) => said.to_owned(),
            (_, Some((tokens, limit))) => format!("{TOO_LONG}: {tokens} tokens > {limit} maximum"),
            (said, None) => format!("{TOO_LONG}: {said}"),
        };
        json!({"type": "error", "error": {"type": kind, "message": message}}).to_string()
    }

    fn auth_scheme(&self) -> AuthScheme {
        AuthScheme::ANTHROPIC
    }
}

#[derive(Default)]
struct Reader {
    draft: Draft,
    /// The tools that the conversation has loaded or called, as JSON strings.
    loaded: HashSet<String>,
}

impl Reader {
    fn cannot_carry(&mut self, feature: impl ToString) {
        self.draft.native_feature.get_or_insert_with(|| feature.to_string());
    }

    fn message(
        &mut self,
        Message { role, blocks, unread, .. }: Message<'_>,
    ) -> Result<(), ApiError> {
        let (mut parts, mut source) = (AssistantParts::default(), Source::User);
        let role = role.map(|Str(role)| role).unwrap_or_default();
        let list = unread.filter(|json| json.get().starts_with('['));
        if let Some(blocks) = list.map(|json| read("content", json)).transpose()?.or(blocks) {
            if blocks.is_empty() && role == "user" {
                return Err(ApiError::malformed("content", "a user's message is empty"));
            }
            blocks.iter().try_for_each(|block| self.block(block, &mut parts))?;
            if blocks.iter().all(|block| block.r#type.0 == "tool_result") {
                source = Source::Tool;
            }
        } else {
            parts.content.text("content", unread)?;
        }
        match &*role {
            "assistant" => self.draft.assistant(parts),
            "user" => self.draft.say(source, &parts.content),
            "system" => self.draft.say(Source::System, &parts.content),
            _ => return Err(ApiError::malformed("role", "expected user or assistant")),
        }
        Ok(())
    }

    fn block<'a>(
        &mut self,
        block: &Block<'a>,
        parts: &mut AssistantParts<'a>,
    ) -> Result<(), ApiError> {
        match &*block.r#type.0 {
            "thinking" => {
                parts.reasoning.text("thinking", block.thinking)?;
                if let Some(Str(signature)) =
                    block.signature.as_ref().filter(|text| !text.0.is_empty())
                {
                    let thinking = lossy_text(block.thinking);
                    keep_signed(
                        parts,
                        json!({"type": "thinking", "thinking": thinking, "signature": signature}),
                    );
                }
            }
            "redacted_thinking" => keep_signed(
                parts,
                json!({"type": "redacted_thinking", "data": lossy_text(block.data)}),
            ),
            "tool_use" => {
                self.loaded.extend(block.name.map(RawValue::to_string));
                let arguments = escaped(block.input.map_or("{}", RawValue::get));
                parts.call(inner("id", block.id)?, inner("name", block.name)?, &arguments);
            }
            "tool_result" => {
                let content = block.content.map(|json| self.content(json)).transpose()?;
                let mut content = content.unwrap_or_default();
                content.move_media_to(&mut parts.content);
                let id = inner("tool_use_id", block.tool_use_id)?;
                self.draft.result(id, &content, block.is_error);
            }
            _ => self.part(block, &mut parts.content)?,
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
                "tool_reference" => {
                    self.loaded.extend(block.tool_name.map(RawValue::to_string));
                    content.text("tool_name", block.tool_name)?;
                }
                "search_result" => {
                    // As text, Anthropic could not cite it.
                    self.draft.native_block.get_or_insert("a `search_result` block".to_owned());
                    for caption in [block.title, block.source].into_iter().flatten() {
                        content.text("source", Some(caption))?;
                    }
                    content.append(
                        block
                            .content
                            .map(|json| self.content(json))
                            .transpose()?
                            .unwrap_or_default(),
                    );
                }
                other => {
                    self.cannot_carry(format_args!("a `{other}` block"));
                    [block.source, block.title, block.content, block.input]
                        .into_iter()
                        .flatten()
                        .for_each(|json| content.json(json));
                }
            }
            return Ok(());
        };
        if block.citations.as_ref().is_some_and(|citations| citations["enabled"] == true) {
            self.cannot_carry("`citations`");
        }
        for caption in [block.title, block.context].into_iter().flatten() {
            content.text("title", Some(caption))?;
        }
        let source: MediaSource<'a> = read("source", source)?;
        let data_url = || {
            let (kind, data) =
                (inner("media_type", source.media_type)?, inner("data", source.data)?);
            Ok::<_, ApiError>(["data:", kind, ";base64,", data])
        };
        match (kind, &*source.r#type) {
            ("image", "base64") => content.image(&data_url()?),
            ("image", "url") => content.image(&[inner("url", source.url)?]),
            ("document", "text") => content.text("data", source.data)?,
            ("document", "base64") => content.file("document.pdf", &data_url()?),
            (_, from) => {
                self.cannot_carry(format_args!("the `{from}` source of a `{kind}` block"));
                block.source.into_iter().for_each(|json| content.json(json));
            }
        }
        Ok(())
    }

    fn tools(&mut self, tools: &[Tool<'_>]) -> Result<(), ApiError> {
        let mut written = Vec::new();
        // A backend that cannot search is offered all tools, and the preparers make them fit.
        let is_search = |tool: &Tool<'_>| {
            tool.r#type.as_ref().is_some_and(|kind| kind.starts_with("tool_search_tool_"))
        };
        let client_searches = !tools.iter().any(is_search);
        for Tool { r#type, name, description, input_schema, defer_loading } in
            tools.iter().filter(|tool| !is_search(tool))
        {
            if client_searches
                && *defer_loading == Some(true)
                && name.is_some_and(|name| !self.loaded.contains(name.get()))
            {
                continue;
            }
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
            "tool_choice" if self.draft.parameters.contains_key("tools") => {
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

fn keep_signed(parts: &mut AssistantParts<'_>, block: Value) {
    if let (_, Value::Array(blocks)) =
        parts.provider_data.get_or_insert((SIGNED_REASONING, json!([])))
    {
        blocks.push(block);
    }
}
