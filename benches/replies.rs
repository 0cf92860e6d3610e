//! Times the verdict on long replies, through the real guard and the bundled components.

#![allow(clippy::unwrap_used, reason = "it fails the benchmark")]

#[path = "../tests/support/in_process.rs"]
mod in_process;

use std::time::{Duration, Instant};

use serde_json::Value;

use self::in_process::{judge, text_reply};

const SIZES: [usize; 2] = [100_000, 1_000_000];
const STREAMED_SIZES: [usize; 2] = [20_000, 200_000];
const TOKEN_CHARACTERS: usize = 4;
const RUNS: usize = 5;

const HERMES: &str = r#"<tool_call>{"name": "write_file", "arguments": {"path": "a", "content": ""#;
const QWEN: &str = "<function=write_file><parameter=path>a</parameter><parameter=content>\n";
const CODE: &str = "if (a < b[0]) { return `x`; } // so it goes\n";
const ESCAPED_CODE: &str = r#"if (a < b[0]) { return \"x\"; } // so it goes\n"#;

/// A name, and then a reply's start, the part that repeats, and its end.
const REPLIES: &[[&str; 4]] = &[
    ["prose", "", "The tide comes in twice a day. ", ""],
    [
        "Markdown",
        "",
        "A `name` and [a link](x).\n\n> A quote\n\n```js\nlet a = {b: [1]};\n```\n",
        "",
    ],
    ["a block of code", "```js\n", CODE, "```"],
    ["line breaks", "Hm.", "\n", ""],
    ["spaces", "", " ", ""],
    ["blanks in reasoning", "<think>", " \n", ""],
    ["blanks in a call", HERMES, " ", "\"}}</tool_call>"],
    ["a JSON answer", "[\n", "{\"name\": \"Ann\", \"age\": 31, \"tags\": [\"a\"]},\n", "{}]"],
    ["reasoning, then a call", "<think>", CODE, "</think>[git_status()]"],
    ["a file in a JSON call", HERMES, ESCAPED_CODE, "\"}}</tool_call>"],
    ["a file in an XML call", QWEN, CODE, "</parameter></function>"],
    ["a file in a Python call", "[write_file(path='a', content='", ESCAPED_CODE, "')]"],
    ["calls without end", "", "<tool_call>{\"name\": \"git_status\"}</tool_call>\n", ""],
    ["unclosed <tool_call>", "", "<tool_call>", ""],
    ["unclosed <tool_call> in prose", "", "a <tool_call> b ", ""],
    ["unclosed <tool_call>{", "", "<tool_call>{\"a\":", ""],
    ["unclosed <function=", "", "<function=read_file><parameter=path>", ""],
    ["unclosed <arg_value>", "", "<tool_call>read_file<arg_key>path</arg_key><arg_value>", ""],
    ["unclosed [TOOL_CALLS]", "", "[TOOL_CALLS]read_file[ARGS]{\"path\": \"", ""],
    ["unclosed <|channel|>", "", "<|channel|>commentary to=functions.", ""],
    ["unclosed <think>", "", "so <think> ", ""],
    ["unclosed name(", "", "git_status(\n", ""],
    ["unclosed [", "", "[", ""],
    ["unclosed { on each line", "", "{\n", ""],
    ["unclosed `", "", "`a\n\n", ""],
    ["unclosed <", "", "<", ""],
    [
        "all unclosed openers",
        "",
        "<tool_call>{ <function=a> [TOOL_CALLS] <|python_tag|>[ Action: `\n{\ngit_status(\n",
        "",
    ],
];

fn main() {
    let tools: Value = serde_json::from_str(include_str!("../tests/fixtures/tools.json")).unwrap();
    let title = format!("median of {RUNS}, in ms");
    println!("{title:32}{:>10}{:>10}{:>18}{:>10}", "100 KB", "1 MB", "streamed: 20 KB", "200 KB");
    for [name, start, unit, end] in REPLIES {
        let time = |size: usize, pieces: &[usize]| {
            let reply = text_reply(&[start, &*unit.repeat(size / unit.len()), end].concat());
            median(|| drop(judge(&reply, &tools, pieces))).as_secs_f64() * 1000.0
        };
        let [small, large] = SIZES.map(|size| time(size, &[]));
        let [short, long] = STREAMED_SIZES.map(|size| time(size, &[TOKEN_CHARACTERS]));
        println!("{name:32}{small:>10.1}{large:>10.1}{short:>18.1}{long:>10.1}");
    }
}

fn median(work: impl Fn()) -> Duration {
    let mut times = [(); RUNS].map(|()| {
        let start = Instant::now();
        work();
        start.elapsed()
    });
    times.sort();
    times[RUNS / 2]
}
