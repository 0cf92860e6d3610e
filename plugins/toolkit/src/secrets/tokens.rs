//! Finds the tokens of well-known services, and labelled private keys. As patterns, they would be
//! compiled for every result.

use std::ops::Range;

/// How the keys of well-known services begin, and the fewest bytes that follow.
const PREFIXES: [(&str, usize); 16] = [
    ("AIza", 35),
    ("AKIA", 16),
    ("ASIA", 16),
    ("eyJ", 60),
    ("gho_", 36),
    ("ghp_", 36),
    ("ghs_", 36),
    ("ghu_", 36),
    ("github_pat_", 40),
    ("glpat-", 20),
    ("hf_", 30),
    ("npm_", 36),
    ("sk-", 20),
    ("sk_live_", 20),
    ("xoxb-", 20),
    ("xoxp-", 20),
];
const DASHES: &str = "-----";
const MIN_KEY_LINE_BYTES: usize = 40;
const KEY_LABEL_END: &str = "PRIVATE KEY-----";

pub(super) fn find(text: &str) -> Vec<Range<usize>> {
    let mut secrets = private_keys(text);
    let mut start = 0;
    for word in
        text.as_bytes().split(|byte| !byte.is_ascii_alphanumeric() && !b"_-.".contains(byte))
    {
        let end = start + word.len();
        if word.len() >= 20 && is_token(&text[start..end]) {
            secrets.push(start..start + text[start..end].trim_end_matches('.').len());
        }
        start = end + 1;
    }
    secrets
}

fn is_token(word: &str) -> bool {
    // A name such as `hf_hub_download_with_a_timeout_value` has neither.
    let looks_random = |rest: &str| {
        rest.contains(|c: char| c.is_ascii_uppercase())
            || rest.matches(|c: char| c.is_ascii_digit()).count() > 4
    };
    PREFIXES.iter().any(|&(prefix, least)| {
        word.strip_prefix(prefix).is_some_and(|rest| rest.len() >= least && looks_random(rest))
    })
}

/// The bodies of PEM blocks, even with one of their two labels cut off. A label alone hides nothing.
fn private_keys(text: &str) -> Vec<Range<usize>> {
    let is_base64 = |c: char| c.is_ascii_alphanumeric() || "+/=".contains(c);
    let ends_body = |c: char| !is_base64(c) && !c.is_ascii_whitespace() && !"\\:,-".contains(c);
    let body = |(at, _): (usize, &str)| {
        let label = text[..at].trim_end_matches(|c: char| c.is_ascii_uppercase() || c == ' ');
        if text[label.len()..].starts_with("BEGIN") {
            let start = at + KEY_LABEL_END.len();
            let after = text[start..].split(DASHES).next().unwrap_or_default();
            start..start + after.find(ends_body).unwrap_or(after.len())
        } else {
            let before = label.trim_end_matches('-');
            let body = before.rsplit(DASHES).next().unwrap_or_default();
            before.len() - body.rsplit(ends_body).next().unwrap_or_default().len()..before.len()
        }
    };
    let holds_key = |body: &Range<usize>| {
        text[body.clone()].split(|c| !is_base64(c)).any(|line| line.len() >= MIN_KEY_LINE_BYTES)
    };
    let mut bodies: Vec<_> =
        text.match_indices(KEY_LABEL_END).map(body).filter(holds_key).collect();
    bodies.dedup();
    bodies
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(text: &str) -> Vec<&str> {
        find(text).into_iter().map(|range| &text[range]).collect()
    }

    #[test]
    fn tokens_are_found_and_names_are_not() {
        let token = format!("ghp_{}", "Ab1".repeat(12));
        let text = format!(
            "é={token}. task-management-system-overview hf_hub_download_with_a_timeout_value"
        );
        assert_eq!(found(&text), [token]);
    }

    #[test]
    fn a_private_key_is_found_by_either_label_and_a_label_alone_is_none() {
        let [begin, end] = ["BEGIN", "END"].map(|word| format!("-----{word} RSA {KEY_LABEL_END}"));
        let body = format!("\n{}\n", "MII+".repeat(16));
        for text in [
            format!("{begin}{body}{end}\nmore"),
            format!("{begin}{body}[More follows]"),
            format!("{body}{end}"),
        ] {
            assert_eq!(found(&text), [&body]);
        }
        assert!(found(&format!("if line == \"{begin}\":\n{body}")).is_empty());
    }
}
