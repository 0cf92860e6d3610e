//! Builds with cargo, whose `wasm32-wasip2` target gives a component by itself.

use std::path::{Path, PathBuf};

use anyhow::Context;
use serde_json::Value;

use super::{missing, run};
use crate::Project;

const TARGET: &str = "wasm32-wasip2";
const INSTALL: &str =
    "curl --proto '=https' -sSf https://sh.rustup.rs | sh -s -- --target wasm32-wasip2";

pub(super) fn build(project: &Project) -> anyhow::Result<PathBuf> {
    let mut rustc = project.command_at(Path::new("rustc"));
    let libraries = run(rustc.args(["--print", "target-libdir", "--target", TARGET]), INSTALL)?;
    if !Path::new(String::from_utf8_lossy(&libraries).trim()).is_dir() {
        return Err(missing(
            &format!("the {TARGET} target"),
            &format!("rustup target add {TARGET}"),
        ));
    }
    let mut cargo = project.command_at(Path::new("cargo"));
    cargo.args([
        "build",
        "--release",
        "--lib",
        "--target",
        TARGET,
        "--message-format=json-render-diagnostics",
    ]);
    // Only cargo knows its target folder. The project's own crate is the last that it builds.
    let messages = run(&mut cargo, INSTALL)?;
    let messages = serde_json::Deserializer::from_slice(&messages).into_iter::<Value>();
    let files = messages
        .map_while(Result::ok)
        .filter_map(|message| message["filenames"].as_array().cloned())
        .last();
    let component =
        files.iter().flatten().filter_map(Value::as_str).find(|file| file.ends_with(".wasm"));
    component
        .map(PathBuf::from)
        .context("cargo made no .wasm; Cargo.toml needs `crate-type = [\"cdylib\"]` under [lib]")
}
