//! Finds passwords and keys by the name that they are assigned to, or by their place in a URL.
//!
//! Code has such names too, so the less is known of a file, the more a value must look like a secret.

use std::ops::Range;

const PASSWORD_NAMES: [&str; 6] = ["password", "passwd", "passphrase", "_pass", "_pwd", "_pw"];
/// In a file of secrets, they make one of a name such as `DB_PASSWORD_PROD`.
const SECRET_WORDS: [&str; 5] = ["pass", "passwd", "password", "secret", "token"];
/// Such a name is about the secret, and does not hold it.
const ASPECT_WORDS: [&str; 9] =
    ["days", "expiry", "file", "length", "minutes", "path", "seconds", "ttl", "url"];
const TOKEN_NAMES: [&str; 10] = [
    "secret",
    "token",
    "apikey",
    "api_key",
    "api-key",
    "access_key",
    "private_key",
    "secret_key",
    "secret_key_base",
    "encryption_key",
];
const CONFIG_ENDINGS: [&str; 9] =
    ["cfg", "cnf", "conf", "ini", "json", "properties", "toml", "yaml", "yml"];
const SECRET_FILES: [&str; 5] = [".envrc", ".npmrc", ".pypirc", ".my.cnf", "credentials"];
const STAND_INS: [&str; 8] =
    ["false", "none", "null", "pass", "password", "secret", "token", "true"];
const MIN_RANDOM_BYTES: usize = 12;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Source {
    /// A file that is there to hold secrets, such as `.env`.
    Secrets,
    Config,
    /// Perhaps code.
    Unknown,
}

impl Source {
    fn of(file: &str) -> Self {
        let ending = file.rsplit_once('.').map_or("", |(_, ending)| ending);
        if file.starts_with(".env.")
            || ending.eq_ignore_ascii_case("env")
            || SECRET_FILES.contains(&file)
        {
            Self::Secrets
        } else if CONFIG_ENDINGS.iter().any(|own| ending.eq_ignore_ascii_case(own)) {
            Self::Config
        } else {
            Self::Unknown
        }
    }
}

/// The secrets in one line of the file with this name.
pub(super) fn find<'a>(line: &'a str, file: &'a str) -> impl Iterator<Item = Range<usize>> + 'a {
    let mut end = 0;
    let signs = line.bytes().enumerate().filter(|(_, byte)| matches!(byte, b'=' | b':'));
    signs.filter_map(move |(at, _)| {
        let secret = match line[at..].starts_with("://") {
            _ if at < end => None,
            true => in_url(line, at + "://".len()),
            false => assigned(line, at, file),
        };
        secret.filter(|secret| is_literal(&line[secret.clone()])).inspect(|secret| end = secret.end)
    })
}

/// The password of the URL whose authority begins at `start`.
fn in_url(line: &str, start: usize) -> Option<Range<usize>> {
    let url = line[start..].split(|c: char| c.is_whitespace() || "\"'".contains(c)).next()?;
    let (user, rest) = url.split_once(':').filter(|(user, _)| !user.contains(['/', '[']))?;
    let head = rest.split('/').next()?;
    // A password may hold a slash, but what looks like a port before one is a port.
    let is_port = head.bytes().all(|byte| byte.is_ascii_digit()) || head.contains(['{', '$']);
    let length = head.rfind('@').or_else(|| rest.find('@').filter(|_| !is_port))?;
    let start = start + user.len() + 1;
    Some(start..start + length)
}

/// The value after the `=` or `:` at `sign`, if its name and its form make it a secret.
fn assigned(line: &str, sign: usize, file: &str) -> Option<Range<usize>> {
    let before = line[..sign].trim_end_matches([' ', '\t', '"', '\'', '\\']);
    let name = before.rsplit(|c: char| !c.is_ascii_alphanumeric() && !"_-".contains(c)).next()?;
    let is_among = |endings: &[&str]| {
        let end = |length| name.get(name.len().checked_sub(length)?..);
        endings
            .iter()
            .any(|ending| end(ending.len()).is_some_and(|end| end.eq_ignore_ascii_case(ending)))
    };
    let (is_password, is_token) = (is_among(&PASSWORD_NAMES), is_among(&TOKEN_NAMES));
    let has_word = |words: &[&str]| {
        name.split('_').any(|part| words.iter().any(|word| part.eq_ignore_ascii_case(word)))
    };
    let (is_key, has_secret_word) =
        (name.ends_with("_KEY"), has_word(&SECRET_WORDS) && !has_word(&ASPECT_WORDS));
    if !is_password && !is_token && !is_key && !has_secret_word {
        return None;
    }
    let after = &line[sign + 1..];
    let is_variable = line[before.len()..].starts_with('=')
        && !after.starts_with(' ')
        && !name.contains(|c: char| c.is_ascii_lowercase());
    // A command such as `cat` or `env` names no file, and prints such lines.
    let is_whole_line = is_variable && before.trim_start_matches("export ") == name;
    let source = if file.is_empty() && is_whole_line { Source::Secrets } else { Source::of(file) };
    let (range, is_quoted) =
        value_at(line, line.len() - after.trim_start().len(), source, is_variable)?;
    let value = &line[range.clone()];
    let is_word = !value.contains(char::is_whitespace);
    let is_random = is_word
        && value.len() >= MIN_RANDOM_BYTES
        && value.contains(|c: char| c.is_ascii_digit())
        && value.contains(|c: char| c.is_ascii_alphabetic());
    let is_expression =
        !is_quoted && (value.contains(['(', '[']) || value.ends_with([',', ';', ')']));
    let is_secret = match source {
        Source::Secrets if is_key && !is_token => is_word && value.len() >= MIN_RANDOM_BYTES,
        Source::Secrets => true,
        _ if !is_password && !is_token => {
            is_random
                && !is_expression
                && !value.contains(['_', '.', ':'])
                && (is_quoted || is_variable)
        }
        Source::Config => is_password && (is_word || is_variable) || is_random,
        Source::Unknown if is_variable => !is_expression && (is_password || is_random),
        Source::Unknown => is_quoted && is_random,
    };
    is_secret.then_some(range)
}

/// The value that begins at `start`, without its quotes, and whether it has any.
fn value_at(
    line: &str,
    start: usize,
    source: Source,
    is_variable: bool,
) -> Option<(Range<usize>, bool)> {
    // In JSON, the quotes are escaped.
    let rest = line[start..].trim_start_matches('\\');
    if let Some(quote) = rest.chars().next().filter(|first| matches!(first, '"' | '\'')) {
        let (start, value) = (line.len() - rest.len() + 1, rest[1..].split(quote).next()?);
        return Some((start..start + value.trim_end_matches('\\').len(), true));
    }
    let value = match source {
        Source::Unknown if !is_variable => return None,
        Source::Unknown => {
            line[start..].split(|c: char| c.is_whitespace() || "\"`".contains(c)).next()?
        }
        _ => line[start..].split(" #").next()?.trim_end(),
    };
    Some((start..start + value.len(), false))
}

/// Whether `value` is the thing itself, and no reference, template or stand-in.
fn is_literal(value: &str) -> bool {
    let is_variable = value.strip_prefix('$').is_some_and(|name| {
        name.starts_with(['{', '('])
            || name.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'_')
            || name.len() == 1
    });
    let is_template =
        value.starts_with(['{', '<', '[', '%']) && value.ends_with(['}', '>', ']', '%', 's']);
    value.contains(char::is_alphanumeric)
        && !is_variable
        && !is_template
        && !STAND_INS.iter().any(|word| value.eq_ignore_ascii_case(word))
}
