//! Finds the commands of a script: in chains, pipes and substitutions, and in a shell's arguments.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use tree_sitter::{Node, ParseOptions, ParseState, Parser, Tree};

/// For a whole script. The parser's recovery from an error can be quadratic, in time and memory.
const MAX_READING: Duration = Duration::from_secs(2);
const MAX_PIPES: usize = 1000;
/// Of shells within shells.
const MAX_NESTING: usize = 4;
/// Of the places where a wrapper's command may start, each of which costs a copy.
const MAX_WRAPPED_WORDS: usize = 64;
/// These take scripts as arguments.
const SHELLS: [&str; 12] =
    ["sh", "bash", "dash", "ash", "zsh", "ksh", "fish", "eval", "trap", "source", ".", "watch"];
/// These take a command among their arguments.
const WRAPPERS: [&str; 20] = [
    "builtin", "busybox", "chroot", "command", "coproc", "doas", "env", "exec", "flock", "ionice",
    "nice", "nohup", "setsid", "stdbuf", "strace", "sudo", "time", "timeout", "unshare", "xargs",
];
/// These only arrange commands and words.
const PLAIN_SYNTAX: [&str; 30] = [
    "program",
    "list",
    "pipeline",
    "subshell",
    "compound_statement",
    "negated_command",
    "redirected_statement",
    "if_statement",
    "elif_clause",
    "else_clause",
    "while_statement",
    "do_group",
    "command",
    "command_name",
    "command_substitution",
    "process_substitution",
    "concatenation",
    "word",
    "number",
    "string",
    "string_content",
    "raw_string",
    "simple_expansion",
    "variable_name",
    "special_variable_name",
    "file_descriptor",
    "heredoc_start",
    "heredoc_body",
    "heredoc_content",
    "heredoc_end",
];

/// `None` if only running the script would tell.
pub(crate) type Word = Option<String>;

pub(crate) struct Script {
    pub(crate) commands: Vec<Vec<Word>>,
    /// What may be the command of a wrapper such as `env`.
    pub(crate) wrapped: Vec<Vec<Word>>,
    /// Whether it does what no rule can name, such as setting a variable or writing a file.
    pub(crate) does_more: bool,
    /// Whether it may run a command that is in neither list.
    pub(crate) is_obscure: bool,
    /// Whether it has an expansion that evaluates a variable's text.
    evaluates: bool,
    deadline: Instant,
}

/// Whether what is typed into `script` may be run as commands.
pub fn may_start_shell(script: &str) -> bool {
    let Script { commands, wrapped, is_obscure, .. } = Script::read(script);
    let is_shell =
        |program: &Word| is_among(program, &SHELLS) && !is_among(program, &["source", "."]);
    is_obscure || commands.iter().chain(&wrapped).any(|words| is_shell(&words[0]))
}

/// Whether a shell has run all of `typed`, or else waits for the rest of a command.
pub fn is_whole(typed: &str) -> bool {
    let is_sound = || {
        parse(typed, Instant::now() + MAX_READING).is_some_and(|tree| !tree.root_node().has_error())
    };
    typed.ends_with("\n\u{4}") || typed.ends_with('\n') && !typed.ends_with("\\\n") && is_sound()
}

