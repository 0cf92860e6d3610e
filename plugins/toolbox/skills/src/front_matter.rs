//! Reads a text field from the head of a skill. People write colons and quotes there that a YAML
//! parser would refuse.

/// The value of `key`, with the indented lines below it, as one line.
pub(crate) fn field(text: &str, key: &str) -> Option<String> {
    let mut lines = text.trim_start().lines();
    lines.next().filter(|line| line.trim_end() == "---")?;
    let mut head = lines.take_while(|line| line.trim_end() != "---");
    let first = head.find_map(|line| {
        let (name, value) = line.split_once(':')?;
        name.trim_end().eq_ignore_ascii_case(key).then_some(value.trim())
    })?;
    let is_block_mark = ["|", "|-", "|+", ">", ">-", ">+"].contains(&first);
    let more = head.take_while(|line| line.is_empty() || line.starts_with([' ', '\t']));
    let parts = Some(first).filter(|_| !is_block_mark).into_iter().chain(more);
    let value = parts.flat_map(str::split_whitespace).collect::<Vec<_>>().join(" ");
    let unquoted =
        ['"', '\''].iter().find_map(|&quote| value.strip_prefix(quote)?.strip_suffix(quote));
    Some(unquoted.unwrap_or(&value).to_owned()).filter(|value| !value.is_empty())
}

pub(crate) fn body(text: &str) -> &str {
    let parts = text.trim_start().strip_prefix("---").and_then(|rest| rest.split_once("\n---"));
    parts.map_or(text, |(_, body)| body)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_is_read_however_it_is_written() {
        for head in [
            "about: a: b",
            "About : \"a: b\"  ",
            "about: >-\n  a:\n\n  b\nother: c",
            "x: 1\r\nabout: 'a: b'\r",
        ] {
            assert_eq!(
                field(&format!("\n---\n{head}\n---\nabout: no"), "about").as_deref(),
                Some("a: b"),
                "{head}"
            );
        }
        assert_eq!(field("about: no", "about"), None);
    }
}
