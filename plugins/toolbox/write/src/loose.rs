//! Matches whole lines whatever their whitespace, and gives the new ones the file's indents.

use std::ops::Range;

/// Of each line that is compared or shown after a miss.
const EXCERPT_BYTES: usize = 200;
const MAX_SHOWN_LINES: usize = 12;
/// Bounds the search for the nearest lines.
const MAX_COMPARED_LINES: usize = 20_000;

/// The range of `view` that `old` means, and `new` indented for that place.
pub(crate) fn find(view: &[u8], old: &str, new: &str) -> Result<(Range<usize>, String), String> {
    let lines: Vec<_> = view.split_inclusive(|&byte| byte == b'\n').collect();
    let old_lines: Vec<_> = old.lines().collect();
    let fits = |window: &[&[u8]]| {
        window.iter().zip(&old_lines).all(|(a, b)| words(a).eq(words(b.as_bytes())))
    };
    let mut places = lines.windows(old_lines.len()).enumerate().filter(|(_, window)| fits(window));
    let (first, window) = places
        .next()
        .filter(|_| !old.trim().is_empty())
        .ok_or_else(|| format!("`old_string` was not found. {}", nearest(&lines, &old_lines)))?;
    if let others @ 1.. = places.count() {
        return Err(ambiguous(others + 1));
    }
    let start = lines[..first].iter().map(|line| line.len()).sum();
    // The lines have matched UTF-8 but for ASCII blanks.
    let matched = String::from_utf8_lossy(&window.concat()).into_owned();
    let matched = matched.strip_suffix('\n').filter(|_| !old.ends_with('\n')).unwrap_or(&matched);
    let pairs: Vec<_> = old_lines.iter().copied().zip(matched.lines()).collect();
    let indented = new.split('\n').map(|line| reindent(line, &pairs)).collect::<Option<Vec<_>>>();
    let unclear = || {
        format!("`old_string` matches only with other indents. Copy them from:\n{matched:.2000}")
    };
    Ok((
        start..start + matched.len(),
        indented.filter(|_| keeps_shape(&pairs)).ok_or_else(unclear)?.join("\n"),
    ))
}

fn words(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty())
}

fn indent(line: &str) -> &str {
    &line[..line.len() - line.trim_start_matches([' ', '\t']).len()]
}

/// Each line of `old_string` with the file's own.
pub(crate) type Pairs<'a> = [(&'a str, &'a str)];

fn indents<'a>(pairs: &Pairs<'a>) -> impl Iterator<Item = (&'a str, &'a str)> + Clone {
    pairs
        .iter()
        .filter(|(old, _)| !old.trim().is_empty())
        .map(|(old, own)| (indent(old), indent(own)))
}

/// Whether the lines nest in `old_string` as they do in the file.
pub(crate) fn keeps_shape(pairs: &Pairs<'_>) -> bool {
    indents(pairs)
        .all(|a| indents(pairs).all(|b| a.0.len().cmp(&b.0.len()) == a.1.len().cmp(&b.1.len())))
}

pub(crate) fn reindent(line: &str, pairs: &Pairs<'_>) -> Option<String> {
    if line.trim().is_empty() {
        return Some(line.to_owned());
    }
    if let Some((_, own)) = pairs.iter().find(|(old, _)| *old == line) {
        return Some((*own).to_owned());
    }
    let (old, own) =
        indents(pairs).filter(|(old, _)| line.starts_with(old)).max_by_key(|(old, _)| old.len())?;
    let deeper = &indent(line)[old.len()..];
    // Between tabs and spaces, any matched indent gives the rate.
    let rate = indents(pairs)
        .find(|(old, own)| !old.is_empty() && !own.is_empty() && old[..1] != own[..1]);
    let deeper = rate.map_or(deeper.to_owned(), |(old, own)| {
        own[..1].repeat((deeper.len() * own.len()).div_ceil(old.len()))
    });
    Some(format!("{own}{deeper}{}", &line[indent(line).len()..]))
}

/// Shows the place that is most like `old`, so that the model can copy it.
pub(crate) fn nearest(lines: &[&[u8]], old: &[&str]) -> String {
    let excerpt = |line: &[u8]| {
        String::from_utf8_lossy(&line[..line.len().min(EXCERPT_BYTES)]).trim_end().to_owned()
    };
    let (above, key) =
        old.iter().enumerate().max_by_key(|(_, line)| line.trim().len()).unwrap_or((0, &""));
    let key = excerpt(key.as_bytes());
    let likeness = lines
        .iter()
        .take(MAX_COMPARED_LINES)
        .map(|line| strsim::sorensen_dice(&key, &excerpt(line)));
    let best = likeness
        .enumerate()
        .filter(|(_, likeness)| *likeness >= 0.5)
        .max_by(|a, b| a.1.total_cmp(&b.1));
    let Some(first) = best.map(|(at, _)| at.saturating_sub(above)) else {
        return "Read the file and copy the text from it.".into();
    };
    let shown: Vec<_> = lines[first..]
        .iter()
        .take(old.len().min(MAX_SHOWN_LINES))
        .map(|line| excerpt(line))
        .collect();
    format!("The nearest text is from line {}:\n{}", first + 1, shown.join("\n"))
}

pub(crate) fn ambiguous(count: usize) -> String {
    format!("`old_string` occurs {count} times. Add the lines around it until it occurs once.")
}
