//! `Write`, `Edit` and `apply_patch`. All work on bytes, and never guess at an encoding.

mod edit;
mod loose;
mod losses;
mod patch;
mod text;

use std::{fs, io};

use forgeguard_plugin::{About, Call, Need, Output, Plugin, Tool, ToolSpec, Turn, files};
use forgeguard_toolkit::MAX_EDITED_BYTES;
use forgeguard_toolkit::known_file::KnownFile;
use serde::Deserialize;
use serde_json::{Value, json};

use self::text::Text;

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
    #[serde(default)]
    replace_all: bool,
}

struct Write;

impl Plugin for Write {
    fn about() -> Result<About, String> {
        Ok(forgeguard_plugin::about!().order(520).needs(Need::Write))
    }
}

impl Tool for Write {
    fn specs() -> Vec<ToolSpec> {
        let edit = "Replace a piece of a file. `old_string` must occur exactly once, unless `replace_all` is true.";
        let mut pieces = strings(&["file_path", "old_string", "new_string"]);
        pieces["properties"]["replace_all"] = json!({"type": "boolean"});
        let specs = [
            ToolSpec::new(
                "Write",
                "Create a file, or replace all of it.",
                strings(&["file_path", "content"]),
            )
            .with("idempotent", true),
            ToolSpec::new("Edit", edit, pieces),
            patch::spec(),
        ];
        specs.map(|spec| spec.with("previews", true)).into()
    }

    fn run(call: &Call, turn: &Turn) -> Output {
        let result = match call.name.as_str() {
            "Write" => call.decode().and_then(|arguments| write(arguments, turn)),
            "Edit" => call.decode().and_then(|arguments| edit(arguments, turn)),
            _ => call.decode().and_then(|arguments| patch::apply(arguments, turn)),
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
        Ok(file) if file.len() > MAX_EDITED_BYTES => {
            refuse(&format!("is larger than {} MiB", MAX_EDITED_BYTES >> 20))
        }
        _ => fs::read(&path).map(Some).map_err(|error| files::explain(file_path, &error)),
    }
}

fn write(
    WriteArguments { file_path, content }: WriteArguments,
    turn: &Turn,
) -> Result<Output, Output> {
    files::lock(&[&file_path])?;
    let (path, old) = (files::for_writing(&file_path)?, load(&file_path)?);
    let refuse = |reason| unchanged(&file_path, reason);
    let (new, report) = match &old {
        None => (content.into_bytes(), "created"),
        Some(old) => {
            losses::check_is_text(old).map_err(refuse)?;
            let new = Text::new(old).overwritten(&content).map_err(refuse)?;
            let differs_in_endings = new == *old && !old.ends_with(content.as_bytes());
            let kept = "unchanged: the text is the same, and the file keeps its line endings";
            (new, if differs_in_endings { kept } else { "overwritten" })
        }
    };
    losses::check_change(&file_path, old.as_deref().unwrap_or_default(), &new).map_err(refuse)?;
    if let Some(old) = old.as_ref().filter(|old| **old != new) {
        losses::check_has_seen(&path, old, turn).map_err(refuse)?;
    }
    files::replace(&file_path, &new)?;
    Ok(KnownFile::new(Some(&new), new.len()).remember(&path, turn, Output::text(report)))
}

fn edit(
    EditArguments { file_path, old_string, new_string, replace_all }: EditArguments,
    turn: &Turn,
) -> Result<Output, Output> {
    files::lock(&[&file_path])?;
    let missing = || files::explain(&file_path, &io::ErrorKind::NotFound.into());
    let (path, old) = (files::for_writing(&file_path)?, load(&file_path)?.ok_or_else(missing)?);
    let refuse = |reason| unchanged(&file_path, reason);
    losses::check_is_text(&old).map_err(refuse)?;
    let (new, report) =
        edit::apply(&Text::new(&old), &old_string, &new_string, replace_all).map_err(refuse)?;
    losses::check_change(&file_path, &old, &new).map_err(refuse)?;
    files::replace(&file_path, &new)?;
    Ok(match known_after_edit(KnownFile::recall(&path, turn), &old, &new) {
        Some(known) => known.remember(&path, turn, Output::text(report)),
        None => Output::text(report),
    })
}

fn unchanged(file_path: &str, reason: String) -> Output {
    Output::error(format!("{file_path} is unchanged. {reason}"))
}

/// An edit keeps the conversation up to date only if it was so before.
fn known_after_edit(known: Option<KnownFile>, old: &[u8], new: &[u8]) -> Option<KnownFile> {
    let known = known.filter(|known| known.is_same_version(&KnownFile::new(Some(old), 0)))?;
    Some(KnownFile::new(Some(new), if known.shown < old.len() { 0 } else { new.len() }))
}

forgeguard_plugin::export!(Write: Tool);
