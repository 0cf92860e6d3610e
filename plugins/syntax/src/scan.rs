//! Finds every occurrence of some dialects in a text.

use forgeguard_plugin::{Input, Parsed, Turn};

use crate::cursor::starts_with;
use crate::dialect::{Form, Found, Reading, span};
use crate::markup::{Fence, starts_line};
use crate::tools::is_name_char;
use crate::{Dialect, Tools, closing};

/// In a stream, a reading stands once this much text follows it: more than any closing marker.
const LOOKAHEAD_BYTES: usize = 32;
/// A reply with more of either is a model stuck in a loop.
const MAX_FOUND: usize = 512;
const MAX_IDLE_MARKERS: usize = 2048;

/// The parser role for a table of dialects.
pub fn parse(dialects: &[Dialect], input: &Input, turn: &Turn<'_>) -> Parsed {
    let (parsed, repairs) = scan(dialects, input, &Tools::of(turn));
    for repair in repairs {
        forgeguard_plugin::note("syntax", repair);
    }
    parsed
}

/// The spans in `input`, and the liberties taken in reading them.
pub fn scan(dialects: &[Dialect], input: &Input, tools: &Tools<'_>) -> (Parsed, Vec<&'static str>) {
    let text = &input.text;
    let (mut found, mut hold_from) = Scanner::new(dialects, input, tools).run();
    let mut repairs: Vec<_> = found.iter().flat_map(|found| found.repairs.clone()).collect();
    repairs.sort_unstable();
    repairs.dedup();
    let mut ending = None;
    if input.complete {
        ending = closing::take_ending(&mut found, input, tools);
    } else {
        // What may yet end the reply waits, and so does the fence above it.
        if let Some(first) = closing::may_be_explained(&found, text) {
            hold_from = found[first].range.start;
            found.truncate(first);
        }
        let is_near = |end: usize, next: usize| {
            closing::skip_filler(text, end, tools).0 + LOOKAHEAD_BYTES > next
        };
        while let Some(last) = found.pop_if(|last| is_near(last.range.end, hold_from)) {
            hold_from = last.range.start;
        }
        if hold_from < text.len() {
            hold_from = Fence::above(&text[..hold_from]).map_or(hold_from, |(start, _)| start);
        }
    }
    let marked = found.into_iter().filter(|found| found.is_marked).map(span);
    (Parsed::new(marked.chain(ending).collect(), hold_from), repairs)
}

/// What all dialects together make of one place.
enum Sight {
    Found(Found),
    /// Only more of the stream can tell.
    Undecided {
        start: usize,
    },
    Nothing {
        read_to: usize,
        is_marker: bool,
    },
}

struct Scanner<'a> {
    dialects: &'a [Dialect],
    input: &'a Input,
    tools: &'a Tools<'a>,
    /// For each byte, whether a marker may have it first (`FIRST`) or second (`SECOND`), and whether
    /// an unmarked call may start with it (`UNMARKED`).
    roles: [u8; 256],
}

const FIRST: u8 = 1;
const SECOND: u8 = 2;
const UNMARKED: u8 = 4;

impl<'a> Scanner<'a> {
    fn new(dialects: &'a [Dialect], input: &'a Input, tools: &'a Tools<'a>) -> Self {
        let mut roles = [0; 256];
        let mut add = |role: u8, byte: u8| {
            roles[usize::from(byte.to_ascii_lowercase())] |= role;
            roles[usize::from(byte.to_ascii_uppercase())] |= role;
        };
        for dialect in dialects {
            let mut marker = dialect.marker.bytes();
            match dialect.form {
                Form::Unmarked if dialect.begins_with_name() => {
                    (b'a'..=b'z').chain([b'_']).for_each(|byte| add(UNMARKED, byte))
                }
                Form::Unmarked => marker.next().into_iter().for_each(|byte| add(UNMARKED, byte)),
                _ => {
                    [FIRST, SECOND].into_iter().zip(marker).for_each(|(role, byte)| add(role, byte))
                }
            }
        }
        Self { dialects, input, tools, roles }
    }