fn parse(text: &str, deadline: Instant) -> Option<Tree> {
    if text.matches('|').count() > MAX_PIPES {
        return None;
    }
    let mut parser = Parser::new();
    parser.set_language(&tree_sitter_bash::LANGUAGE.into()).ok()?;
    let mut is_late = |_: &ParseState| {
        if Instant::now() > deadline { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    let options = ParseOptions::new().progress_callback(&mut is_late);
    parser.parse_with_options(
        &mut |at, _| text.as_bytes().get(at..).unwrap_or_default(),
        None,
        Some(options),
    )
}

pub(crate) fn base_name(program: &str) -> &str {
    program.rsplit('/').next().unwrap_or(program)
}

fn is_among(program: &Word, names: &[&str]) -> bool {
    program.as_deref().is_some_and(|program| names.contains(&base_name(program)))
}

impl Script {
    pub(crate) fn read(text: &str) -> Self {
        let (commands, wrapped, deadline) = (Vec::new(), Vec::new(), Instant::now() + MAX_READING);
        let mut script = Self {
            commands,
            wrapped,
            does_more: false,
            is_obscure: false,
            evaluates: false,
            deadline,
        };
        script.add(text, 0);
        // A quoted substitution may be what is evaluated.
        script.is_obscure |=
            script.evaluates && text.contains(['\'', '\\']) && may_hide_command(text);
        script
    }

    fn add(&mut self, text: &str, nesting: usize) {
        let Some(tree) = parse(text, self.deadline).filter(|_| nesting <= MAX_NESTING) else {
            self.is_obscure = true;
            return;
        };
        // The parser takes these for blanks, and the shell does not.
        let joins_word = |(at, _): (usize, &str)| !text[..at].ends_with([' ', '\t']);
        self.is_obscure |= tree.root_node().has_error()
            || text.match_indices("\\\n").any(joins_word)
            || text
                .contains(|c: char| (c.is_control() || c.is_whitespace()) && !" \t\n".contains(c));
        let mut pending = vec![tree.root_node()];
        while let Some(node) = pending.pop() {
            if Instant::now() > self.deadline {
                self.is_obscure = true;
                return;
            }
            self.visit(node, text, nesting);
            pending.extend(node.named_children(&mut node.walk()));
        }
    }

    fn visit(&mut self, node: Node<'_>, text: &str, nesting: usize) {
        let own = &text[node.byte_range()];
        let field = |name| node.children_by_field_name(name, &mut node.walk()).collect::<Vec<_>>();
        match node.kind() {
            "command" => {
                let parts = [field("name"), field("argument")].concat();
                self.is_obscure |=
                    parts.windows(2).any(|pair| pair[0].end_byte() == pair[1].start_byte());
                self.command(parts.into_iter().map(|part| literal(part, text)).collect(), nesting);
            }
            // The parser gives them the command's later arguments.
            "file_redirect" => {
                self.is_obscure |= field("destination").len() > 1;
                let target =
                    field("destination").first().map_or("1", |target| &text[target.byte_range()]);
                let is_copy = own.contains(">&") && target.parse::<u8>().is_ok();
                self.does_more |= own.contains('>') && target != "/dev/null" && !is_copy;
            }
            "heredoc_redirect" => {
                let parts: Vec<_> = node.children(&mut node.walk()).collect();
                let part = |kind| {
                    parts
                        .iter()
                        .find(|part| part.kind() == kind)
                        .map(|part| &text[part.byte_range()])
                };
                let is_quoted =
                    part("heredoc_start").is_some_and(|end| end.contains(['\'', '"', '\\']));
                self.is_obscure |=
                    !field("argument").is_empty() || !is_quoted && may_hide_command(own);
            }
            "comment" => {
                let before = &text[..node.start_byte()];
                let after_blank = before
                    .strip_suffix([' ', '\t', '\n'])
                    .is_some_and(|rest| !rest.ends_with('\\'));
                self.is_obscure |= !before.is_empty() && !after_blank;
            }
            "command_substitution" => self.is_obscure |= own.starts_with('`') && own.contains('\\'),
            "word" => self.is_obscure |= own.contains('\n') || may_hide_command(own),
            "string_content" | "regex" | "extglob_pattern" => {
                self.is_obscure |= may_hide_command(own)
            }
            "expansion"
                if own.get(2..own.len() - 1).is_some_and(|name| {
                    name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
                }) => {}
            "arithmetic_expansion" | "c_style_for_statement" | "subscript" | "expansion" => {
                (self.does_more, self.evaluates) = (true, true);
            }
            kind => self.does_more |= !PLAIN_SYNTAX.contains(&kind),
        }
    }

    fn command(&mut self, words: Vec<Word>, nesting: usize) {
        if words.is_empty() {
            return;
        }
        let starts = starts(&words);
        self.is_obscure |= starts.len() > MAX_WRAPPED_WORDS;
        for at in starts.into_iter().take(MAX_WRAPPED_WORDS) {
            let (program, arguments) = (&words[at], &words[at + 1..]);
            // It splits this argument into a command.
            let splits = |word: &String| word.starts_with("-S") || word.starts_with("--split");
            self.is_obscure |= program.is_none()
                || is_among(program, &["env"]) && arguments.iter().flatten().any(splits);
            if is_among(program, &SHELLS) {
                match arguments.iter().cloned().collect::<Option<Vec<_>>>() {
                    Some(arguments) => self.shell(&arguments, nesting),
                    None => self.is_obscure = true,
                }
            }
            self.wrapped.extend((at > 0).then(|| words[at..].to_vec()));
        }
        self.commands.push(words);
    }

    fn shell(&mut self, arguments: &[String], nesting: usize) {
        let flags = arguments.iter().take_while(|word| word.starts_with(['-', '+'])).count();
        let (flags, scripts) = arguments.split_at(flags);
        // With `-s` or no script it runs its input, and after `-o` the script is not the first word.
        self.is_obscure |= flags.iter().any(|flag| flag.contains(['s', 'o', 'O', 'n']))
            || scripts
                .first()
                .is_none_or(|first| first.starts_with("/dev/") || first.starts_with("/proc/"));
        self.add(&scripts.join(" "), nesting + 1);
    }
}

/// The places in `words` where a command may start: the first, and those behind a wrapper.
fn starts(words: &[Word]) -> Vec<usize> {
    let text = |at: usize| words.get(at).and_then(Option::as_deref).unwrap_or_default();
    let (mut starts, mut is_wrapped, mut is_find) = (Vec::new(), true, false);
    for (at, word) in words.iter().enumerate() {
        let is_option = at > 0
            && (text(at).starts_with(|c: char| c == '-' || c.is_ascii_digit())
                || text(at).contains('='));
        if is_wrapped && !is_option {
            starts.push(at);
            let may_be_value = at > 0
                && (text(at - 1).starts_with('-') && !is_find
                    || is_among(&words[at - 1], &["chroot", "flock"]));
            let only_looks_up = text(at) == "command" && text(at + 1).eq_ignore_ascii_case("-v");
            is_find |= is_among(word, &["find"]);
            is_wrapped = may_be_value || is_among(word, &WRAPPERS) && !only_looks_up;
        }
        is_wrapped |= is_find && ["-exec", "-execdir", "-ok", "-okdir"].contains(&text(at));
    }
    starts
}

fn may_hide_command(text: &str) -> bool {
    text.contains('`') || ["$(", "<(", ">(", "$[", "${"].iter().any(|opener| text.contains(opener))
}

/// The word that `node` comes to, if nothing in it is expanded.
fn literal(node: Node<'_>, text: &str) -> Word {
    let own = &text[node.byte_range()];
    let is_list = own.contains('{') && (own.contains(',') || own.contains(".."));
    let mut pending = vec![node];
    while let Some(part) = pending.pop() {
        match part.kind() {
            "word" if is_list || text[part.byte_range()].contains(['*', '?', '[', '$']) => {
                return None;
            }
            "command_name" | "concatenation" | "number" | "raw_string" | "string"
            | "string_content" | "word" => {}
            _ => return None,
        }
        pending.extend(part.named_children(&mut part.walk()));
    }
    let [word] = shlex::split(own)?.try_into().ok()?;
    Some(word)
}
