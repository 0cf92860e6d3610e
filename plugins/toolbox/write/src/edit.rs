//! Finds the places that an edit means.

use forgeguard_toolkit::MAX_EDITED_BYTES;
use memchr::memmem;

use crate::loose::{self, ambiguous};
use crate::text::Text;

/// The new file and a report on the match, or why there is none.
pub(crate) fn apply(
    text: &Text<'_>,
    old: &str,
    new: &str,
    replace_all: bool,
) -> Result<(Vec<u8>, String), String> {
    let [old, new] = [old, new].map(|lines| lines.replace("\r\n", "\n"));
    if old.is_empty() || old == new {
        return Err("`old_string` must not be empty, nor the same as `new_string`.".into());
    }
    let mut places = memmem::find_iter(&text.view, old.as_bytes());
    let (range, new, report) = match places.next() {
        Some(_) if replace_all => return replace_each(text, &old, &new),
        Some(at) => {
            // The iterator skips matches that overlap.
            let overlaps = memmem::find(&text.view[at + 1..], old.as_bytes()).is_some();
            match places.count().max(overlaps.into()) {
                0 => (at..at + old.len(), new, "ok".to_owned()),
                others => {
                    return Err(ambiguous(others + 1) + " To change them all, set `replace_all`.");
                }
            }
        }
        None if !old.is_ascii() && !text.is_utf8() => {
            return Err("It is not UTF-8, so only ASCII can match. Leave other characters out of `old_string`.".into());
        }
        None => {
            let (range, new) =
                loose::find(&text.view, &old, &new).map_err(|cause| match replace_all {
                    true => format!(
                        "`replace_all` takes only exact matches, and there is none. {cause}"
                    ),
                    false => cause,
                })?;
            (range, new, "ok: matched with different whitespace, and indented to fit".to_owned())
        }
    };
    Ok((text.spliced(std::iter::once(range), &new), report))
}

fn replace_each(text: &Text<'_>, old: &str, new: &str) -> Result<(Vec<u8>, String), String> {
    let places = || memmem::find_iter(&text.view, old.as_bytes()).map(|at| at..at + old.len());
    let count = places().count();
    let kept = text.view.len() - count * old.len();
    if kept as u64 + count as u64 * new.len() as u64 > MAX_EDITED_BYTES {
        return Err(format!("It would grow past {} MiB.", MAX_EDITED_BYTES >> 20));
    }
    Ok((text.spliced(places(), new), format!("ok: {count} replaced")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_bytes_that_differ_are_changed() {
        for (file, old, new, edited) in [
            (
                &b"\xef\xbb\xbfa\r\nb\r\n"[..],
                "a\nb",
                "a\nx\nb",
                &b"\xef\xbb\xbfa\r\nx\r\nb\r\n"[..],
            ),
            (b"a\nb\r\nc\r\nd\r\n", "a\nb\nc", "a\nb\nC", b"a\nb\r\nC\r\nd\r\n"),
            (b"a\r\nb\nc\r\nd\r\n", "a\nb\nc", "A\nb\nC", b"A\r\nb\nC\r\nd\r\n"),
            (b"a\r\nb\r\n", "a\r\n", "", b"b\r\n"),
            (b"caf\xe9 = 1\n", "1", "2", b"caf\xe9 = 2\n"),
            ("é".as_bytes(), "é", "è", "è".as_bytes()),
            ("é".as_bytes(), "é", "©", "©".as_bytes()),
            (
                b"\tif a:\r\n\t\tb\r\n",
                "    if a:\n        b",
                "    if a:\n        c\n            d",
                b"\tif a:\r\n\t\tc\r\n\t\t\td\r\n",
            ),
            (
                b"    a  = 1 \n    b\n",
                "a = 1\nb\n",
                "a = 1\nif c:\n  b\n",
                b"    a  = 1 \n    if c:\n      b\n",
            ),
        ] {
            let (result, _) = apply(&Text::new(file), old, new, false).unwrap();
            assert_eq!(result.escape_ascii().to_string(), edited.escape_ascii().to_string());
        }
    }

    #[test]
    fn replacing_all_keeps_the_bytes_between_the_matches() {
        for (file, old, new, edited, count) in [
            (
                &b"\xef\xbb\xbfa\r\n\xe9\na\r\n"[..],
                "a",
                "b\nc",
                &b"\xef\xbb\xbfb\r\nc\r\n\xe9\nb\r\nc\r\n"[..],
                2,
            ),
            (b"a\r\na\r\nb", "a\n", "", b"b", 2),
            (b"aaa", "aa", "aab", b"aaba", 1),
        ] {
            let result = apply(&Text::new(file), old, new, true);
            assert_eq!(result, Ok((edited.to_vec(), format!("ok: {count} replaced"))));
        }
        let swollen = apply(&Text::new(&[b'a'; 5000]), "a", &"b".repeat(5000), true);
        assert_eq!(swollen, Err("It would grow past 16 MiB.".into()));
    }

    #[test]
    fn an_edit_in_doubt_is_refused_with_its_cause() {
        for (file, old, cause) in [
            (&b"a a a"[..], "a", "occurs 3 times"),
            (b"aaa", "aa", "occurs 2 times"),
            (b"\ta b\n  a b\n", "a  b", "occurs 2 times"),
            (b"a\n\tb\n", "a\nb", "indent"),
            (b"caf\xe9", "caf\u{fffd}", "not UTF-8"),
            (b"x\nlet total = 1;\n", "let totl = 1;", "line 2:\nlet total = 1;"),
        ] {
            let error = apply(&Text::new(file), old, "new", false).unwrap_err();
            assert!(error.contains(cause), "{old}: {error}");
        }
    }
}
