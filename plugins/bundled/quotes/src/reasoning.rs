//! Reasoning inside the content: think blocks, lone closers and gpt-oss channels.

use forgeguard_plugin::{Marker, Span};
use forgeguard_syntax::markup::{THINK_TAGS, starts_line};
use forgeguard_syntax::starts_with;

use super::{Open, Reader, Step};

/// gpt-oss ends all its messages so, and a lone one says nothing about what came before.
const MESSAGE_END: &str = "<|end|>";
/// gpt-oss markup around words for the user.
const ANSWER_HEADERS: [&str; 4] = [
    "<|start|>assistant<|channel|>final<|message|>",
    "<|start|>assistant<|channel|>commentary<|message|>",
    "<|channel|>final<|message|>",
    "<|channel|>commentary<|message|>",
];
/// The same channels from a server that strips special tokens: `analysisHmm.assistantfinalYes.`
const BARE_OPENER: &str = "analysis";
const BARE_CLOSERS: [&str; 2] = ["assistantfinal", "assistantcommentary"];
/// Stands for them where a place in [`THINK_TAGS`] is expected.
const BARE: usize = THINK_TAGS.len();

pub(crate) fn markers() -> impl Iterator<Item = Marker> {
    let tags = THINK_TAGS.into_iter().flat_map(|(opener, closer)| [opener, closer]);
    let anywhere = tags.chain(ANSWER_HEADERS).chain(["<|return|>"]);
    anywhere
        .map(|text| Marker::Anywhere(text.into()))
        .chain([Marker::ReplyStart(BARE_OPENER.into())])
}

fn closers(tags: usize) -> &'static [&'static str] {
    THINK_TAGS.get(tags).map_or(&BARE_CLOSERS, |(_, closer)| std::slice::from_ref(closer))
}

