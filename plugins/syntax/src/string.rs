//! String literals as JSON, Python and Gemma write them.

use crate::{Cursor, Miss};

/// Decides what a backslash means between double quotes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Syntax {
    /// JSON's escapes.
    Json,
    /// Python's escapes.
    Python,
}

/// Gemma's special tokens, between which nothing is escaped.
const VERBATIM_QUOTES: [&str; 2] = ["<|\"|>", "<escape>"];

/// Reads a string, if one starts here.
pub(crate) fn read(cursor: &mut Cursor<'_>, syntax: Syntax) -> Option<Result<String, Miss>> {
    if let Some(quote) = VERBATIM_QUOTES.into_iter().find(|quote| cursor.eat(quote)) {
        return Some(cursor.take_until(quote).map(str::to_owned));
    }
    let is_raw = cursor.sees(&["r\"", "r'"]) && cursor.eat("r");
    let quote = ["\"\"\"", "'''", "\"", "'"].into_iter().find(|quote| cursor.eat(quote))?;
    let syntax = if quote == "\"" && !is_raw { syntax } else { Syntax::Python };
    let mut literal = Literal {
        value: String::new(),
        syntax,
        stray_backslash: false,
        has_doubtful_escape: false,
        has_escaped_newline: false,
        has_lines: false,
    };
    Some(literal.read_until(cursor, quote, is_raw).and_then(|()| literal.finish()))
}

struct Literal {
    value: String,
    syntax: Syntax,
    stray_backslash: bool,
    /// Whether an escape would also make sense as a backslash and a letter.
    has_doubtful_escape: bool,
    has_escaped_newline: bool,
    /// Whether some `\n` can only be a line's end, so that the others are too.
    has_lines: bool,
}

impl Literal {
    fn read_until(
        &mut self,
        cursor: &mut Cursor<'_>,
        quote: &str,
        is_raw: bool,
    ) -> Result<(), Miss> {
        let is_plain = |character| character != '\\' && !quote.starts_with(character);
        loop {
            self.value.push_str(cursor.take_while(is_plain));
            if cursor.eat(quote) {
                return Ok(());
            }
            let mut ahead = cursor.rest().chars();
            match (ahead.next(), ahead.next()) {
                (Some('\\'), Some(escaped)) if is_raw => {
                    self.value.extend(['\\', escaped]);
                    cursor.at += 1 + escaped.len_utf8();
                }
                (Some('\\'), Some(escaped)) => self.escape(cursor, escaped)?,
                (Some('\\') | None, _) => return Err(cursor.cut()),
                (Some(inner_quote), _) => {
                    self.value.push(inner_quote);
                    cursor.at += 1;
                }
            }
        }
    }

    fn escape(&mut self, cursor: &mut Cursor<'_>, escaped: char) -> Result<(), Miss> {
        let is_python = self.syntax == Syntax::Python;
        let after = &cursor.rest()[1 + escaped.len_utf8()..];
        let (meant, length) = match escaped {
            '"' | '\\' => (Some(escaped), 2),
            '/' if !is_python => (Some('/'), 2),
            '\'' if is_python => (Some('\''), 2),
            '\n' if is_python => {
                cursor.at += 2;
                return Ok(());
            }
            'n' => (Some('\n'), 2),
            'r' => (Some('\r'), 2),
            't' => (Some('\t'), 2),
            'b' => (Some('\u{8}'), 2),
            'f' => (Some('\u{c}'), 2),
            'u' if hex(after, 4).is_some() => {
                utf16(after).map(|(c, length)| (Some(c), 2 + length))?
            }
            'x' if is_python => (hex(after, 2).and_then(char::from_u32), 4),
            'U' if is_python => (hex(after, 8).and_then(char::from_u32), 10),
            _ => (None, 1),
        };
        let Some(meant) = meant else {
            cursor.repaired("a backslash that starts no escape");
            cursor.at += 1;
            self.stray_backslash = true;
            self.value.push('\\');
            return Ok(());
        };
        self.has_doubtful_escape |= match escaped {
            '"' | '\'' => false,
            'n' => {
                // No name in a path or command of LaTeX is a lone `n`, so this one ends a line.
                self.has_lines |=
                    after.starts_with([' ', '\t', '\r', '\n', '"']) || after.starts_with("\\n");
                self.has_escaped_newline = true;
                false
            }
            _ => true,
        };
        cursor.at += length;
        self.value.push(meant);
        Ok(())
    }

    /// A model that left one backslash unescaped has probably done so in `\bword\b` and `C:\new`
    /// too, where they happen to be escapes. Then there are two readings.
    fn finish(self) -> Result<String, Miss> {
        let has_doubtful_newline = self.has_escaped_newline && !self.has_lines;
        if self.stray_backslash && (self.has_doubtful_escape || has_doubtful_newline) {
            return Err(Miss::broken("a string has unescaped backslashes; write each one as \\\\"));
        }
        Ok(self.value)
    }
}

fn hex(text: &str, digits: usize) -> Option<u32> {
    let digits =
        text.get(..digits).filter(|text| text.bytes().all(|byte| byte.is_ascii_hexdigit()))?;
    u32::from_str_radix(digits, 16).ok()
}

/// The character that the digits of a `\u` escape stand for, and how many bytes it takes.
fn utf16(digits: &str) -> Result<(char, usize), Miss> {
    let second = digits[4..].strip_prefix("\\u").and_then(|digits| hex(digits, 4));
    let units =
        hex(digits, 4).into_iter().chain(second).filter_map(|unit| u16::try_from(unit).ok());
    match char::decode_utf16(units).next() {
        Some(Ok(character)) => Ok((character, if character.len_utf16() == 2 { 10 } else { 4 })),
        _ => Err(Miss::broken("a string has half of a surrogate pair")),
    }
}
