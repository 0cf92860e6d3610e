//! The variables of a system prompt. Other braces are text, so a prompt can show JSON.

/// Fills in each `{name}` in one pass, and makes `{name}` of `{{name}}`. Fails with the first name
/// that has no value.
pub(super) fn fill<'a>(
    template: &'a str,
    mut value: impl FnMut(&'a str) -> Option<&'a str>,
) -> Result<String, &'a str> {
    let (mut filled, mut rest) = (String::new(), template);
    while let Some((before, after)) = rest.split_once('{') {
        filled += before;
        let literal = after
            .strip_prefix('{')
            .and_then(name)
            .and_then(|(name, after)| Some((name, after.strip_prefix('}')?)));
        rest = if let Some((name, after)) = literal {
            filled.extend(["{", name, "}"]);
            after
        } else if let Some((name, after)) = name(after) {
            filled += value(name).ok_or(name)?;
            after
        } else {
            filled.push('{');
            after
        };
    }
    Ok(filled + rest)
}

/// The name and closing brace with which `text` starts, and what follows them.
fn name(text: &str) -> Option<(&str, &str)> {
    let (name, after) = text.split_at(text.find(|c: char| !c.is_alphanumeric() && c != '_')?);
    Some((name, after.strip_prefix('}')?)).filter(|_| name.starts_with(char::is_alphabetic))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_templates_own_variables_are_filled() {
        let value = |name| (name == "a").then_some("{b}");
        assert_eq!(
            fill(r#"{a} {{a}} {"k": {a}} {} x{2} {"#, value).unwrap(),
            r#"{b} {a} {"k": {b}} {} x{2} {"#
        );
        assert_eq!(fill("{a} {b}", value), Err("b"));
    }
}
