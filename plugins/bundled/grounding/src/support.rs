//! Tells whether a value is made up. A model knows things that no message says, so each kind of value is
//! doubted only if nothing is in sight from which it could follow.

use forgeguard_plugin::{Call, ToolSpec};
use forgeguard_syntax::words;
use serde_json::Value;

use crate::argument::Argument;
use crate::conversation::Conversation;

/// After these words, a description shows a value and does not give it.
const EXAMPLE_CUES: [&str; 5] = ["e.g", "example", "for instance", "such as", "like "];
/// The last word of the name of an argument that identifies something.
const IDENTIFIERS: &str = "account code guid id ids key no number pin token uuid";
/// A number with fewer digits may be a count, or a row of a list.
const IDENTIFIER_DIGITS: usize = 3;
/// A short value in capitals is a code for something that the user has said in words, as `GBP` or `JFK`.
const MAX_ABBREVIATION_BYTES: usize = 5;
/// A word in the name of a tool that searches, and the arguments that say what for.
const SEARCHING: &str = "find grep lookup search";
const SOUGHT: &str = "identifier name symbol";
/// A model knows these for a place that the user names.
const COORDINATES: &str = "coordinates lat latitude lng lon longitude";
/// The words that any address may have.
const ADDRESS_WORDS: &str = "api com gmail html http https io mail net org www";

/// What a tool's own description says of a value.
#[derive(PartialEq, Eq)]
pub(crate) enum Mention {
    Absent,
    /// It is only an example.
    Shown,
    Given,
}

pub(crate) fn mention(lowercase: &str, argument: &Argument<'_>, tool: &ToolSpec) -> Mention {
    let mut mention = if argument.is_listed_example() { Mention::Shown } else { Mention::Absent };
    for description in argument.descriptions().chain([&*tool.description]).map(str::to_lowercase) {
        for (at, _) in description.match_indices(lowercase).filter(|_| !lowercase.is_empty()) {
            let (before, after) = (&description[..at], &description[at + lowercase.len()..]);
            if before.ends_with(char::is_alphanumeric) || after.starts_with(char::is_alphanumeric) {
                continue;
            }
            let sentence = before.replace("e.g. ", "e.g ");
            let sentence = sentence.rsplit(". ").next().unwrap_or_default();
            if !EXAMPLE_CUES.iter().any(|cue| sentence.contains(cue)) {
                return Mention::Given;
            }
            mention = Mention::Shown;
        }
    }
    mention
}

pub(crate) fn is_made_up(
    argument: &Argument<'_>,
    call: &Call,
    tool: &ToolSpec,
    conversation: &mut Conversation<'_>,
) -> bool {
    let text = match argument.value {
        Value::String(text) => text.trim().to_owned(),
        Value::Number(number) => number.to_string(),
        _ => return false,
    };
    let is_address = text.contains("://") || text.contains('@');
    // An agent explores, and names the files that it makes. It also gives ids to the items of its own lists.
    let is_path =
        !is_address && (argument.is_path() || text.contains(['/', '\\']) && !is_date(&text));
    let is_own_id = argument.is_in_list()
        && (text.len() < IDENTIFIER_DIGITS
            || argument.key == "id" && !text.contains(char::is_numeric));
    let is_local = ["://localhost", "://127."].iter().any(|host| text.contains(host));
    if text.is_empty() || is_path || is_own_id || is_local || argument.is_choice() {
        return false;
    }
    let lowercase = text.to_lowercase();
    let mention = mention(&lowercase, argument, tool);
    if mention == Mention::Given {
        return false;
    }
    // The model may fill in an option as it sees fit, but not with a date from nowhere or the schema's example.
    if !argument.is_required
        && !is_date(&text)
        && (mention != Mention::Shown || !argument.value.is_string())
    {
        return false;
    }
    let digits = || words::split(&text).filter(|word| word.starts_with(char::is_numeric));
    conversation.lacks(|evidence| match () {
        () if evidence.is_partial => false,
        () if text.parse::<f64>().is_ok() && text.contains(char::is_numeric) => {
            let is_identifier =
                words::is_in(IDENTIFIERS, argument.last_word()) && text.len() >= IDENTIFIER_DIGITS;
            if is_identifier {
                !evidence.has_number(&text)
            } else {
                let is_of_named_place = words::has_any(argument.key, COORDINATES)
                    && evidence.has_unused_name(&call.arguments);
                text != "0" && !is_of_named_place && !evidence.has_any_quantity()
            }
        }
        () if evidence.has_text(&lowercase) => false,
        () if is_date(&text) => !evidence.has_any_time(),
        () if let Some(domain) = api_domain(&lowercase) => {
            !evidence.has_text(domain) && self::mention(domain, argument, tool) == Mention::Absent
        }
        () if is_address => !words::split(&text)
            .filter(|word| word.len() > 2 && !words::is_in(ADDRESS_WORDS, word))
            .any(|word| evidence.has_word(word)),
        () if digits().any(|number| number.len() >= IDENTIFIER_DIGITS) => {
            !digits().any(|number| evidence.has_word(number))
        }
        // A name is a fair guess for a model that explores.
        () if evidence.is_working
            || words::has_any(&tool.name, SEARCHING) && words::is_in(SOUGHT, argument.key) =>
        {
            false
        }
        () => {
            let is_abbreviation =
                text.len() <= MAX_ABBREVIATION_BYTES && !text.contains(char::is_lowercase);
            let name = lowercase.split(',').next().unwrap_or_default();
            let initials: String =
                words::split(name).filter_map(|word| word.chars().next()).collect();
            let may_follow =
                mention == Mention::Absent && evidence.has_unused_name(&call.arguments);
            text.is_ascii()
                && evidence.is_english()
                && !is_abbreviation
                && !may_follow
                && !evidence.has_initials(&initials)
                && !words::split(&text).any(|word| evidence.has_word(word))
        }
    })
}

/// The last two labels of an API's host. A model may know where a page is, but it guesses at an API.
fn api_domain(url: &str) -> Option<&str> {
    let rest = url.split_once("://").filter(|_| words::has_any(url, "api"))?.1;
    let host = rest.split(['/', '?', ':']).next()?;
    Some(host.rmatch_indices('.').nth(1).map_or(host, |(at, _)| &host[at + 1..]))
}

/// Whether it starts like a date or a time of day.
fn is_date(text: &str) -> bool {
    let end = text.find(|c: char| !c.is_ascii_digit() && !"-/.:".contains(c)).unwrap_or(text.len());
    let lengths: Vec<_> = text[..end].split(['-', '/', '.', ':']).map(str::len).collect();
    matches!(lengths[..], [4, 1..=2, 1..=2] | [1..=2, 1..=2, 2 | 4])
        || matches!(lengths[..], [1..=2, 2]) && text.contains(':')
}