    /// All that is found, and where the first undecided marker stands.
    fn run(&self) -> (Vec<Found>, usize) {
        let text = &self.input.text;
        let mut all: Vec<Found> = Vec::new();
        let (mut from, mut idle_markers) = (self.input.start, 0);
        while let Some((at, is_line)) =
            self.next_in_row(from, all.last()).or_else(|| self.next_candidate(from))
        {
            match self.look(at, is_line, all.last()) {
                Sight::Found(found) if all.len() == MAX_FOUND => {
                    let rest = found.range.start..text.len();
                    let refusal = Found::unreadable(
                        rest,
                        &format!("the reply holds more than {MAX_FOUND} calls"),
                    );
                    let Found { is_marked, names_a_tool, .. } = found;
                    all.push(Found { is_marked, names_a_tool, ..refusal });
                    break;
                }
                Sight::Found(found) => {
                    from = found.range.end.max(at + 1);
                    all.push(found);
                }
                Sight::Undecided { start } => return (all, start),
                Sight::Nothing { is_marker: true, .. } if idle_markers == MAX_IDLE_MARKERS => {
                    let reason = format!(
                        "the reply holds more than {MAX_IDLE_MARKERS} markers with no call"
                    );
                    all.push(Found::unreadable(at..text.len(), &reason));
                    break;
                }
                Sight::Nothing { read_to, is_marker } => {
                    from = read_to;
                    idle_markers += usize::from(is_marker);
                }
            }
        }
        (all, text.len())
    }

    /// Where another unmarked call may start on the line of the `last` one, as in `{…}; {…}` or `f(…), g(…)`.
    fn next_in_row(&self, from: usize, last: Option<&Found>) -> Option<(usize, bool)> {
        let text = &self.input.text;
        last.filter(|last| !last.is_marked && last.calls.is_ok() && last.range.end == from)?;
        let after = text[from..].trim_start_matches([' ', '\t']).strip_prefix([';', ','])?;
        let at = text.len() - after.trim_start_matches([' ', '\t']).len();
        (self.roles[usize::from(*text.as_bytes().get(at)?)] & UNMARKED != 0).then_some((at, true))
    }

    /// The next place where something may start, and whether an unmarked call may.
    fn next_candidate(&self, from: usize) -> Option<(usize, bool)> {
        let text = &self.input.text;
        let bytes = text.as_bytes();
        let role = |byte: &u8| self.roles[usize::from(*byte)];
        // A cheap first test for `starts_line`, which only these bytes and blanks can precede.
        let mut may_start_line = true;
        for (at, byte) in bytes.iter().enumerate().skip(from) {
            let is_line = role(byte) & UNMARKED != 0 && may_start_line && starts_line(&text[..at]);
            if is_line
                || role(byte) & FIRST != 0
                    && bytes.get(at + 1).is_some_and(|next| role(next) & SECOND != 0)
            {
                return Some((at, is_line));
            }
            may_start_line = matches!(byte, b'\n' | b'\r' | b'>' | b']' | 0x80..)
                || may_start_line && matches!(byte, b' ' | b'\t');
        }
        None
    }

    /// Tries each dialect at one place.
    fn look(&self, at: usize, is_line: bool, last: Option<&Found>) -> Sight {
        let Input { text, complete, .. } = self.input;
        let floor = last.map_or(0, |last| last.range.end);
        // Starting again inside what was read would make the time quadratic.
        let mut next = at + 1;
        let (mut is_marker, mut has_begun) = (false, false);
        for dialect in self.dialects {
            let Some(start) = self.start_of(dialect, at, floor, is_line) else {
                continue;
            };
            is_marker |= dialect.form != Form::Unmarked;
            match dialect.read(text, start, *complete, self.tools) {
                Reading::Found(found) => return Sight::Found(found),
                Reading::Nothing { read_to }
                    if !complete && read_to + LOOKAHEAD_BYTES > text.len() =>
                {
                    return Sight::Undecided { start };
                }
                Reading::Nothing { read_to } => {
                    has_begun |= dialect.form == Form::Wrapper
                        || dialect.form != Form::Unmarked && read_to > at + dialect.marker.len();
                    next = next.max(read_to);
                }
                Reading::Foreign { read_to } => next = next.max(read_to),
            }
        }
        // No sentence names a marker that follows a call, and to skip it would deliver half a reply.
        let follows_call =
            || last.is_some_and(|last| last.is_marked) && text[floor..at].trim_end().is_empty();
        match has_begun && follows_call() {
            true => Sight::Found(Found::unreadable(at..next, "one of the calls is incomplete")),
            false => Sight::Nothing { read_to: next, is_marker },
        }
    }

    /// Where the dialect's occurrence starts, if its marker stands at `at`.
    fn start_of(&self, dialect: &Dialect, at: usize, floor: usize, is_line: bool) -> Option<usize> {
        let (before, rest) = self.input.text.split_at_checked(at)?;
        match dialect.form {
            Form::Unmarked if !is_line => None,
            Form::Unmarked if dialect.begins_with_name() => {
                let after = rest.trim_start_matches(is_name_char);
                (after.starts_with(dialect.marker) || after.is_empty()).then_some(at)
            }
            _ if !starts_with(rest, dialect.marker) => None,
            Form::AfterName => {
                let is_ascii_name = |c: char| c.is_ascii() && is_name_char(c) && c != ':';
                Some(floor + before[floor..].trim_end_matches(is_ascii_name).len())
            }
            _ => Some(at),
        }
    }
}
