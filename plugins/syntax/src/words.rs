//! Splits names and sentences into words, for the rules that go by them.

/// The runs of letters and the runs of digits in `text`. A capital after a small letter starts a word, so
/// `BashOutput` and `bash_output` have the same two.
pub fn split(text: &str) -> impl Iterator<Item = &str> {
    let mut rest = text;
    std::iter::from_fn(move || {
        rest = rest.trim_start_matches(|c: char| !c.is_alphanumeric());
        let mut previous = rest.chars().next()?;
        let ends = |character: char| {
            let before = std::mem::replace(&mut previous, character);
            !character.is_alphanumeric()
                || character.is_numeric() != before.is_numeric()
                || before.is_lowercase() && character.is_uppercase()
        };
        let word;
        (word, rest) = rest.split_at(rest.find(ends).unwrap_or(rest.len()));
        Some(word)
    })
}

/// Whether `word` is in `list`, which has blanks between its words. ASCII case is ignored.
pub fn is_in(list: &str, word: &str) -> bool {
    list.as_bytes()
        .split(|&byte| byte == b' ')
        .any(|known| known.eq_ignore_ascii_case(word.as_bytes()))
}

/// Whether some word of `text` is in `list`.
pub fn has_any(text: &str, list: &str) -> bool {
    split(text).any(|word| is_in(list, word))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_word_ends_at_a_sign_a_capital_or_a_change_to_digits() {
        let words: Vec<_> = super::split("getHTTP_user-id42 Tromsø, 東京").collect();
        assert_eq!(words, ["get", "HTTP", "user", "id", "42", "Tromsø", "東京"]);
    }
}
