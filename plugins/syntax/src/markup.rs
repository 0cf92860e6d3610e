//! The markup that stands around calls in every dialect: think tags, fences and special tokens.

use crate::Cursor;
use crate::cursor::{ends_with, starts_with};

/// The markers that open and close reasoning.
pub const THINK_TAGS: [(&str, &str); 9] = [
    ("<think>", "</think>"),
    ("<thinking>", "</thinking>"),
    ("<seed:think>", "</seed:think>"),
    ("[THINK]", "[/THINK]"),
    ("◁think▷", "◁/think▷"),
    ("<|START_THINKING|>", "<|END_THINKING|>"),
    ("<|channel>thought", "<channel|>"),
    ("<|channel|>analysis<|message|>", "<|end|>"),
    ("<|start|>assistant<|channel|>analysis<|message|>", "<|end|>"),
];

/// Tokens that end a call or a turn, and that a server should have removed.
pub const END_TOKENS: [&str; 16] = [
    "</tool_call>",
    "</tool_calls>",
    "</function_calls>",
    "</function>",
    "</s>",
    "<end_function_call>",
    "<end_of_turn>",
    "<tool_call|>",
    "<|call|>",
    "<|end|>",
    "<|endoftext|>",
    "<|eom_id|>",
    "<|eot_id|>",
    "<|eot|>",
    "<|im_end|>",
    "<｜end▁of▁sentence｜>",
];

/// How a tool's result begins. After a call, the model has made it up.
const RESULT_OPENERS: [&str; 18] = [
    "<result>",
    "<tool_output",
    "<|im_start|>tool",
    "<|im_start|>user",
    "<|start_header_id|>ipython",
    "<|header_start|>ipython",
    "<tool_response",
    "<tool_result",
    "<function_results",
    "<start_function_response",
    "<|tool_response",
    "<|observation|>",
    "<|start|>functions.",
    "<|START_TOOL_RESULT|>",
    "<｜tool▁output",
    "[TOOL_RESULTS]",
    "Observation:",
    "```tool_output",
];

/// How far after a call its made-up result is looked for.
const RESULT_REACH_BYTES: usize = 256;

/// Tags that end a call and nothing else, so what stands before one has only lost its opener.
pub(crate) const CALL_CLOSERS: [&str; 3] = ["</tool_call>", "<tool_call|>", "<end_function_call>"];

/// Whether reasoning ends where `before` does.
pub(crate) fn ends_reasoning(before: &str) -> bool {
    before.ends_with(['>', ']', '▷'])
        && THINK_TAGS.iter().any(|(_, closer)| ends_with(before, closer))
}

/// Whether what follows `before` is first on its line, or first in the answer after reasoning.
pub fn starts_line(before: &str) -> bool {
    let before = before.trim_end_matches([' ', '\t', '\u{feff}']);
    before.is_empty() || before.ends_with(['\n', '\r']) || ends_reasoning(before)
}

/// A line that opens or closes a code block.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Fence<'a> {
    /// Its backticks or tildes.
    pub bar: &'a str,
    /// What follows them, such as a language.
    pub info: &'a str,
    /// Its bytes, without the line break.
    pub length: usize,
}

impl<'a> Fence<'a> {
    /// The fence with which `text` starts.
    pub fn at(text: &'a str) -> Option<Self> {
        let mark = text.chars().next().filter(|mark| matches!(mark, '`' | '~'))?;
        let (bar, after) = text.split_at(text.len() - text.trim_start_matches(mark).len());
        if bar.len() < 3 {
            return None;
        }
        let info = &after[..after.find(['\n', mark]).unwrap_or(after.len())];
        let length = bar.len() + info.len();
        (!text[length..].starts_with(mark)).then_some(Self { bar, info: info.trim(), length })
    }

    /// Whether the block may hold fences of its own.
    pub fn holds_markdown(&self) -> bool {
        self.bar.len() > 3 || ["markdown", "md"].contains(&self.info)
    }

    /// The fence on the last line of `before` that is not blank, and where it starts.
    pub fn above(before: &'a str) -> Option<(usize, Self)> {
        let above = before.trim_end();
        let bar_end =
            above.trim_end_matches(|c: char| c.is_ascii_alphanumeric() || "_- ".contains(c));
        let start = bar_end.trim_end_matches(['`', '~']).len();
        let fence = Self::at(&above[start..]).filter(|_| before[above.len()..].contains('\n'))?;
        Some((start, fence))
    }
}

impl Cursor<'_> {
    /// Moves past a fence's opening bar and language, if they are next.
    pub fn open_fence(&mut self) -> bool {
        let is_fenced = self.skip_blanks().eat("```");
        if is_fenced {
            self.take_while(|character| character.is_ascii_alphanumeric() || character == '_');
        }
        is_fenced
    }

    /// Moves past blanks and one of `literals`, or stays.
    pub fn eat_after_blanks(&mut self, literals: &[&str]) -> bool {
        let start = self.at;
        let is_next = self.skip_blanks().eat_any(literals);
        self.at = if is_next { self.at } else { start };
        is_next
    }

    /// Moves past stop tokens and closing tags.
    pub fn skip_end_tokens(&mut self) {
        while self.eat_after_blanks(&END_TOKENS) {}
    }

    /// Moves past closing brackets that close nothing.
    pub fn skip_surplus_brackets(&mut self) {
        while self.eat_any(&["}", "]"]) {
            self.repaired("a surplus closing bracket");
        }
    }

    /// Whether a made-up result is next. It and all that the model built on it are worthless.
    pub fn sees_result(&self) -> bool {
        let rest = self.rest().trim_start();
        let near = &rest[..rest.floor_char_boundary(RESULT_REACH_BYTES)];
        // A few plain words may stand between, such as the name of a role.
        let is_plain = |line: &&str| !line.contains(['<', '[', '{', '(', '`', ':']);
        let next = near.lines().find(|line| !is_plain(line)).unwrap_or_default().trim_start();
        RESULT_OPENERS.iter().any(|opener| starts_with(next, opener))
    }
}
