//! What the conversation has said, in a form that values can be looked up in.

use std::cell::OnceCell;
use std::collections::BTreeSet;

use forgeguard_plugin::{Message, Source};
use forgeguard_syntax::words;

/// Two words that agree in so many letters are taken for forms of one word.
pub(crate) const STEM_LETTERS: usize = 4;
/// Any English sentence has one of these, and other languages have few of them.
const ENGLISH: &str = "and are can could for from have how is it me my need of please that the this to want what when \
    where which who why with would you";
/// A request with fewer words need not have one.
const SENTENCE_WORDS: usize = 4;
const NUMBER_WORDS: &str = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen \
    fifteen sixteen seventeen eighteen nineteen twenty thirty forty fifty sixty seventy eighty ninety hundred thousand \
    million billion dozen half quarter once twice double triple single couple pair both first second third fourth \
    fifth sixth seventh eighth ninth tenth";
const TIME_WORDS: &str = "now today tonight tomorrow yesterday next last past current latest recent ago noon \
    midnight morning afternoon evening minute hour day week fortnight weekend month year decade century daily weekly \
    monthly monday tuesday wednesday thursday friday saturday sunday january february march april may june july \
    august september october november december christmas easter clock pm minutes hours days weeks months years";
/// Words with which a user describes something in place of naming it.
const DESCRIBING: &str =
    "biggest capital fastest highest largest longest most oldest smallest tallest";

/// Each index is built when it is first needed, since a call may have hundreds of values and a conversation megabytes.
#[derive(Default)]
pub(crate) struct Evidence {
    /// All messages in small letters. The model's earlier words and calls count, since the user has let them stand.
    pub(crate) text: String,
    /// What the user has said.
    request: String,
    /// Whether the model has seen something that a validator cannot.
    pub(crate) is_partial: bool,
    /// Whether the model is in the middle of its work, and not answering the user.
    pub(crate) is_working: bool,
    /// Whether earlier messages are left out.
    pub(crate) is_excerpt: bool,
    words: OnceCell<BTreeSet<String>>,
    numbers: OnceCell<BTreeSet<String>>,
    request_words: OnceCell<BTreeSet<String>>,
    names: OnceCell<BTreeSet<String>>,
    is_english: OnceCell<bool>,
}

impl Evidence {
    pub(crate) fn new(messages: Vec<Message>) -> Self {
        let is_partial =
            messages.is_empty() || messages.iter().any(|message| message.attachments > 0);
        let latest =
            messages.iter().rfind(|message| matches!(message.source, Source::User | Source::Tool));
        let is_working = latest.is_some_and(|message| message.source == Source::Tool);
        let is_excerpt = messages.first().is_some_and(|message| message.index > 0);
        let (mut text, mut request) = (String::new(), String::new());
        for message in messages {
            let arguments = message.calls.iter().map(|call| &call.arguments);
            text.extend(
                [&message.text].into_iter().chain(arguments).flat_map(|part| [part.as_str(), "\n"]),
            );
            if message.source == Source::User {
                request.extend([&message.text, "\n"]);
            }
        }
        let text = text.to_lowercase();
        Self { text, request, is_partial, is_working, is_excerpt, ..Self::default() }
    }

    pub(crate) fn has_text(&self, lowercase: &str) -> bool {
        !lowercase.is_empty() && self.text.contains(lowercase)
    }

    fn words(&self) -> &BTreeSet<String> {
        self.words.get_or_init(|| distinct_words(&self.text))
    }

    fn request_words(&self) -> &BTreeSet<String> {
        self.request_words
            .get_or_init(|| distinct_words(&self.request.replace('.', "").to_lowercase()))
    }

    /// Whether some form of this word is there, or for digits, the same number at any scale.
    pub(crate) fn has_word(&self, word: &str) -> bool {
        let word = word.to_lowercase();
        if word.starts_with(|c: char| c.is_ascii_digit()) {
            return self.has_number(&word);
        }
        match word.char_indices().nth(STEM_LETTERS - 1) {
            Some((at, letter)) => {
                self.text.contains(&word) || self.has_word_from(&word[..at + letter.len_utf8()])
            }
            None => self.words().contains(&word),
        }
    }

    fn has_word_from(&self, start: &str) -> bool {
        self.words().range(start.to_owned()..).next().is_some_and(|word| word.starts_with(start))
    }

    /// Whether these initials stand as a word, perhaps with one more, as in "NYC" and "U.S.".
    pub(crate) fn has_initials(&self, initials: &str) -> bool {
        let mut longer = self
            .request_words()
            .range(initials.to_owned()..)
            .map_while(|word| word.strip_prefix(initials));
        initials.len() > 1 && longer.any(|rest| rest.len() <= 1)
    }

    pub(crate) fn has_number(&self, number: &str) -> bool {
        let all = self.numbers.get_or_init(|| {
            let with_parts =
                numbers(&self.text).flat_map(|found| words::split(found).chain([found]));
            with_parts.collect::<BTreeSet<_>>().into_iter().map(significant_digits).collect()
        });
        all.contains(&significant_digits(number))
    }

    /// Whether there is anything from which a number could be worked out.
    pub(crate) fn has_any_quantity(&self) -> bool {
        self.has_any_time() || self.has_any_of(NUMBER_WORDS)
    }

    /// The same for a date or a time of day, which "one ticket" does not give.
    pub(crate) fn has_any_time(&self) -> bool {
        self.text.contains(char::is_numeric) || !self.is_english() || self.has_any_of(TIME_WORDS)
    }

    fn has_any_of(&self, list: &str) -> bool {
        list.split(' ').any(|word| self.words().contains(word))
    }

    /// The lists of words here are English. In another language a name may have been translated.
    pub(crate) fn is_english(&self) -> bool {
        let is_foreign_letter = |c: char| c.is_alphabetic() && !c.is_ascii();
        *self.is_english.get_or_init(|| {
            !self.request.contains(is_foreign_letter)
                // The words that show it may be in the rest.
                && (self.is_excerpt
                    || words::has_any(&self.request, ENGLISH)
                    || words::split(&self.request).count() < SENTENCE_WORDS)
        })
    }

    /// Whether the user has named or described something that `arguments` do not repeat, and so may have resolved.
    pub(crate) fn has_unused_name(&self, arguments: &str) -> bool {
        let names = self.names.get_or_init(|| {
            let sentences = self.request.split(['.', '?', '!', '\n']);
            let inner_words = sentences.flat_map(|sentence| words::split(sentence).skip(1));
            let is_name = |word: &&str| word.len() > 1 && word.starts_with(char::is_uppercase);
            inner_words.filter(is_name).map(str::to_lowercase).collect()
        });
        let arguments = arguments.to_lowercase();
        DESCRIBING.split(' ').any(|word| self.request_words().contains(word))
            || names.iter().any(|name| !arguments.contains(name))
    }
}

fn distinct_words(text: &str) -> BTreeSet<String> {
    words::split(text).collect::<BTreeSet<_>>().into_iter().map(str::to_owned).collect()
}

fn numbers(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_digit() && c != ',' && c != '.')
        .filter(|run| run.contains(|c: char| c.is_ascii_digit()))
}

/// 5%, 0.05 and 5,000 all have the digit 5.
fn significant_digits(number: &str) -> String {
    let digits: String = number.chars().filter(char::is_ascii_digit).collect();
    digits.trim_matches('0').to_owned()
}
