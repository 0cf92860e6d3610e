//! `Glob` and `Grep`.

mod folder;
mod lines;
mod listing;
mod pattern;
mod walk;

use std::path::Path;

use forgeguard_plugin::{About, Call, Need, Output, Plugin, Tool, ToolSpec, Turn};
use forgeguard_toolkit::{lookup, text};
use globset::{GlobBuilder, GlobMatcher};
use serde::Deserialize;
use serde_json::{Value, json};

use self::lines::Lines;
use self::listing::Listing;
use self::pattern::Pattern;
use self::walk::Walk;

const MAX_PATHS: usize = 500;
const MAX_LINES: usize = 200;
const MAX_PATTERN_BYTES: usize = 1000;

#[derive(Deserialize)]
struct Arguments {
    pattern: String,
    #[serde(default)]
    path: String,
    glob: Option<String>,
    #[serde(default)]
    include_ignored: bool,
}

type Searcher = fn(&Arguments, Listing) -> Result<Output, Output>;

struct Search;

impl Plugin for Search {
    fn about() -> Result<About, String> {
        Ok(forgeguard_plugin::about!().order(530).needs(Need::Read))
    }
}

impl Tool for Search {
    fn specs() -> Vec<ToolSpec> {
        let spec = |name, description, mut properties: Value| {
            properties["path"] = text("Where to search; the workspace by default");
            properties["include_ignored"] = json!({"type": "boolean"});
            lookup(name, description, properties, &["pattern"])
        };
        let (regex, glob) =
            (text("A regular expression"), text("Only files with such a name, as *.rs"));
        vec![
            spec(
                "Glob",
                "List files and folders by name.",
                json!({"pattern": text("Such as * or **/*.txt")}),
            ),
            spec("Grep", "Find lines in files.", json!({"pattern": regex, "glob": glob})),
        ]
    }

    fn run(call: &Call, turn: &Turn) -> Output {
        let (search, limit): (Searcher, _) =
            if call.name == "Glob" { (glob, MAX_PATHS) } else { (grep, MAX_LINES) };
        let listing = Listing::new(limit, turn.facts().for_program);
        let result = call.decode().and_then(|arguments: Arguments| match arguments.pattern.len() {
            ..=MAX_PATTERN_BYTES => search(&arguments, listing),
            _ => Err(Output::error(format!("`pattern` is longer than {MAX_PATTERN_BYTES} bytes."))),
        });
        result.unwrap_or_else(|error| error)
    }
}

fn compile(glob: &str) -> Result<GlobMatcher, Output> {
    if glob.starts_with('/') || glob.split('/').any(|part| part == "..") {
        return Err(Output::error(
            "A glob must be relative, with no `..`. Put the folder in `path`.",
        ));
    }
    let built = GlobBuilder::new(glob.trim_start_matches("./").trim_end_matches('/'))
        .literal_separator(true)
        .build();
    Ok(built.map_err(|error| Output::error(error.to_string()))?.compile_matcher())
}

fn glob(arguments: &Arguments, mut listing: Listing) -> Result<Output, Output> {
    let pattern = compile(&arguments.pattern)?;
    let mut walk = Walk::new(&arguments.path, arguments.include_ignored)?;
    if !arguments.pattern.contains("**") {
        walk.max_depth = arguments.pattern.split('/').count();
    }
    let passed_over = walk.run(&mut |entry| {
        if pattern.is_match(entry.relative()) {
            listing.add(|| entry.shown());
        }
    });
    Ok(listing.finish(passed_over))
}

fn grep(arguments: &Arguments, mut listing: Listing) -> Result<Output, Output> {
    let pattern = Pattern::new(&arguments.pattern)?;
    let glob = arguments.glob.as_deref().filter(|glob| !glob.is_empty());
    let (names, has_folders) =
        (glob.map(compile).transpose()?, glob.is_some_and(|glob| glob.contains('/')));
    let mut lines = Lines::new(pattern, &mut listing);
    let mut passed_over =
        Walk::new(&arguments.path, arguments.include_ignored)?.run(&mut |entry| {
            let name = || {
                entry.path.file_name().filter(|_| !has_folders).map_or(entry.relative(), Path::new)
            };
            if entry.is_file && names.as_ref().is_none_or(|names| names.is_match(name())) {
                lines.add(&entry);
            }
        });
    passed_over.unreadable += lines.finish();
    Ok(listing.finish(passed_over))
}

forgeguard_plugin::export!(Search: Tool);
