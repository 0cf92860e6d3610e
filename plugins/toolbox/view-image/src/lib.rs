//! `view_image`.

use std::fs;
use std::io::Cursor;

use base64::prelude::{BASE64_STANDARD, Engine};
use forgeguard_plugin::{About, Call, Need, Output, Plugin, Tool, ToolSpec, Turn, files};
use image::{ImageDecoder, ImageError, ImageFormat, ImageReader, Limits};
use serde::Deserialize;
use serde_json::json;

const MAX_FILE_BYTES: u64 = 8 << 20;
const MAX_SIDE: u32 = 2048;
/// Of the decoded pixels, within a plugin's 128 MiB.
const MAX_PIXEL_BYTES: u64 = 80 << 20;

#[derive(Deserialize)]
struct Arguments {
    path: String,
    detail: Option<String>,
}

struct ViewImage;

impl Plugin for ViewImage {
    fn about() -> Result<About, String> {
        Ok(forgeguard_plugin::about!().order(535).needs(Need::Read))
    }
}

impl Tool for ViewImage {
    fn specs() -> Vec<ToolSpec> {
        forgeguard_toolkit::listed(include_str!("../described.json"))
    }

    fn run(call: &Call, _: &Turn) -> Output {
        call.decode().and_then(view).unwrap_or_else(|error| error)
    }
}

fn view(Arguments { path, detail }: Arguments) -> Result<Output, Output> {
    let (place, failed) = (files::for_reading(&path)?, |error| files::explain(&path, &error));
    let file = fs::metadata(&place).map_err(failed)?;
    if !file.is_file() || file.len() > MAX_FILE_BYTES {
        return Err(format!("{path} is not a file of at most {} MiB.", MAX_FILE_BYTES >> 20).into());
    }
    let bytes = fs::read(&place).map_err(failed)?;
    let format = image::guess_format(&bytes).ok().filter(ImageFormat::reading_enabled);
    let format = format.ok_or_else(|| format!("{path} is not a PNG, JPEG, GIF or WebP image."))?;
    let detail = detail.unwrap_or("high".into());
    let scaled = scaled(&bytes, format, detail == "high").map_err(|error| match error {
        ImageError::Limits(_) => {
            format!("{path} has too many pixels to scale. Use detail=original.")
        }
        error => format!("{path} is damaged: {error}"),
    })?;
    let bytes = scaled.unwrap_or(bytes);
    let url = format!("data:{};base64,{}", format.to_mime_type(), BASE64_STANDARD.encode(&bytes));
    let item = json!({"type": "input_image", "image_url": url, "detail": detail});
    let mut output = Output::text(format!("{path}: detail={detail}, {} bytes", bytes.len()));
    output.structured =
        Some(json!({"content_items": [item], "path": path, "bytes": bytes.len()}).to_string());
    Ok(output)
}

/// `None` if the file can go as it is. A backend would refuse the whole request for a damaged one, so
/// it is decoded even then, if it fits.
fn scaled(
    bytes: &[u8],
    format: ImageFormat,
    may_scale: bool,
) -> Result<Option<Vec<u8>>, ImageError> {
    let mut decoder = ImageReader::with_format(Cursor::new(bytes), format).into_decoder()?;
    let mut limits = Limits::default();
    limits.max_alloc = Some(MAX_PIXEL_BYTES);
    match limits.reserve(decoder.total_bytes()) {
        Err(_) if !may_scale => return Ok(None),
        reserved => reserved?,
    }
    let orientation = decoder.orientation()?;
    let image = image::DynamicImage::from_decoder(decoder)?;
    if !may_scale || image.width().max(image.height()) <= MAX_SIDE {
        return Ok(None);
    }
    let mut small = image.thumbnail(MAX_SIDE, MAX_SIDE);
    drop(image);
    small.apply_orientation(orientation);
    let mut encoded = Cursor::new(Vec::new());
    small.write_to(&mut encoded, format)?;
    Ok(Some(encoded.into_inner()))
}

forgeguard_plugin::export!(ViewImage: Tool);
