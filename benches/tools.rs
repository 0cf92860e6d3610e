//! Times `Grep` beside single-threaded ripgrep, and a shell call beside a bare shell.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use forgeguard::{Environment, Runtime};
use serde_json::{Value, json};

const FILES: usize = 10_000;
const FILES_PER_FOLDER: usize = 50;
const LINES: usize = 100;
const SEARCHES: usize = 15;
const COMMANDS: usize = 200;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let folder = tempfile::tempdir()?;
    let (workspace, config) = (folder.path().join("w"), folder.path().join("config.toml"));
    write_sources(&workspace)?;
    std::fs::write(&config, "shell.unmatched = 'allow'")?;
    let runtime =
        Runtime::builder().config(config).workspace(&workspace).allow_run().build().await?;
    let tools = runtime.environment();

    for pattern in ["needle", r"fn \w+_77\(.*needle"] {
        let mut ripgrep = Command::new("rg");
        ripgrep.args(["--threads=1", "--line-number", pattern, "."]).current_dir(&workspace);
        let (ours, theirs) =
            medians(&tools, ("Grep", json!({"pattern": pattern})), ripgrep, SEARCHES).await?;
        println!(
            "Grep {pattern} in {FILES} files: {ours:.0?}, ripgrep {theirs:.0?}, {:.2} times",
            ours.div_duration_f64(theirs)
        );
    }
    let mut bash = Command::new("/bin/bash");
    bash.args(["-c", "true"]).env_clear();
    let (ours, bare) =
        medians(&tools, ("Bash", json!({"command": "true"})), bash, COMMANDS).await?;
    println!(
        "Bash true: {ours:.1?}, a bare shell {bare:.1?}, {:.1?} added",
        ours.saturating_sub(bare)
    );
    Ok(())
}

/// About 4 KB each. One in a hundred has the needle.
fn write_sources(root: &Path) -> std::io::Result<()> {
    for file in 0..FILES {
        let folder = root.join(format!("crate{}/src{}", file / 1000, file / FILES_PER_FOLDER));
        let line = |line| {
            let argument = if file % 100 == 0 && line == 77 { "needle" } else { "value" };
            format!("pub fn item{file}_{line}({argument}: u32) -> u32;\n")
        };
        std::fs::create_dir_all(&folder)?;
        std::fs::write(
            folder.join(format!("{file}.rs")),
            (0..LINES).map(line).collect::<String>(),
        )?;
    }
    Ok(())
}

/// The two take turns, so that the machine's moods reach both.
async fn medians(
    tools: &Environment,
    (tool, arguments): (&str, Value),
    mut peer: Command,
    rounds: usize,
) -> anyhow::Result<(Duration, Duration)> {
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for _ in 0..rounds {
        let start = Instant::now();
        let output = tools.call_tool(tool, &arguments).await;
        ours.push(start.elapsed());
        let start = Instant::now();
        let printed = String::from_utf8(peer.output()?.stdout)?;
        theirs.push(start.elapsed());
        let agrees =
            printed.is_empty() || printed.lines().count() == output.content.lines().count();
        anyhow::ensure!(!output.is_error && agrees, "{}", output.content);
    }
    ours.sort();
    theirs.sort();
    Ok((ours[rounds / 2], theirs[rounds / 2]))
}
