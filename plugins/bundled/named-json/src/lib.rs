//! A tool's name, followed by its arguments as a JSON object.

use forgeguard_plugin::{Call, about};
use forgeguard_syntax::grammar::{json_arguments, named_json};
use forgeguard_syntax::{Cursor, Dialect, Miss, export_dialects};

/// The dialects that this parser reads.
pub const DIALECTS: &[Dialect] = &[
    Dialect::wrapped("[TOOL_CALLS]", &["</s>"], named_json).shared(),
    Dialect::after_name("[ARGS]", named_json),
    Dialect::wrapped("<tool_call>", &["</tool_call>"], named_json).shared(),
    Dialect::wrapped("<tool_call>", &["</tool_call>"], function_tag).shared(),
    Dialect::inline("<function=", function_tag),
    Dialect::wrapped("<|tool_call>", &["<tool_call|>"], gemma),
    Dialect::wrapped("<start_function_call>", &["<end_function_call>"], gemma),
    Dialect::unmarked("call:", gemma),
    Dialect::wrapped("<｜tool▁calls▁begin｜>", &["<｜tool▁calls▁end｜>"], deepseek),
    Dialect::inline("<｜tool▁call▁begin｜>", deepseek),
    Dialect::wrapped("<|tool_calls_section_begin|>", &["<|tool_calls_section_end|>"], kimi),
    Dialect::inline("<|tool_call_begin|>", kimi),
    Dialect::inline("<|start|>assistant", harmony),
    Dialect::inline("<|channel|>", harmony),
    Dialect::inline("commentary to=", harmony),
    Dialect::inline("to=functions.", harmony),
    Dialect::inline("Action:", react),
    Dialect::inline("**Action:**", react),
];

type Read = Result<Vec<Call>, Miss>;

/// The arguments, and the marker that ends this one call inside the dialect's wrapper.
fn arguments_until(cursor: &mut Cursor<'_>, name: &str, closers: &'static [&'static str]) -> Read {
    let outer = std::mem::replace(&mut cursor.closers, closers);
    let calls = json_arguments(cursor, name);
    cursor.closers = outer;
    let calls = calls?;
    cursor.skip_surplus_brackets();
    cursor.eat_after_blanks(&closers[..1]);
    Ok(calls)
}

/// `<function=name>{...}</function>`. Parameter tags in place of the JSON are another parser's.
fn function_tag(cursor: &mut Cursor<'_>) -> Read {
    cursor.need("<function=")?;
    let name = cursor.name()?;
    cursor.eat_after_blanks(&[">"]);
    if !cursor.skip_blanks().sees(&["{"]) {
        return Err(Miss::Absent);
    }
    arguments_until(cursor, name, &["</function>"])
}

/// `call:name{key:value}`.
fn gemma(cursor: &mut Cursor<'_>) -> Read {
    cursor.need("call:")?;
    named_json(cursor)
}

/// V3 puts the word `function` where V3.1 has the name, and the name after the separator.
fn deepseek(cursor: &mut Cursor<'_>) -> Read {
    cursor.need("<｜tool▁call▁begin｜>")?;
    let mut name = cursor.name()?;
    cursor.need("<｜tool▁sep｜>")?;
    if name == "function" && !cursor.skip_blanks().sees(&["{"]) {
        name = cursor.name()?;
    }
    arguments_until(cursor, name, &["<｜tool▁call▁end｜>", "<｜tool▁calls▁end｜>"])
}

/// The name is written `functions.name:0`.
fn kimi(cursor: &mut Cursor<'_>) -> Read {
    cursor.need("<|tool_call_begin|>")?;
    cursor.eat_after_blanks(&["functions."]);
    let name = cursor.name()?;
    cursor.need("<|tool_call_argument_begin|>")?;
    let name =
        name.trim_end_matches(|c: char| c.is_ascii_digit()).strip_suffix(':').unwrap_or(name);
    arguments_until(cursor, name, &["<|tool_call_end|>", "<|tool_calls_section_end|>"])
}

/// A gpt-oss message with a recipient. The parts of its header come in any order, and some servers
/// strip the special tokens between them.
fn harmony(cursor: &mut Cursor<'_>) -> Read {
    const HEADER: [&str; 9] = [
        "<|start|>",
        "<|channel|>",
        "<|constrain|>",
        "assistant",
        "commentary",
        "analysis",
        "final",
        "json",
        "code",
    ];
    let mut recipient = None;
    loop {
        if cursor.eat_after_blanks(&["to="]) {
            cursor.eat("functions.");
            recipient = Some(cursor.name()?);
        } else if !cursor.eat_after_blanks(&HEADER) {
            break;
        }
    }
    let has_message = cursor.skip_blanks().eat("<|message|>");
    match recipient.filter(|name| !["user", "assistant"].contains(name)) {
        Some(name) if has_message || cursor.sees(&["{"]) => {
            arguments_until(cursor, name, &["<|call|>", "<|end|>"])
        }
        _ if has_message => Err(Miss::Foreign),
        _ => Err(Miss::Absent),
    }
}

/// `Action: name`, and then `Action Input: {...}`.
fn react(cursor: &mut Cursor<'_>) -> Read {
    if cursor.before().ends_with(char::is_alphanumeric) {
        return Err(Miss::Foreign);
    }
    label(cursor, "Action:")?;
    cursor.eat_after_blanks(&["`"]);
    let name = cursor.name()?;
    cursor.eat("`");
    label(cursor, "Action Input:")?;
    if cursor.names_a_tool && cursor.rest().trim().eq_ignore_ascii_case("none") {
        cursor.at += cursor.rest().len();
        return Ok(vec![Call::new(name, "{}")]);
    }
    if !cursor.names_a_tool && !cursor.skip_blanks().sees(&["{", "```"]) {
        return Err(Miss::Absent);
    }
    json_arguments(cursor, name)
}

/// Chat models like to set it in bold.
fn label(cursor: &mut Cursor<'_>, word: &str) -> Result<(), Miss> {
    cursor.eat_after_blanks(&["**"]);
    cursor.need(word)?;
    cursor.eat("**");
    Ok(())
}

export_dialects!(DIALECTS, about!().order(220));
