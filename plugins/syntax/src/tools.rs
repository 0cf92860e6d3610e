//! The offered tools, and the names that models use for them.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use forgeguard_plugin::{Facts, Turn};
use serde_json::Value;

/// A shorter name is too close to ordinary words for a slip to be told from one of them.
const BYTES_PER_SLIP: usize = 8;

type FetchSchema<'a> = dyn Fn(&str) -> Option<Value> + 'a;
/// Whether a written name can mean the tool whose name has these parts.
type Fits<'a> = &'a dyn Fn(&[String]) -> bool;

/// What a grammar needs to know about the request.
pub struct Tools<'a> {
    names: Vec<String>,
    /// The parts of each name, once some name has needed them.
    split_names: OnceCell<Vec<Vec<String>>>,
    fetch: Box<FetchSchema<'a>>,
    schemas: RefCell<BTreeMap<String, Rc<Value>>>,
    turn: Option<&'a Turn<'a>>,
    facts: OnceCell<Facts>,
}

impl<'a> Tools<'a> {
    /// The tools of a real request.
    pub fn of(turn: &'a Turn<'_>) -> Self {
        let fetch = |name: &str| Some(turn.tool(name)?.parameters);
        Self { turn: Some(turn), ..Self::new(turn.tool_names(), fetch) }
    }

    /// `fetch` returns the schema for one of `names`.
    pub fn new(names: Vec<String>, fetch: impl Fn(&str) -> Option<Value> + 'a) -> Self {
        Self {
            names,
            split_names: OnceCell::new(),
            fetch: Box::new(fetch),
            schemas: RefCell::default(),
            turn: None,
            facts: OnceCell::new(),
        }
    }

    /// About the reply being read. Few readings need them.
    pub fn facts(&self) -> &Facts {
        self.facts.get_or_init(|| self.turn.map(Turn::facts).unwrap_or_default())
    }

    /// The one offered tool that `written` can mean, allowing for blanks, case style, a namespace
    /// added or dropped, an index, and a special token that leaked in. Typos are not guessed at.
    pub fn resolve(&self, written: &str) -> Option<&str> {
        let exact = |name: &str| self.names.iter().find(|tool| *tool == name).map(String::as_str);
        if let Some(name) = exact(written) {
            return Some(name);
        }
        let name = without_tokens(written, &self.names)?;
        if let Some(name) = exact(name) {
            return Some(name);
        }
        let written = parts(name);
        let split =
            self.split_names.get_or_init(|| self.names.iter().map(|tool| parts(tool)).collect());
        let unindexed = match written.split_last() {
            Some((index, rest)) if index.bytes().all(|byte| byte.is_ascii_digit()) => rest,
            _ => &written[..],
        };
        let is_generic = |part: &String| GENERIC_NAMESPACES.contains(&part.as_str());
        let bare = &unindexed[unindexed.iter().take_while(|part| is_generic(part)).count()..];
        let unnumbered =
            name.trim_end_matches(|c: char| c.is_ascii_digit()).strip_suffix('_').map(parts);
        let readings: [Fits<'_>; 5] = [
            &|tool| letters(tool).eq(letters(&written)),
            &|tool| letters(tool).eq(letters(bare)),
            &|tool| unindexed.ends_with(tool),
            &|tool| !bare.is_empty() && tool.ends_with(bare),
            &|tool| unnumbered.as_deref() == Some(tool),
        ];
        for fits in readings {
            let mut matches =
                self.names.iter().zip(split).filter(|(_, tool)| !tool.is_empty() && fits(tool));
            if let Some((name, _)) = matches.next() {
                return matches.next().is_none().then_some(name.as_str());
            }
        }
        None
    }

    /// Whether a tool has exactly this name.
    pub fn is_offered(&self, name: &str) -> bool {
        self.names.iter().any(|offered| offered == name)
    }

    /// Whether `written` means a tool even in a program, where `pandas.read_file` is none.
    pub(crate) fn is_meant_in_code(&self, written: &str) -> bool {
        let is_generic = |space: &str| GENERIC_NAMESPACES.contains(&&*fold(space));
        self.names.iter().any(|tool| tool.eq_ignore_ascii_case(written))
            || written.rsplit_once('.').is_none_or(|(space, _)| is_generic(space))
                && self.resolve(written).is_some()
    }

