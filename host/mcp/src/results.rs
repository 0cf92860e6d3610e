//! Between MCP's results and ours.

use forgeguard_core::Output;
use rmcp::model::{CallToolResult, ContentBlock, ResourceContents};
use serde_json::{Value, json};

/// A model reads the text alone, not MCP's envelope around it.
pub(crate) fn to_output(result: CallToolResult) -> Output {
    let (mut texts, mut images) = (Vec::new(), Vec::new());
    for block in result.content {
        texts.push(match block {
            ContentBlock::Text(block) => block.text,
            ContentBlock::Image(image) => {
                let url = format!("data:{};base64,{}", image.mime_type, image.data);
                images.push(json!({"type": "input_image", "image_url": url}));
                "[An image.]".to_owned()
            }
            ContentBlock::ResourceLink(link) => format!("[A resource: {}]", link.uri),
            ContentBlock::Resource(embedded) => match embedded.resource {
                ResourceContents::TextResourceContents { text, .. } => text,
                _ => "[A resource that is not text.]".to_owned(),
            },
            _ => "[Content that is neither text nor an image.]".to_owned(),
        });
    }
    let mut structured = result.structured_content;
    if texts.is_empty() {
        texts.extend(structured.as_ref().map(Value::to_string));
    }
    if let Some(members) =
        (!images.is_empty()).then(|| structured.get_or_insert(json!({})).as_object_mut()).flatten()
    {
        members.insert("content_items".into(), images.into());
    }
    let mut output = Output::text(texts.join("\n"));
    (output.is_error, output.structured) = (result.is_error == Some(true), structured);
    output
}

/// A tool that `has_schema` has promised a structured result.
pub(crate) fn from_output(mut output: Output, has_schema: bool) -> CallToolResult {
    let image = |url: &str| {
        let (kind, data) = url.strip_prefix("data:")?.split_once(";base64,")?;
        Some(ContentBlock::image(data, kind))
    };
    let images: Vec<_> = output.images().filter_map(image).collect();
    // Some hosts show their model this in place of the content, and an image in it would be text.
    let mut structured =
        output.structured.filter(|value| value.is_object() && (has_schema || images.is_empty()));
    if let Some(members) =
        structured.as_mut().and_then(Value::as_object_mut).filter(|_| !images.is_empty())
    {
        members.remove("content_items");
    }
    // A host throws such a success away whole.
    if has_schema && structured.is_none() && !output.is_error {
        output.content +=
            "\n[The call has run, but its structured result is too large or missing.]";
        output.is_error = true;
    }
    let content = std::iter::once(ContentBlock::text(output.content)).chain(images).collect();
    let mut result = if output.is_error {
        CallToolResult::error(content)
    } else {
        CallToolResult::success(content)
    };
    result.structured_content = structured;
    result
}
