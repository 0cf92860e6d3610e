//! Placeholders such as `{error}`. Other braces are text, so a template can show JSON.

/// The offset and name of each placeholder.
pub(crate) fn placeholders(template: &str) -> impl Iterator<Item = (usize, &str)> {
    template.match_indices('{').filter_map(|(at, _)| {
        let rest = &template[at + 1..];
        let (name, after) =
            rest.split_at(rest.find(|c: char| !c.is_ascii_alphabetic() && c != '_')?);
        (!name.is_empty() && after.starts_with('}')).then_some((at, name))
    })
}

/// Fills in one pass, so braces in the model's own text stay text.
pub(crate) fn fill(template: &str, value: impl Fn(&str) -> String) -> String {
    let (mut filled, mut end) = (String::new(), 0);
    for (at, name) in placeholders(template) {
        filled.push_str(&template[end..at]);
        filled.push_str(&value(name));
        end = at + name.len() + 2;
    }
    filled + &template[end..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_templates_own_placeholders_are_filled() {
        assert_eq!(
            fill(r#"{"a": {x}} {} {y"#, |name| format!("{{{name}{name}}}")),
            r#"{"a": {xx}} {} {y"#
        );
    }
}