    /// Whether `written` is a slip of a letter or two away from a tool's name.
    pub(crate) fn has_lookalike(&self, written: &str) -> bool {
        let slips = (written.len() / BYTES_PER_SLIP).min(2);
        let is_close = |tool: &String| {
            tool.len().abs_diff(written.len()) <= slips
                && strsim::osa_distance(tool, written) <= slips
        };
        self.names.iter().any(is_close)
    }

    /// The schema of the tool that `written` means, or null.
    pub fn schema(&self, written: &str) -> Rc<Value> {
        let Some(name) = self.resolve(written) else {
            return Rc::default();
        };
        let mut schemas = self.schemas.borrow_mut();
        let fetch = || Rc::new((self.fetch)(name).unwrap_or_default());
        Rc::clone(schemas.entry(name.to_owned()).or_insert_with(fetch))
    }
}

/// A name without its case and word separators, in which `oldString` equals `old_string`.
pub fn fold(name: &str) -> String {
    let name = name.trim();
    // In `A-`, `-1` and `1-2` the sign has a meaning.
    let separates = |at: usize| {
        let (before, after) = (name[..at].chars().next_back(), name[at + 1..].chars().next());
        before
            .zip(after)
            .is_some_and(|(before, after)| before.is_alphabetic() || after.is_alphabetic())
    };
    let kept =
        name.char_indices().filter(|&(at, c)| !(matches!(c, '_' | '-' | ' ') && separates(at)));
    kept.flat_map(|(_, c)| c.to_lowercase()).collect()
}

/// The folded parts of a name such as `functions.read_file` or `mcp__tracker__close`.
fn parts(name: &str) -> Vec<String> {
    let parts = name.split("__").flat_map(|part| part.split(['.', '/', ':']));
    parts.map(fold).filter(|part| !part.is_empty()).collect()
}

fn letters(parts: &[String]) -> impl Iterator<Item = u8> {
    parts.iter().flat_map(|part| part.bytes())
}

/// Prefixes that chat templates add, and that say nothing about which tool is meant.
const GENERIC_NAMESPACES: [&str; 5] = ["functions", "function", "tools", "tool", "defaultapi"];

/// The name before any leaked token. What follows the token must be mere markup: arguments or a
/// second call that strayed into the name would be lost with it.
fn without_tokens<'a>(written: &'a str, offered: &[String]) -> Option<&'a str> {
    let written =
        written.trim().trim_start_matches("[TOOL_CALLS]").trim_start_matches("<tool_call>");
    let (name, leak) =
        written.split_at(written.find(['<', '[', '(', '{', '>']).unwrap_or(written.len()));
    let holds_values =
        leak.contains(['{', '=', '"', '\'']) || leak.contains("<arg_") || leak.contains("<param");
    let is_other_tool = |word: &str| word != name && offered.iter().any(|tool| tool == word);
    let holds_call = leak.split(|c| !is_name_char(c)).any(is_other_tool);
    let is_markup = !holds_values && !holds_call && (!leak.starts_with('(') || leak == "()");
    is_markup.then(|| name.trim().trim_matches(['"', '\'', '`']))
}

pub(crate) fn is_name_char(character: char) -> bool {
    character.is_alphanumeric() || matches!(character, '_' | '-' | '.' | ':' | '/' | '$')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_resolves_only_when_one_tool_fits() {
        let offered =
            ["read_file", "WebFetch", "mcp__a__close", "mcp__b__close", "mcp__a__open", "web.run"];
        let tools = Tools::new(offered.map(String::from).into(), |_| None);
        for (written, meant) in [
            (" ReadFile\n", Some("read_file")),
            ("functions.read_file:3", Some("read_file")),
            ("fs/read-file", Some("read_file")),
            ("web_fetch<|channel|>commentary", Some("WebFetch")),
            ("functions.open", Some("mcp__a__open")),
            ("a.close", Some("mcp__a__close")),
            ("web_run", Some("web.run")),
            ("read_file_0", Some("read_file")),
            ("close", None),
            ("mcp__c__open", None),
            ("file", None),
            ("read_files", None),
            ("read_file(path='a')", None),
            ("functions", None),
            ("", None),
        ] {
            assert_eq!(tools.resolve(written), meant, "{written:?}");
        }
    }
}
