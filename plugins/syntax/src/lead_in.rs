//! Tells from the words before an unmarked call whether it is made or only shown.
//!
//! A false alarm costs a call, and a miss runs an example, so doubt counts against the call.

use crate::Tools;
use crate::cursor::ends_with;
use crate::markup::{END_TOKENS, THINK_TAGS, ends_reasoning};
use crate::tools::is_name_char;

/// How much of the lead-in is searched.
const LEAD_IN_BYTES: usize = 400;
/// A shorter paragraph that ends in a colon is a label, and what stands above it counts too.
const LABEL_BYTES: usize = 24;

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
/// Python whose block the next line belongs to.
const BLOCK_KEYWORDS: [&str; 10] =
    ["async", "class", "def", "elif", "else", "except", "for", "if", "try", "while"];

/// Where the answer begins in `before`: after the last reasoning.
pub(crate) fn answer_start(before: &str) -> usize {
    let ends =
        THINK_TAGS.iter().filter_map(|(_, closer)| Some(before.rfind(closer)? + closer.len()));
    ends.max().unwrap_or(0)
}

fn tail(before: &str) -> &str {
    let before = before.trim_end();
    let tail = &before[before.ceil_char_boundary(before.len().saturating_sub(LEAD_IN_BYTES))..];
    &tail[answer_start(tail)..]
}

/// Whether a call that follows `before` is meant to be made.
pub(crate) fn introduces_call(before: &str) -> bool {
    let above = before.trim_end();
    if ends_reasoning(above) || END_TOKENS.iter().any(|token| ends_with(above, token)) {
        return true;
    }
    let tail = tail(before);
    if is_inside_something(tail) {
        return false;
    }
    let tail =
        tail.replace('\r', "").replace('’', "'").to_lowercase().replace("would like", "need");
    let last = tail.rsplit("\n\n").next().unwrap_or_default();
    let is_label = last.len() < LABEL_BYTES && last.trim_end_matches('*').ends_with(':');
    let has_any = |text: &str, cues: &str| cues.split('|').any(|cue| has_word(text, cue));
    let sentence = last.rsplit(". ").next().unwrap_or_default();
    let acts = has_any(sentence, ACTING) && !has_word(sentence, "show")
        || sentence.trim_end_matches(['.', ':']).ends_with(" now") && !has_word(sentence, "you");
    let searched = if is_label && !acts { &tail } else { last };
    !has_any(searched, SHOWING) && (acts || !has_any(searched, HINTING))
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
