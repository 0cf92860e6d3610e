//! The shell tools. The host judges, confines and ends every process; this only words the results.

mod sessions;

use forgeguard_plugin::process::{self, Command, Report};
use forgeguard_plugin::{About, Call, Need, Output, Plugin, Tool, ToolSpec, Turn};
use forgeguard_toolkit::secrets::{self, MASK};
use forgeguard_toolkit::{MAX_WHOLE_BYTES, count, given, or_default, text, tool, words};
use serde::Deserialize;
use serde_json::json;

const DEFAULT_TIMEOUT_MS: usize = 120_000;
const MAX_TIMEOUT_MS: usize = 600_000;
/// So that the command's own timeout, whose result has its output, comes first.
const CALL_TIMEOUT_MS: usize = MAX_TIMEOUT_MS + 10_000;

/// What programs print where the sandbox keeps a path as it is.
const REFUSALS: [&str; 2] = ["Read-only file system", "Device or resource busy"];

/// The host cuts no shorter stream, and marks the gap so.
const MIN_CUT_BYTES: usize = 255 << 10;
const GAP_MARK: &str = " bytes were left out here.]\n";

#[derive(Deserialize)]
struct Arguments {
    #[serde(alias = "command")]
    cmd: String,
    workdir: Option<String>,
    #[serde(default)]
    login: bool,
    justification: Option<String>,
    timeout_ms: Option<u64>,
    timeout_sec: Option<u64>,
    tty: Option<bool>,
}

impl Arguments {
    fn command(self, terminal: bool, turn: &Turn) -> Result<Command, Output> {
        refuse_mask(&self.cmd)?;
        let mut words = self.cmd.trim_start().split(|c: char| c.is_whitespace() || c == '<');
        if words.next().is_some_and(|first| ["apply_patch", "applypatch", "***"].contains(&first)) {
            return Err(Output::error("That is no shell command. Call the tool `apply_patch`."));
        }
        let options = json!({
            "login": self.login, "terminal": terminal, "whole": turn.facts().for_program,
            "reason": given(self.justification),
        });
        let folder = given(self.workdir).unwrap_or_default();
        Ok(Command { script: self.cmd, folder, options: options.to_string() })
    }
}

fn refuse_mask(text: &str) -> Result<(), Output> {
    if text.contains(MASK) && secrets::has_masked() {
        return Err(Output::error(format!(
            "Not run: `{MASK}` stands for a secret that you were not shown, and cannot take its place."
        )));
    }
    Ok(())
}

/// A program gets all of a stream, or an error.
fn refuse_gap(stream: &str) -> Result<(), Output> {
    if stream.len() >= MIN_CUT_BYTES && stream.contains(GAP_MARK) {
        return Err(Output::error(format!(
            "The command has run, but its output is too large to be given whole. The limit is {} MiB.",
            MAX_WHOLE_BYTES >> 20
        )));
    }
    Ok(())
}

struct Shell;

impl Plugin for Shell {
    fn about() -> Result<About, String> {
        Ok(forgeguard_plugin::about!().order(550).needs(Need::Run))
    }
}

impl Tool for Shell {
    fn specs() -> Vec<ToolSpec> {
        let (folder, login) = (text("The workspace by default"), json!({"type": "boolean"}));
        let why = text("Shown to the user, if the command needs approval");
        let (timeout, wait) =
            (count("120000 by default"), count("How long to wait for output, up to 30000"));
        let tokens = count("Keeps the end of a longer output");
        let aliases = json!({"command": "cmd", "cwd": "workdir", "reason": "justification"});
        let run = "Run a shell command, and wait for its end.";
        let start = "Start a shell command. If it is still running after a moment, you get a session_id for write_stdin.";
        let write = "Type into a running command, and get its new output.";
        let chars = text("End a line with \\n. Empty only waits, and \\u0003 kills the command");
        let specs = [
            tool(
                "Bash",
                run,
                json!({"command": words(), "workdir": folder, "timeout_ms": timeout}),
                &["command"],
            )
            .with("aliases", json!({"cmd": "command", "cwd": "workdir", "timeout": "timeout_ms"})),
            tool(
                "shell_command",
                run,
                json!({
                    "cmd": words(), "workdir": folder, "login": login, "justification": why,
                    "timeout_ms": timeout, "timeout_sec": count("In place of timeout_ms"),
                }),
                &["cmd"],
            )
            .with("aliases", aliases.clone()),
            tool(
                "exec_command",
                start,
                json!({
                    "cmd": words(), "workdir": folder, "login": login, "justification": why,
                    "tty": {"type": "boolean", "description": "A terminal, by default"},
                    "yield_time_ms": wait, "max_output_tokens": tokens,
                }),
                &["cmd"],
            )
            .with("aliases", aliases),
            tool(
                "write_stdin",
                write,
                json!({
                    "session_id": count("From exec_command"), "chars": chars,
                    "yield_time_ms": wait, "max_output_tokens": tokens,
                }),
                &["session_id"],
            )
            .with("aliases", json!({"input": "chars"})),
        ];
        // All commands of a conversation share one /tmp.
        specs.map(|spec| spec.with("timeout-ms", CALL_TIMEOUT_MS).with("stateful", true)).into()
    }

    fn run(call: &Call, turn: &Turn) -> Output {
        let result = match call.name.as_str() {
            "exec_command" => sessions::start(call, turn),
            "write_stdin" => sessions::write(call, turn),
            _ => call.decode().and_then(|arguments| run(arguments, turn)),
        };
        result.unwrap_or_else(|error| error)
    }
}

fn run(arguments: Arguments, turn: &Turn) -> Result<Output, Output> {
    let seconds = arguments.timeout_sec.map(|seconds| seconds.saturating_mul(1000));
    let timeout = or_default(arguments.timeout_ms, or_default(seconds, DEFAULT_TIMEOUT_MS))
        .min(MAX_TIMEOUT_MS);
    let Report { stdout, stderr, exit_code } =
        process::run(&arguments.command(false, turn)?, timeout as u32)?;
    if exit_code.is_some() && turn.facts().for_program {
        refuse_gap(&stdout).and(refuse_gap(&stderr))?;
        return Ok(Output::json(
            &json!({"stdout": stdout, "stderr": stderr, "exit_code": exit_code}),
        ));
    }
    let mut content = String::new();
    for stream in [stdout, stderr].iter().filter(|stream| !stream.is_empty()) {
        content.extend([stream.strip_suffix('\n').unwrap_or(stream), "\n"]);
    }
    let Some(code) = exit_code else {
        content += &format!("The command was killed after {timeout} ms, which is its timeout_ms.");
        return Err(Output::error(content).with("error", "timeout"));
    };
    if code != 0 && process::is_confined() && REFUSALS.iter().any(|error| content.contains(error)) {
        content += "[Only the write grants can be changed. Within them, Git's config and hooks, \
                    forgeguard's own settings, denied paths and files with hard links \
                    elsewhere cannot.]\n";
    }
    let sandbox = if process::is_confined() { "bubblewrap" } else { "none" };
    Ok(ended_with(exit_code, Output::text(format!("{content}exit={code} [sandbox: {sandbox}]"))))
}

/// A failing test or a search with no hit is the work going on, so it has a class of its own.
fn ended_with(exit_code: Option<i32>, mut output: Output) -> Output {
    output.is_error = exit_code.is_some_and(|code| code != 0);
    if output.is_error { output.with("error", "exit") } else { output }
}

forgeguard_plugin::export!(Shell: Tool);
