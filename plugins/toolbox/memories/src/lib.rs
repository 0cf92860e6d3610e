//! Memories: a folder of text files that outlasts a conversation.

mod notes;
mod search;
mod store;

use forgeguard_plugin::{About, Call, Output, Plugin, Tool, ToolSpec, Turn};
use forgeguard_toolkit::paging::Paging;
use forgeguard_toolkit::{count, fitting_json, lookup, or_default, text, tool, tree, words};
use serde::Deserialize;
use serde_json::{Value, json};

use self::store::Store;

const MAX_ENTRIES: usize = 2000;
/// With its JSON, this much stays within what `limit-output` lets through.
const DEFAULT_TOKENS: usize = 6000;
const BYTES_PER_TOKEN: usize = 4;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    folder: Option<String>,
}

#[derive(Deserialize)]
struct Reading {
    path: String,
    line_offset: Option<u64>,
    max_lines: Option<u64>,
    max_tokens: Option<u64>,
}

struct Memories;

impl Plugin for Memories {
    fn about() -> Result<About, String> {
        forgeguard_plugin::settings::<Settings>()?;
        Ok(forgeguard_plugin::about!().order(585))
    }
}

impl Tool for Memories {
    fn specs() -> Vec<ToolSpec> {
        let paged = |mut properties: Value| {
            properties["path"] = text("A folder among the memories; all by default");
            properties["cursor"] = text("The next_cursor of the last page");
            properties["max_results"] = count("For one page");
            properties
        };
        let reading = json!({
            "path": words(), "line_offset": count("First line, from 1"),
            "max_lines": count("Number of lines"), "max_tokens": count("For one page"),
        });
        let note = json!({"note": words(), "filename": text("Leave it out, or YYYY-MM-DDTHH-MM-SS-slug.md")});
        let specs = [
            lookup(
                "memories.list",
                "List a folder of your long-term memories.",
                paged(json!({})),
                &[],
            ),
            lookup("memories.read", "Read one of your long-term memories.", reading, &["path"]),
            lookup(
                "memories.search",
                "Find text in your long-term memories.",
                paged(search::properties()),
                &["queries"],
            )
            .with("aliases", json!({"query": "queries"})),
            tool(
                "memories.add_ad_hoc_note",
                "Remember something for later conversations.",
                note,
                &["note"],
            )
            .with("aliases", json!({"text": "note", "content": "note", "path": "filename"})),
        ];
        let has_folder =
            forgeguard_plugin::settings().is_ok_and(|Settings { folder }| folder.is_some());
        specs
            .map(
                |spec| if has_folder { spec } else { spec.with("unavailable", "needs --memories") },
            )
            .into()
    }

    fn run(call: &Call, _: &Turn) -> Output {
        let work = || {
            let Settings { folder } = forgeguard_plugin::settings()?;
            let store = Store::open(&folder.ok_or_else(|| Output::error("No folder is set."))?)?;
            match call.name.as_str() {
                "memories.list" => list(&store, &call.decode()?),
                "memories.read" => read(&store, call.decode()?),
                "memories.search" => search::run(&store, &call.decode()?, &call.decode()?),
                _ => notes::add(&store, call.decode()?),
            }
        };
        work().map_or_else(|error| error, |value| Output::json(&value))
    }
}

fn list(store: &Store, paging: &Paging) -> Result<Value, Output> {
    let entries = tree::entries(&store.find(&paging.path)?, 1).map(|entry| {
        let kind = if entry.file_type().is_dir() { "directory" } else { "file" };
        json!({"path": store.shown(entry.path()), "entry_type": kind})
    });
    paging.page("entries", entries, MAX_ENTRIES)
}

fn read(
    store: &Store,
    Reading { path, line_offset, max_lines, max_tokens }: Reading,
) -> Result<Value, Output> {
    let text = tree::read(&store.find(&path)?, &path)?;
    let (first, lines) = (or_default(line_offset, 1), text.split_inclusive('\n'));
    let total = lines.clone().count();
    if first > total.max(1) {
        return Err(format!("{path} has only {total} lines.").into());
    }
    let mut content: String =
        lines.skip(first - 1).take(or_default(max_lines, usize::MAX)).collect();
    let room = or_default(max_tokens, DEFAULT_TOKENS).saturating_mul(BYTES_PER_TOKEN);
    let end = fitting_json(content.chars(), room);
    let truncated = content.len() > end || first - 1 + content.lines().count() < total;
    content.truncate(end);
    Ok(
        json!({"path": path, "start_line_number": first, "truncated": truncated, "content": content}),
    )
}

forgeguard_plugin::export!(Memories: Tool);
