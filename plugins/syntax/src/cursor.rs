//! A position in a reply, with the small moves that all grammars are made of.

use crate::Tools;
use crate::tools::is_name_char;

/// A longer word is no tool's name.
pub const MAX_NAME_BYTES: usize = 128;

/// Why no call was read.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Miss {
    /// No payload of this dialect starts here.
    Absent,
    /// Something stands here that is certainly no call, whatever follows.
    Foreign,
    /// The text ends inside the payload.
    Cut,
    /// The payload is wrong, for this reason.
    Broken(String),
}

impl Miss {
    /// A payload that is wrong.
    pub fn broken(reason: impl Into<String>) -> Self {
        Self::Broken(reason.into())
    }
}

/// Reads forward through a text. Literals match in any ASCII case.
pub struct Cursor<'a> {
    text: &'a str,
    /// The offset of the next byte.
    pub at: usize,
    /// The offered tools.
    pub tools: &'a Tools<'a>,
    /// The markers that end the payload, and so stand in for missing brackets.
    pub closers: &'static [&'static str],
    /// Whether a name read so far is an offered tool's.
    pub names_a_tool: bool,
    /// The liberties taken so far.
    pub repairs: Vec<&'static str>,
}

/// Whether `text` starts with `literal`, in any ASCII case.
pub fn starts_with(text: &str, literal: &str) -> bool {
    text.as_bytes()
        .get(..literal.len())
        .is_some_and(|head| head.eq_ignore_ascii_case(literal.as_bytes()))
}

/// Whether `text` ends with `literal`, in any ASCII case.
pub(crate) fn ends_with(text: &str, literal: &str) -> bool {
    let start = text.len().checked_sub(literal.len());
    start.is_some_and(|start| text.as_bytes()[start..].eq_ignore_ascii_case(literal.as_bytes()))
}

impl<'a> Cursor<'a> {
    /// Starts at byte `at`.
    pub fn new(text: &'a str, at: usize, tools: &'a Tools<'a>) -> Self {
        Self { text, at, tools, closers: &[], names_a_tool: false, repairs: Vec::new() }
    }

    /// What has been read.
    pub fn before(&self) -> &'a str {
        &self.text[..self.at]
    }

    /// What is left.
    pub fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    /// Whether nothing is left.
    pub fn at_end(&self) -> bool {
        self.at == self.text.len()
    }

    /// Moves past whitespace.
    pub fn skip_blanks(&mut self) -> &mut Self {
        self.at = self.text.len() - self.rest().trim_start().len();
        self
    }

    /// Whether one of `literals` is next.
    pub fn sees(&self, literals: &[&str]) -> bool {
        literals.iter().any(|literal| starts_with(self.rest(), literal))
    }

    /// Moves past `literal` if it is next.
    pub fn eat(&mut self, literal: &str) -> bool {
        let is_next = starts_with(self.rest(), literal);
        self.at += if is_next { literal.len() } else { 0 };
        is_next
    }

    /// Moves past the first of `literals` that is next.
    pub fn eat_any(&mut self, literals: &[&str]) -> bool {
        literals.iter().any(|literal| self.eat(literal))
    }

    /// Moves past blanks and then `literal`, without which there is no payload.
    pub fn need(&mut self, literal: &str) -> Result<(), Miss> {
        if self.skip_blanks().eat(literal) { Ok(()) } else { Err(Miss::Absent) }
    }

    /// Moves past the characters that `wanted` accepts, and returns them.
    pub fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        let rest = self.rest();
        let taken = &rest[..rest.find(|character| !wanted(character)).unwrap_or(rest.len())];
        self.at += taken.len();
        taken
    }

    /// Moves past the next `literal`, and returns the text before it.
    pub(crate) fn take_until(&mut self, literal: &str) -> Result<&'a str, Miss> {
        let Some((taken, _)) = self.rest().split_once(literal) else {
            return Err(self.cut());
        };
        self.at += taken.len() + literal.len();
        Ok(taken)
    }

    /// Moves past blanks and a tool's name.
    pub fn name(&mut self) -> Result<&'a str, Miss> {
        let name = self.skip_blanks().take_while(is_name_char);
        if !(1..=MAX_NAME_BYTES).contains(&name.len()) {
            return Err(Miss::Absent);
        }
        self.saw_name(name);
        Ok(name)
    }

    /// Takes note of a tool's name that was read some other way.
    pub(crate) fn saw_name(&mut self, name: &str) {
        self.names_a_tool = self.names_a_tool || self.tools.resolve(name).is_some();
    }

    /// Records a liberty, once.
    pub fn repaired(&mut self, what: &'static str) {
        if !self.repairs.contains(&what) {
            self.repairs.push(what);
        }
    }

    /// Gives up on the rest of the text.
    pub fn cut(&mut self) -> Miss {
        self.at = self.text.len();
        Miss::Cut
    }

    /// The miss for a payload that has begun and does not go on with `expected`.
    pub(crate) fn unexpected(&self, expected: &str) -> Miss {
        let rest = self.rest();
        match &rest[..rest.floor_char_boundary(24)] {
            "" => Miss::Cut,
            found => Miss::Broken(format!("expected {expected} but found `{}`", found.trim_end())),
        }
    }
}
