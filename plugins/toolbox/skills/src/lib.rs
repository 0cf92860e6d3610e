//! Skills: instructions in files named `SKILL.md`, which a model reads when it needs them.

mod front_matter;

use std::path::{Path, PathBuf};

use forgeguard_plugin::{About, Call, Need, Output, Plugin, Tool, ToolSpec, Turn, files};
use forgeguard_toolkit::paging::Paging;
use forgeguard_toolkit::{count, given, lookup, not_found, or_default, text, tree};
use serde::Deserialize;
use serde_json::json;

const IN_WORKSPACE: &str = ".agents/skills";
/// This much stays within what `limit-output` lets through.
const PAGE_BYTES: usize = 24 << 10;
const MAX_DEPTH: usize = 16;
const MAX_DESCRIPTION_CHARS: usize = 1024;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    #[serde(default)]
    folders: Vec<String>,
}

#[derive(Deserialize)]
struct Arguments {
    name: Option<String>,
    path: Option<String>,
    offset: Option<u64>,
}

struct Skill {
    name: String,
    description: String,
    root: PathBuf,
    path: String,
}

struct Skills;

impl Plugin for Skills {
    fn about() -> Result<About, String> {
        forgeguard_plugin::settings::<Settings>()?;
        Ok(forgeguard_plugin::about!().order(580).needs(Need::Read))
    }
}

impl Tool for Skills {
    fn specs() -> Vec<ToolSpec> {
        let which = json!({"name": text("From skills.list"), "path": text("In place of name"), "offset": count("Only to read on")});
        vec![
            lookup(
                "skills.list",
                "List the skills: instructions for particular kinds of task.",
                json!({"cursor": text("The next_cursor of the last page")}),
                &[],
            ),
            lookup("skills.read", "Read a skill's instructions.", which, &[]),
        ]
    }

    fn run(call: &Call, _: &Turn) -> Output {
        let result = skills().and_then(|skills| match call.name.as_str() {
            "skills.list" => list(&skills, &call.decode()?),
            _ => read(&skills, call.decode()?),
        });
        result.unwrap_or_else(|error| error)
    }
}

fn skills() -> Result<Vec<Skill>, Output> {
    let Settings { folders } = forgeguard_plugin::settings()?;
    let mut roots =
        folders.iter().map(|folder| files::for_reading(folder)).collect::<Result<Vec<_>, _>>()?;
    match files::for_reading(IN_WORKSPACE) {
        Ok(root) if !roots.contains(&root) => roots.push(root),
        Err(denial) if roots.is_empty() => return Err(denial),
        _ => {}
    }
    let mut skills = Vec::new();
    for root in &roots {
        let files = tree::entries(root, MAX_DEPTH)
            .filter(|entry| entry.file_name().eq_ignore_ascii_case("SKILL.md"));
        skills.extend(files.map(|file| describe(root, file.path())));
    }
    Ok(skills)
}

fn describe(root: &Path, file: &Path) -> Skill {
    let path = file.strip_prefix(root).unwrap_or(file).display().to_string();
    let text = tree::read(file, &path);
    let field = |key| front_matter::field(text.as_deref().ok()?, key);
    let folder = || Some(file.parent()?.file_name()?.to_string_lossy().into_owned());
    let heading = || match &text {
        Ok(text) => Some(
            front_matter::body(text)
                .lines()
                .find(|line| line.starts_with('#'))?
                .trim_matches(['#', ' '])
                .to_owned(),
        ),
        Err(error) => Some(error.content.clone()),
    };
    let description = field("description").or_else(heading).unwrap_or_default();
    Skill {
        name: field("name").or_else(folder).unwrap_or_default(),
        description: format!("{description:.MAX_DESCRIPTION_CHARS$}"),
        root: root.to_owned(),
        path,
    }
}

fn list(skills: &[Skill], paging: &Paging) -> Result<Output, Output> {
    let entry = |Skill { name, description, root, path }: &Skill| json!({"name": name, "description": description, "path": path, "root": root.to_string_lossy()});
    paging.page("skills", skills.iter().map(entry), usize::MAX).map(|page| Output::json(&page))
}

fn read(skills: &[Skill], Arguments { name, path, offset }: Arguments) -> Result<Output, Output> {
    let wanted =
        given(name).or(given(path)).ok_or_else(|| Output::error("Give a `name` or a `path`."))?;
    let is_wanted =
        |skill: &&Skill| skill.name.eq_ignore_ascii_case(wanted.trim()) || skill.path == wanted;
    let Some(Skill { root, path, .. }) = skills.iter().find(is_wanted) else {
        let names: Vec<_> = skills.iter().map(|skill| &*skill.name).collect();
        return Err(not_found(format!(
            "There is no such skill. There are: {:.2000}",
            names.join(", ")
        )));
    };
    let text = tree::read(&root.join(path), path)?;
    let start = text.floor_char_boundary(or_default(offset, 0));
    let end = text.floor_char_boundary(start + PAGE_BYTES);
    let more = if end < text.len() {
        format!("\n[More follows: read on with offset={end}.]")
    } else {
        String::new()
    };
    Ok(Output::text(format!("{}{more}", &text[start..end])))
}

forgeguard_plugin::export!(Skills: Tool);
