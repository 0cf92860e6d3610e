//! Tells from the words before an unmarked call whether it is made or only shown.
//!
//! A false alarm costs a call, and a miss runs an example, so doubt counts against the call.

use crate::cursor::ends_with;
use crate::markup::{END_TOKENS, THINK_TAGS, ends_reasoning};
use crate::tools::is_name_char;
use crate::{Tools, words};

/// How much of the lead-in is searched.
const LEAD_IN_BYTES: usize = 400;
/// A shorter paragraph that ends in a colon is a label, and what stands above it counts too.
const LABEL_BYTES: usize = 24;

/// A longer text after a call is an answer in its own right.
pub const EXPLANATION_BYTES: usize = 600;

/// As in "This function call returns".
const SUBJECT_AND_VERB_WORDS: usize = 4;

/// Words that show a call, whatever else is said.
const SHOWING: &str = "example|examples|e.g.|for instance|illustration|illustrate|illustrates|\
    hypothetical|hypothetically|like this|like so|for reference|yourself|you'd|would|\
    i won't|i will not|i cannot|i can't|not going to|not this|not run|not call|not execute|not send|\
    don't run|don't call|don't execute|don't send|never run|never call|never execute|\
    ejemplo|ejemplos|exemple|exemples|exemplo|exemplos|esempio|esempi|beispiel|beispiele|z. b.|z.b.|\
    пример|例如|示例|例子|比如|例えば|例:|例：|예를 들|예시";
/// Words that show a call, unless the model goes on to say that it acts.
const HINTING: &str = "such as|sample|look like|looks like|looked like|the format|this format|\
    following format|format is|following structure|structure is|syntax|template|usage|\
    you can|you could|you might|you may|you should|if you|here is how|here's how|\
    sent|i called|i made|i used";
const ACTING: &str = "let me|i'll|i will|i need to|i'm going to|i am going to";
/// Words after a call that make it a subject of talk, or something for the reader to do.
const COMMENTING: &str = "above|that is|that's|this is|that was|this was|format|json|payload|snippet|code|line|\
    replace|paste|copy|adjust|change|not|never|don't|cannot|can't|won't|wrong|invalid|error|fails|failed|\
    returned|instead|but|however|once|confirm|should|means|please|approve|approval|before|unless|until|let me know";
/// Python whose block the next line belongs to.
const BLOCK_KEYWORDS: [&str; 10] =
    ["async", "class", "def", "elif", "else", "except", "for", "if", "try", "while"];

/// Where the answer begins in `before`: after the last reasoning.
pub fn answer_start(before: &str) -> usize {
    let ends =
        THINK_TAGS.iter().filter_map(|(_, closer)| Some(before.rfind(closer)? + closer.len()));
    ends.max().unwrap_or(0)
}

fn tail(before: &str) -> &str {
    let before = before.trim_end();
    let tail = &before[before.ceil_char_boundary(before.len().saturating_sub(LEAD_IN_BYTES))..];
    &tail[answer_start(tail)..]
}

/// What the words before a call say about it, from least to most in its favour.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum LeadIn {
    /// It is an example, or part of something larger.
    Shows,
    /// They do not tell.
    Neutral,
    /// There are none, or the model says that it acts.
    Acts,
}

impl LeadIn {
    /// Judges the end of `before`.
    pub fn of(before: &str) -> Self {
        let (above, tail) = (before.trim_end(), tail(before));
        if tail.trim_start_matches('\u{feff}').is_empty()
            || ends_reasoning(above)
            || END_TOKENS.iter().any(|token| ends_with(above, token))
        {
            return Self::Acts;
        }
        if is_inside_something(tail) {
            return Self::Shows;
        }
        let tail = plain(tail);
        let last = tail.rsplit("\n\n").next().unwrap_or_default();
        let is_label = last.len() < LABEL_BYTES && last.trim_end_matches('*').ends_with(':');
        let sentence = last.rsplit(". ").next().unwrap_or_default();
        let acts = has_any(sentence, ACTING) && !has_word(sentence, "show")
            || sentence.trim_end_matches(['.', ':']).ends_with(" now")
                && !has_word(sentence, "you");
        let searched = if is_label && !acts { &tail } else { last };
        match acts {
            _ if has_any(searched, SHOWING) => Self::Shows,
            true => Self::Acts,
            false if has_any(searched, HINTING) => Self::Shows,
            false => Self::Neutral,
        }
    }
}

