//! Cuts the descriptions of a tool and its arguments to their first sentences.

use forgeguard_plugin::ToolSpec;
use serde_json::Value;

/// What a chat template adds to a tool.
const MARKUP_BYTES: usize = 64;
/// Schema libraries write these bounds for any integer.
const LARGEST_SAFE_INTEGER: f64 = 9_007_199_254_740_991.0;

/// The bytes that are kept of a tool's description, and of each argument's.
#[derive(Clone, Copy)]
pub(crate) struct Level(usize, usize);

/// Beyond the last, a tool would be of no use, and it is better to defer some.
pub(crate) const LEVELS: [Level; 3] = [Level(1200, 240), Level(480, 120), Level(200, 72)];

pub(crate) fn bytes(tool: &ToolSpec) -> usize {
    tool.name.len() + tool.description.len() + tool.parameters.to_string().len() + MARKUP_BYTES
}

impl Level {
    pub(crate) fn apply(self, tool: &ToolSpec) -> ToolSpec {
        let mut short = tool.clone();
        // The description of a custom tool holds its grammar.
        if !tool.meta.contains_key("custom") {
            short.description = opening(&tool.description, self.0);
            self.trim(&mut short.parameters);
        }
        short
    }

    fn trim(self, schema: &mut Value) {
        let members = match schema {
            Value::Array(schemas) => return schemas.iter_mut().for_each(|inner| self.trim(inner)),
            Value::Object(members) => members,
            _ => return,
        };
        members.retain(|key, value| match &**key {
            "$schema" | "title" | "examples" => false,
            "minimum" | "maximum" => {
                value.as_f64().is_none_or(|bound| bound.abs() < LARGEST_SAFE_INTEGER)
            }
            _ => true,
        });
        for (key, value) in members {
            match (&**key, value) {
                ("description", Value::String(text)) => *text = opening(text, self.1),
                ("properties" | "$defs" | "definitions", Value::Object(named)) => {
                    named.values_mut().for_each(|inner| self.trim(inner))
                }
                ("items" | "anyOf" | "oneOf" | "allOf" | "additionalProperties", inner) => {
                    self.trim(inner)
                }
                _ => {}
            }
        }
    }
}

/// The sentences or lines of `text` that fit in `limit` bytes, or else the words.
fn opening(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.to_owned();
    }
    let text = text.trim_start();
    let start = &text[..text.floor_char_boundary(limit)];
    let ends_sentence = |&(at, sign): &(usize, char)| match sign {
        '.' => {
            text[at + 1..].starts_with(char::is_whitespace)
                && !["e.g", "i.e"].iter().any(|short| text[..at].ends_with(short))
        }
        // A line that ends in a colon only opens a list.
        '\n' => !text[..at].trim_end().ends_with(':'),
        _ => sign == '。',
    };
    match start.char_indices().rfind(ends_sentence) {
        Some((at, sign)) => start[..at + sign.len_utf8()].trim_end().to_owned(),
        None => format!("{}…", start.rsplit_once(' ').map_or(start, |(words, _)| words)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_is_cut_after_a_sentence_a_line_or_a_word() {
        for (text, kept) in [
            ("Reads a file. It must exist. Not a folder.", "Reads a file. It must exist."),
            ("Reads a.txt\n\nUsage:\n- give the path that you want", "Reads a.txt"),
            ("Reads a file, e.g. a list of things to do", "Reads a file, e.g. a list of…"),
            ("读取文件。路径必须存在于磁盘上。", "读取文件。"),
        ] {
            assert_eq!(opening(text, 30), kept);
        }
    }
}