impl Reader<'_> {
    pub(crate) fn reply_start(&mut self, at: usize) -> Step {
        let (before, rest) = self.text.split_at(at);
        match rest.strip_prefix(BARE_OPENER).filter(|_| before.is_empty()) {
            Some("") if !self.complete => Step::Hold(at, None),
            Some(body) if body.starts_with(char::is_uppercase) => {
                self.reasoning(at, at + BARE_OPENER.len(), BARE)
            }
            _ => Step::To(at),
        }
    }

    /// Reads from a character with which a think tag may start.
    pub(crate) fn think_marker(&mut self, at: usize) -> Step {
        let rest = &self.text[at..];
        // Most brackets in code and data start no tag, and their second byte shows it.
        if rest
            .as_bytes()
            .get(1)
            .is_some_and(|next| !matches!(next, b'A'..=b'Z' | b'a'..=b'z' | b'/' | b'|' | 0x80..))
        {
            return Step::To(at + 1);
        }
        for (tags, (opener, closer)) in THINK_TAGS.into_iter().enumerate() {
            if starts_with(rest, opener) {
                return self.opener(at, at + opener.len(), tags);
            }
            if starts_with(rest, closer) && closer != MESSAGE_END {
                return self.lone_closer(at, at + closer.len());
            }
        }
        let is = |token: &&str| rest.starts_with(*token);
        let header = ANSWER_HEADERS.into_iter().find(is);
        let Some(token) = header.or([MESSAGE_END, "<|return|>"].into_iter().find(is)) else {
            return Step::To(self.text.ceil_char_boundary(at + 1));
        };
        let end = at + token.len();
        match self.is_named(at, end) {
            None => return Step::Hold(at, None),
            Some(true) => {}
            Some(false) => self.spans.push(Span::dropped(at..end)),
        }
        Step::To(end)
    }

    /// Whether the tag between these offsets is a word in a sentence, if that is known yet.
    fn is_named(&self, start: usize, end: usize) -> Option<bool> {
        let before = &self.text[..start];
        if !before.ends_with([' ', '(', '"', '\'']) || starts_line(before) {
            return Some(false);
        }
        match self.text[end..].chars().next() {
            Some(next) => Some(" .,;:!?)\"'".contains(next)),
            None => self.complete.then_some(true),
        }
    }

    /// A model starts to think between sentences, and not in the middle of one.
    fn is_in_sentence(&self, at: usize) -> bool {
        let before = &self.text[..at];
        !starts_line(before)
            && !before.trim_end().ends_with(['.', '!', '?', ':', '>', ']', '}', '。', '！', '？'])
    }

    /// Where the first closer from `from` on stands, if no reasoning was opened before it.
    pub(crate) fn first_lone_closer(&self, from: usize) -> Option<usize> {
        let at = from + self.text[from..].find(THINK_TAGS[0].1)?;
        (!self.text[..at].contains(THINK_TAGS[0].0)).then_some(at)
    }

    fn opener(&mut self, at: usize, body: usize, tags: usize) -> Step {
        self.has_opener = Some(true);
        match self.is_in_sentence(at).then_some(true).or(self.is_named(at, body)) {
            None => Step::Hold(at, None),
            Some(false) => self.reasoning(at, body, tags),
            // Perhaps a real block after all: it stays in the answer, and holds no call.
            Some(true) => match self.find_closer(body, tags) {
                Some((_, end)) => {
                    self.quote(at, end);
                    Step::To(end)
                }
                None if self.complete => {
                    self.unclosed |= 1 << tags;
                    Step::To(body)
                }
                None => Step::Hold(at, None),
            },
        }
    }

    /// A template that opens the block in the prompt leaves only its end in the reply.
    fn lone_closer(&mut self, at: usize, end: usize) -> Step {
        let before = &self.text[..at];
        let has_opener = || THINK_TAGS.iter().any(|(opener, _)| before.contains(opener));
        if self.is_named(at, end) == Some(true) && *self.has_opener.get_or_insert_with(has_opener) {
            return Step::To(end);
        }
        let is_named = self.is_named(at, end) == Some(true) && self.is_in_sentence(at);
        let Some(end) = self.past_blanks(end) else {
            return Step::Hold(at, None);
        };
        if is_named
            && self.text[end..].starts_with(|c: char| c.is_lowercase() || ".,;)".contains(c))
        {
            return Step::To(end);
        }
        self.spans.push(Span::reasoning(0..end, 0..at).anchored_at(at));
        Step::To(end)
    }

    /// Marks reasoning from `start`, whose words begin at `body`.
    pub(crate) fn reasoning(&mut self, start: usize, body: usize, tags: usize) -> Step {
        let length = self.text.len();
        let (body_end, end) = match self.find_closer(body, tags) {
            Some((closer, end)) => (closer, self.past_blanks(end)),
            None if self.complete => (length, Some(length)),
            None => (self.unfinished_closer(body, tags), None),
        };
        let range = start..end.unwrap_or(body_end);
        if !range.is_empty() {
            self.spans.push(Span::reasoning(range, body..body_end));
        }
        end.map_or(Step::Hold(body_end, Some(Open::Reasoning(tags))), Step::To)
    }

    /// The start and end of the next closer that is not itself in inline code.
    fn find_closer(&self, from: usize, tags: usize) -> Option<(usize, usize)> {
        let first = closers(tags)[0].chars().next().filter(|_| self.unclosed & 1 << tags == 0)?;
        self.text[from..].match_indices(first).find_map(|(offset, _)| {
            let (before, rest) = self.text.split_at(from + offset);
            let closer = closers(tags).iter().find(|closer| starts_with(rest, closer))?;
            let is_quoted = before.ends_with('`')
                && !before.ends_with("```")
                && rest[closer.len()..].starts_with('`');
            (!is_quoted).then_some((before.len(), before.len() + closer.len()))
        })
    }

    /// Where a closer that the end of the text cuts short may begin.
    fn unfinished_closer(&self, from: usize, tags: usize) -> usize {
        let longest = closers(tags).iter().map(|closer| closer.len()).max().unwrap_or(0);
        let may_begin = |at: &usize| {
            self.text
                .get(*at..)
                .is_some_and(|stub| closers(tags).iter().any(|closer| starts_with(closer, stub)))
        };
        (from.max(self.text.len().saturating_sub(longest))..self.text.len())
            .find(may_begin)
            .unwrap_or(self.text.len())
    }

    /// The blanks after a closer are markup too. `None` while more of them may come.
    fn past_blanks(&self, from: usize) -> Option<usize> {
        let rest = self.text[from..].trim_start();
        (self.complete || !rest.is_empty()).then_some(self.text.len() - rest.len())
    }
}