/// Whether a call that follows `before` and ends the reply is meant to be made.
pub(crate) fn introduces_call(before: &str) -> bool {
    LeadIn::of(before) != LeadIn::Shows
}

/// Whether `after` is a few sentences about the call above it, which leave that call standing.
pub fn explains_call(after: &str) -> bool {
    let text = after.trim();
    let is_below = after[..after.len() - after.trim_start().len()].contains('\n');
    let is_prose = |line: &str| {
        let line = line.trim_start_matches([' ', '\t', '-', '*', '(']);
        let after_word = line.trim_start_matches(is_name_char);
        !line.starts_with(['{', '[', '<', '|', '#'])
            && !after_word.starts_with(['(', '{', '='])
            && !after_word.starts_with(" =")
    };
    let is_sentence = !text.starts_with(|c: char| c.is_lowercase()) && text.contains([' ', '。']);
    is_below
        && is_sentence
        && text.len() <= EXPLANATION_BYTES
        && text.lines().all(is_prose)
        && !["```", "~~~", "</", "?", "？"].iter().any(|sign| text.contains(sign))
        && leaves_call_standing(&plain(text))
}

fn leaves_call_standing(explanation: &str) -> bool {
    looks_ahead(explanation)
        && ![SHOWING, HINTING, COMMENTING].iter().any(|cues| has_any(explanation, cues))
}

/// Whether its first sentence says what a call is about to do. A model also repeats a call that has run, above its
/// report of the result.
fn looks_ahead(explanation: &str) -> bool {
    let sentence = explanation.split(". ").next().unwrap_or_default();
    let is_past = |word: &str| word.ends_with("ed") || words::is_in("did has was", word);
    let mut opening = words::split(sentence).take(SUBJECT_AND_VERB_WORDS);
    has_any(sentence, ACTING) || opening.next() == Some("this") && !opening.any(is_past)
}

fn plain(text: &str) -> String {
    text.replace('\r', "").replace('’', "'").to_lowercase().replace("would like", "need")
}

fn has_any(text: &str, cues: &str) -> bool {
    cues.split('|').any(|cue| has_word(text, cue))
}

/// Whether what follows is part of larger JSON, of another dialect's markup, or of a program.
fn is_inside_something(tail: &str) -> bool {
    let line = tail.rsplit('\n').next().unwrap_or_default().trim_start();
    let keyword = line.split([' ', ':']).next().unwrap_or_default();
    tail.ends_with(['[', '{', '(', '>', '='])
        || tail.ends_with("\":")
        || tail.ends_with("},")
        || line.starts_with("````")
        || line.ends_with(':') && BLOCK_KEYWORDS.contains(&keyword)
}

/// Whether `before` ends on something like a call to an offered tool, which was not read as one.
pub(crate) fn ends_on_stray_call(before: &str, tools: &Tools<'_>) -> bool {
    let paragraph = tail(before).rsplit("\n\n").next().unwrap_or_default();
    let is_called = |line: &str| {
        let line = line.trim_start_matches([' ', '[']);
        let after = line.trim_start_matches(is_name_char);
        after.starts_with('(') && tools.is_offered(&line[..line.len() - after.len()])
    };
    paragraph.ends_with(['}', ']', ')'])
        && (paragraph.lines().any(is_called)
            || paragraph.contains('{') && paragraph.split('"').any(|word| tools.is_offered(word)))
}

/// Whether `cue` stands as words of their own, and not in a name such as `example.com`.
fn has_word(text: &str, cue: &str) -> bool {
    let joins = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '/' | '@' | '`');
    text.match_indices(cue).any(|(at, _)| {
        let (before, after) = (&text[..at], &text[at + cue.len()..]);
        // Underscores on both sides are emphasis.
        let (before, after) =
            before.strip_suffix('_').zip(after.strip_prefix('_')).unwrap_or((before, after));
        let is_joined =
            before.ends_with(joins) || after.strip_prefix('.').unwrap_or(after).starts_with(joins);
        !cue.is_ascii() || !is_joined
    })
}
