//! Recognises a value that only stands for a real one.

use forgeguard_syntax::words;

use crate::argument::Argument;

/// The domains that are reserved for documentation.
const EXAMPLE_DOMAINS: [&str; 3] = ["example.com", "example.net", "example.org"];
const BRACKETS: [(char, char); 3] = [('<', '>'), ('[', ']'), ('{', '}')];
/// Values that say only that the model has none.
const BLANKS: [&str; 9] =
    ["", "...", "?", "n/a", "not provided", "not specified", "tbd", "unknown", "unspecified"];

/// What stands around an argument's name in a placeholder. `s` is what is left of "user's".
const FILLERS: &str = "actual any current here id my name s some the user uuid your";

/// The part of the value that marks it as a placeholder, in small letters.
pub(crate) fn sign(argument: &Argument<'_>) -> Option<String> {
    let text = argument.value.as_str()?.trim().to_lowercase();
    let host = text.split(['/', '@', ':', '?']).find(|part| {
        EXAMPLE_DOMAINS.iter().any(|domain| {
            part.strip_suffix(domain)
                .is_some_and(|before| before.is_empty() || before.ends_with('.'))
        })
    });
    if let Some(host) = host {
        return EXAMPLE_DOMAINS
            .into_iter()
            .find(|domain| host.ends_with(domain))
            .map(str::to_owned);
    }
    if let Some(sign) = ["path/to/", "path\\to\\"].into_iter().find(|sign| text.contains(sign)) {
        return Some(sign.to_owned());
    }
    let is_unfilled = |part: &&str| {
        part.starts_with("your_") || part.len() > 2 && part.starts_with('{') && part.ends_with('}')
    };
    let has_parts = text.contains("://") || text.starts_with("bearer ");
    if let Some(part) = text.split(['/', '=', '&', ' ']).find(is_unfilled).filter(|_| has_parts) {
        return Some(part.to_owned());
    }
    let is_blank = (argument.is_required || !text.is_empty())
        && BLANKS.contains(&&*text)
        && !argument.is_choice()
        && !argument.is_path()
        && !argument.is_in_list()
        && !argument.descriptions().any(|description| words::has_any(description, "blank empty"));
    let is_named_only = argument.is_required
        && !argument.is_choice()
        && !argument.is_path()
        && restates(&text, argument.key);
    (is_blank || is_named_only || is_slot(&text, argument.key)).then_some(text)
}

/// Whether it only says what the argument is, as `my_username` and "Artist Name" do.
fn restates(text: &str, key: &str) -> bool {
    names_key(text, key)
        && words::split(text).all(|word| names_key(word, key) || words::is_in(FILLERS, word))
}

fn names_key(text: &str, key: &str) -> bool {
    words::split(text).any(|word| words::split(key).any(|own| own.eq_ignore_ascii_case(word)))
}

/// As in `<order id>`, `{{city}}` and `YOUR_API_KEY`.
fn is_slot(text: &str, key: &str) -> bool {
    let inside = BRACKETS.into_iter().find_map(|(open, close)| {
        Some(
            text.trim_start_matches('$')
                .strip_prefix(open)?
                .strip_suffix(close)?
                .trim_matches([open, close]),
        )
    });
    let is_words = |text: &str| text.chars().all(|c| c.is_alphabetic() || " _-'.".contains(c));
    let is_addressed = |text: &str| {
        words::split(text)
            .next()
            .is_some_and(|first| words::is_in("your insert enter replace", first))
    };
    match inside {
        // One word in brackets may be a tag, or the name of a section.
        Some(inside) => {
            is_words(inside)
                && (words::split(inside).count() > 1
                    || names_key(inside, key)
                    || inside == "placeholder")
        }
        // "Your Song" is a title.
        None => {
            is_words(text)
                && (text == "placeholder"
                    || is_addressed(text)
                        && (names_key(text, key)
                            || text.ends_with("here")
                            || text.starts_with("your_")
                            || text.starts_with("your-")))
        }
    }
}
