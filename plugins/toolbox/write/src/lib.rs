//! `Write`, `Edit` and `apply_patch`. All work on bytes, and never guess at an encoding.

mod edit;
mod loose;
mod patch;
mod text;

use std::{fs, io};

use forgeguard_plugin::{About, Call, Need, Output, Plugin, Tool, ToolSpec, Turn, files};
use serde::Deserialize;
use serde_json::{Value, json};

use self::text::Text;

/// A file is held about four times over, within a plugin's 128 MiB.
const MAX_FILE_BYTES: u64 = 16 << 20;

#[derive(Deserialize)]
struct WriteArguments {
    file_path: String,
    content: String,
}

#[derive(Deserialize)]
struct EditArguments {
    file_path: String,
    old_string: String,
    new_string: String,
}

struct Write;

impl Plugin for Write {
    fn about() -> Result<About, String> {
        Ok(forgeguard_plugin::about!().order(520).needs(Need::Write))
    }
}

impl Tool for Write {
    fn specs() -> Vec<ToolSpec> {
        let edit = "Replace one piece of a file. `old_string` must occur exactly once.";
        vec![
            ToolSpec::new(
                "Write",
                "Create a file, or replace all of it.",
                strings(&["file_path", "content"]),
            )
            .with("idempotent", true),
            ToolSpec::new("Edit", edit, strings(&["file_path", "old_string", "new_string"])),
            patch::spec(),
        ]
    }

    fn run(call: &Call, _: &Turn) -> Output {
        let result = match call.name.as_str() {
            "Write" => call.decode().and_then(write),
            "Edit" => call.decode().and_then(edit),
            _ => call.decode().and_then(patch::apply),
        };
        result.unwrap_or_else(|error| error)
    }
}

fn strings(names: &[&str]) -> Value {
    let properties: Value = names.iter().map(|name| (*name, json!({"type": "string"}))).collect();
    forgeguard_toolkit::parameters(properties, names)
}

/// The file's bytes, or `None` if there is no such file.
fn load(file_path: &str) -> Result<Option<Vec<u8>>, Output> {
    let path = files::for_writing(file_path)?;
    let refuse = |reason: &str| Err(Output::error(format!("{file_path} {reason}.")));
    match fs::metadata(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Ok(file) if !file.is_file() => refuse("is a folder or a device, not a file"),
        Ok(file) if file.len() > MAX_FILE_BYTES => {
            refuse(&format!("is larger than {} MiB", MAX_FILE_BYTES >> 20))
        }
        _ => fs::read(&path).map(Some).map_err(|error| files::explain(file_path, &error)),
    }
}

fn write(WriteArguments { file_path, content }: WriteArguments) -> Result<Output, Output> {
    let Some(old) = load(&file_path)? else {
        return files::replace(&file_path, content.as_bytes()).map(|()| Output::text("created"));
    };
    let new = Text::new(&old).overwritten(&content).map_err(Output::error)?;
    if new == old && !old.ends_with(content.as_bytes()) {
        return Ok(Output::text(
            "unchanged: the text is the same, and the file keeps its line endings",
        ));
    }
    files::replace(&file_path, &new).map(|()| Output::text("overwritten"))
}

fn edit(
    EditArguments { file_path, old_string, new_string }: EditArguments,
) -> Result<Output, Output> {
    let missing = || files::explain(&file_path, &io::ErrorKind::NotFound.into());
    let old = load(&file_path)?.ok_or_else(missing)?;
    let (new, report) = edit::apply(&Text::new(&old), &old_string, &new_string)
        .map_err(|reason| Output::error(format!("{file_path} is unchanged. {reason}")))?;
    files::replace(&file_path, &new).map(|()| Output::text(report))
}

forgeguard_plugin::export!(Write: Tool);
