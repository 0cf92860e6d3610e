//! The demo's last part: a real tool, in a scratch folder.

use std::fs;
use std::io::Write;
use std::path::Path;

use serde_json::json;

use super::{AFTER, BEFORE, PLUGIN, TITLE, field};
use crate::Runtime;

/// Makes `notes` in `scratch`, with one file in it and another beside it.
pub(super) fn prepare(scratch: &Path) -> std::io::Result<std::path::PathBuf> {
    let notes = scratch.join("notes");
    fs::create_dir(&notes)?;
    fs::write(notes.join("todo.txt"), "Buy stamps.")?;
    fs::write(scratch.join("diary.txt"), "Not for the model.")?;
    Ok(notes)
}

pub(super) async fn show(
    out: &mut impl Write,
    number: usize,
    runtime: &Runtime,
) -> std::io::Result<()> {
    writeln!(
        out,
        "\n{TITLE}{number}. A sandboxed tool reads its folder, and nothing else{TITLE:#}"
    )?;
    for path in ["todo.txt", "../diary.txt"] {
        let arguments = json!({"file_path": path});
        field(out, "call", PLUGIN, &format!("Read {arguments}"))?;
        let output = runtime.call_tool("Read", &arguments).await;
        field(
            out,
            output.error_class().unwrap_or("result"),
            if output.is_error { BEFORE } else { AFTER },
            &output.content,
        )?;
    }
    Ok(())
}
