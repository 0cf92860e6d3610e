//! The bundled scenarios, and the user's own.

use std::path::{Path, PathBuf};

use forgeguard_sandbox::digest;
use forgeguard_scenario::Scenario;
use forgeguard_tools::{Error, SourceFile};

const DIGEST_DIGITS: usize = 12;

macro_rules! bundled {
    ($($name:literal),+ $(,)?) => { &[$(($name, include_str!(concat!("../scenarios/", $name, ".toml")))),+] };
}

const BUNDLED: &[(&str, &str)] = bundled![
    "basic_2step",
    "sequential_3step",
    "error_recovery",
    "tool_selection",
    "argument_fidelity",
    "sequential_reasoning",
    "conditional_routing",
    "data_gap_recovery",
    "relevance_detection",
    "data_gap_recovery_extended",
    "argument_transformation",
    "inconsistent_api_recovery",
    "grounded_synthesis",
    "compaction_chain",
];

/// A scenario, ready to run.
#[derive(Debug, Clone)]
pub struct Case {
    /// Its own.
    pub name: String,
    /// Its file's, which its variants share.
    pub skill: String,
    /// Changes with its content, so that an old result is not taken for a new one's.
    pub digest: String,
    /// What it is.
    pub scenario: Scenario,
}

impl Case {
    /// The bundled ones, and then those in these files and folders.
    pub fn all(paths: &[PathBuf]) -> Result<Vec<Self>, Error> {
        let mut cases = Vec::new();
        for (name, text) in BUNDLED {
            add(&mut cases, Path::new(name), &SourceFile::new(Path::new(name), text))?;
        }
        for path in paths {
            for file in files(path)? {
                add(&mut cases, &file, &SourceFile::read(&file)?)?;
            }
        }
        Ok(cases)
    }

    /// Whether `word` is its name, its tier, or a start of its name and `*`.
    pub fn answers_to(&self, word: &str) -> bool {
        let (word, name) = (word.trim().to_lowercase(), self.name.to_lowercase());
        word == name
            || word == self.scenario.tier.to_lowercase()
            || word.strip_suffix('*').is_some_and(|start| name.starts_with(start))
    }
}

fn files(path: &Path) -> Result<Vec<PathBuf>, Error> {
    let Ok(entries) = path.read_dir() else { return Ok(vec![path.to_owned()]) };
    let is_scenario =
        |file: &PathBuf| file.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("toml"));
    let mut files: Vec<_> =
        entries.flatten().map(|entry| entry.path()).filter(is_scenario).collect();
    files.sort();
    if files.is_empty() {
        Err(Error::config(format_args!("{} has no .toml file", path.display())))
    } else {
        Ok(files)
    }
}

fn add(cases: &mut Vec<Case>, path: &Path, source: &SourceFile) -> Result<(), Error> {
    let skill = path.file_stem().unwrap_or_default().to_string_lossy();
    for (name, scenario) in source.parse::<Scenario>()?.variants(&skill) {
        if let Err((keys, message)) = scenario.check() {
            return Err(
                source.error_at(&keys.iter().map(String::as_str).collect::<Vec<_>>(), message)
            );
        }
        if cases.iter().any(|case| case.name == name) {
            return Err(source.error_at(
                &["variants", &name],
                format_args!("there is a scenario named {name:?} already"),
            ));
        }
        let digest =
            digest(serde_json::json!(scenario).to_string().as_bytes())[..DIGEST_DIGITS].to_owned();
        cases.push(Case { name, skill: skill.to_string(), digest, scenario });
    }
    Ok(())
}

/// The terminal tool comes last, since a small model is drawn to the first.
pub(crate) fn offered(scenario: &Scenario) -> impl Iterator<Item = &String> {
    scenario
        .tools
        .keys()
        .filter(|name| **name != scenario.terminal_tool)
        .chain([&scenario.terminal_tool])
}
