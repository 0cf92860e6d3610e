//! The files that go into a project, embedded so that it needs nothing from anywhere else.

use clap::ValueEnum;
use serde::Deserialize;

/// The languages that have an SDK.
#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Language {
    /// Built with cargo
    Rust,
    /// Built with componentize-py
    Python,
    /// Built with jco
    #[value(alias = "javascript")]
    Js,
    /// Built with clang
    C,
}

/// A role.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// Finds calls in text
    Parser,
    /// Repairs or judges calls
    Validator,
    /// Writes what the model reads
    Nudge,
    /// Offers tools and runs them
    Tool,
    /// Changes a tool's result
    Filter,
    /// Changes a request before the model gets it
    Preparer,
}

/// A path in the project, and what is written there.
pub(crate) type File = (&'static str, &'static str);

/// The name that the templates have, so that they are valid as they stand.
pub(crate) const PLACEHOLDER: &str = "my-plugin";

macro_rules! embed {
    ($($part:literal),+) => { include_str!(concat!("../../../", $($part),+)) };
}

macro_rules! folder {
    ($from:literal => $to:literal: $($name:literal),+) => {
        &[$((concat!($to, "/", $name), embed!($from, "/", $name))),+]
    };
}

/// In the order of [`Kind`].
macro_rules! by_kind {
    ($folder:literal, $ending:literal) => {
        [
            embed!("plugins/kits/", $folder, "/parser.", $ending),
            embed!("plugins/kits/", $folder, "/validator.", $ending),
            embed!("plugins/kits/", $folder, "/nudge.", $ending),
            embed!("plugins/kits/", $folder, "/tool.", $ending),
            embed!("plugins/kits/", $folder, "/filter.", $ending),
            embed!("plugins/kits/", $folder, "/preparer.", $ending),
        ]
    };
}

pub(crate) const WIT: &[File] =
    folder!("wit" => "wit": "capabilities.wit", "plugin.wit", "worlds.wit");

pub(crate) fn sdk(language: Language) -> &'static [File] {
    match language {
        Language::Rust => folder!("plugins/sdk" => "vendor/forgeguard-plugin":
            "Cargo.toml", "src/about.rs", "src/bindings.rs", "src/call.rs", "src/capabilities.rs", "src/exports.rs", "src/files.rs",
            "src/host.rs", "src/lib.rs", "src/parser.rs", "src/preparer.rs", "src/roles.rs"),
        Language::Python => {
            folder!("plugins/kits/python/forgeguard_plugin" => "vendor/forgeguard_plugin":
            "__init__.py", "_edits.py", "_exports.py", "_host.py", "_plugin.py", "_schema.py", "_values.py",
            "catalog.py", "files.py", "http.py", "mcp.py", "process.py", "session.py", "state.py", "tools.py")
        }
        Language::Js => {
            folder!("plugins/kits/js/vendor/forgeguard-plugin" => "vendor/forgeguard-plugin":
            "bundle.config.js", "capabilities.js", "exports.js", "host.d.ts", "index.js")
        }
        Language::C => folder!("plugins/kits/c/forgeguard-plugin" => "vendor/forgeguard-plugin":
            "exports.c", "forgeguard.h", "json.c"),
    }
}

/// What the author goes on to edit. The source comes first.
pub(crate) fn template(language: Language, kind: Kind) -> Vec<File> {
    let at = kind as usize;
    let mut files = match language {
        Language::Rust => vec![
            ("src/lib.rs", by_kind!("rust/roles", "rs")[at]),
            ("Cargo.toml", embed!("plugins/kits/rust/project.toml")),
        ],
        Language::Python => vec![
            ("plugin.py", by_kind!("python/roles", "py")[at]),
            ("pyproject.toml", embed!("plugins/kits/python/project.toml")),
        ],
        Language::Js => vec![
            ("plugin.js", by_kind!("js/roles", "js")[at]),
            ("package.json", embed!("plugins/kits/js/package.json")),
            ("jsconfig.json", embed!("plugins/kits/js/jsconfig.json")),
        ],
        Language::C => vec![
            ("plugin.c", by_kind!("c/roles", "c")[at]),
            ("compile_flags.txt", embed!("plugins/kits/c/compile_flags.txt")),
        ],
    };
    files.push(("fixtures.jsonl", by_kind!("fixtures", "jsonl")[at]));
    files.push((".gitignore", embed!("plugins/kits/gitignore")));
    if !matches!(kind, Kind::Tool | Kind::Filter) {
        files.push(("tools.json", embed!("plugins/kits/fixtures/tools.json")));
    }
    files
}
