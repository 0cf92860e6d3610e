//! Finds each hunk's place in a file. Lines that a hunk keeps are copied byte for byte.

use std::borrow::Cow;

use super::syntax::{Hunk, Kind};
use crate::loose::{keeps_shape, nearest, reindent};
use crate::text::Text;

type Form = fn(&[u8]) -> Cow<'_, [u8]>;

/// From the strictest to the loosest.
const FORMS: [Form; 4] = [
    |line| line.into(),
    |line| line.trim_ascii_end().into(),
    |line| line.trim_ascii().into(),
    plain_typography,
];

/// Each costs a search of the file.
const MAX_ANCHOR_PLACES: usize = 16;

/// The new file, and whether some hunk matched only loosely.
pub(super) fn apply(file: &[u8], hunks: &[Hunk<'_>]) -> Result<(Vec<u8>, bool), String> {
    let text = Text::new(file);
    let (bom, body) = text.parts();
    let ending: &[u8] = if text.is_mostly_crlf() { b"\r\n" } else { b"\n" };
    let whole: Vec<_> = body.split_inclusive(|&byte| byte == b'\n').collect();
    let lines: Vec<_> = whole.iter().map(|line| without_ending(line)).collect();
    let mut new = New { bytes: bom.to_vec(), ending, is_mid_line: false };
    let (mut copied, mut is_loose, mut appended) = (0, false, Vec::new());
    for hunk in hunks {
        let only_adds = trimmed(hunk).iter().all(|(kind, _)| *kind == Kind::Added);
        if only_adds && (hunk.anchors.is_empty() || hunk.ends_file) {
            if hunk.line_number.is_some_and(|number| number < lines.len()) {
                return Err(
                    "a hunk with only `+` lines goes to the end. Add a line of context.".into()
                );
            }
            hunk.anchors
                .iter()
                .try_for_each(|anchor| anchor_places(&lines, 0, anchor).map(drop))?;
            appended.extend(trimmed(hunk).iter().map(|(_, line)| *line));
            continue;
        }
        let (at, steps, looseness) = place(&lines, copied, hunk, only_adds)?;
        is_loose |= looseness > 0;
        let added = indented(steps, &lines[at..])?;
        whole[copied..at].iter().for_each(|line| new.keep(line));
        copied = at;
        for ((kind, _), added) in steps.iter().zip(added) {
            match kind {
                Kind::Kept => new.keep(whole[copied]),
                Kind::Removed => {}
                Kind::Added => new.add(&added),
            }
            copied += usize::from(*kind != Kind::Added);
        }
    }
    whole[copied..].iter().for_each(|line| new.keep(line));
    appended.into_iter().for_each(|line| new.add(line));
    if !body.is_empty() && !body.ends_with(b"\n") {
        new.bytes.truncate(without_ending(&new.bytes).len());
    }
    Ok((new.bytes, is_loose))
}

struct New<'a> {
    bytes: Vec<u8>,
    ending: &'a [u8],
    /// The old file's last line may have no ending.
    is_mid_line: bool,
}

impl New<'_> {
    fn keep(&mut self, line: &[u8]) {
        self.bytes.extend(line);
        self.is_mid_line = !line.ends_with(b"\n");
    }

    fn add(&mut self, line: &str) {
        if std::mem::take(&mut self.is_mid_line) {
            self.bytes.extend(self.ending);
        }
        self.bytes.extend(line.as_bytes());
        self.bytes.extend(self.ending);
    }
}

fn without_ending(line: &[u8]) -> &[u8] {
    line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n")).unwrap_or(line)
}

type Steps<'a> = [(Kind, &'a str)];

fn trimmed<'h, 'a>(hunk: &'h Hunk<'a>) -> &'h Steps<'a> {
    &hunk.lines[..hunk.lines.len() - hunk.trailing_blanks]
}

fn old_side<'a>(steps: &Steps<'a>) -> Vec<&'a str> {
    steps.iter().filter(|(kind, _)| *kind != Kind::Added).map(|(_, line)| *line).collect()
}

/// A hunk's first line in the file, its steps that apply there, and the form in which it matched.
type Placed<'h, 'a> = (usize, &'h Steps<'a>, usize);

/// The one place for `hunk` from line `from` on. Its `@@` line may stand in several, if only one of them
/// leads to a match.
fn place<'h, 'a>(
    lines: &[&[u8]],
    from: usize,
    hunk: &'h Hunk<'a>,
    only_adds: bool,
) -> Result<Placed<'h, 'a>, String> {
    let Some((outer, inner)) = hunk.anchors.split_first() else {
        return locate(lines, from, hunk);
    };
    let unclear = |anchor: &str| {
        format!(
            "the line after `@@` stands in several places. Add context, or a `@@` line above it: {anchor:.200}"
        )
    };
    let anchors = anchor_places(lines, from, outer)?;
    if anchors.len() > MAX_ANCHOR_PLACES {
        return Err(unclear(outer));
    }
    let below = |above: usize, anchor: &&str| {
        // Where indents show no block, the nearest line is meant.
        let end = Some(block_end(lines, above)).filter(|&end| end > above + 1);
        match anchor_places(&lines[..end.unwrap_or(lines.len())], above + 1, anchor)?[..] {
            [_, _, ..] if end.is_some() => Err(unclear(anchor)),
            ref all => Ok(all[0]),
        }
    };
    let place_after = |anchor: usize| {
        let start = inner.iter().try_fold(anchor, below)? + 1;
        if only_adds { Ok((start, trimmed(hunk), 0)) } else { locate(lines, start, hunk) }
    };
    let outcomes: Vec<_> = anchors.into_iter().map(place_after).collect();
    let mut found = outcomes.iter().flatten();
    match found.next() {
        Some(first) if found.any(|other| other.0 != first.0) => Err(unclear(outer)),
        Some(&first) => Ok(first),
        None => outcomes[0].clone(),
    }
}

/// At least one, from line `from` on.
fn anchor_places(lines: &[&[u8]], from: usize, anchor: &str) -> Result<Vec<usize>, String> {
    let mut all = FORMS.iter().map(|form| places(lines, from, &[anchor], false, *form));
    let found = all.find(|places| !places.is_empty());
    found.ok_or_else(|| format!("the line after `@@` was not found: {anchor:.200}"))
}

/// Where the block ends that line `head` opens, by the indents.
fn block_end(lines: &[&[u8]], head: usize) -> usize {
    let indent = |line: &[u8]| line.len() - line.trim_ascii_start().len();
    let ends = |at: &usize| {
        !lines[*at].trim_ascii().is_empty() && indent(lines[*at]) <= indent(lines[head])
    };
    (head + 1..lines.len()).find(ends).unwrap_or(lines.len())
}

fn locate<'h, 'a>(
    lines: &[&[u8]],
    start: usize,
    hunk: &'h Hunk<'a>,
) -> Result<Placed<'h, 'a>, String> {
    let found = FORMS.iter().enumerate().find_map(|(looseness, form)| {
        [&hunk.lines[..], trimmed(hunk)].into_iter().find_map(|steps| {
            let places = places(lines, start, &old_side(steps), hunk.ends_file, *form);
            (!places.is_empty()).then_some((places, steps, looseness))
        })
    });
    let old = old_side(&hunk.lines);
    match found {
        Some((places, steps, looseness)) => {
            let chosen = match hunk.line_number {
                _ if places.len() == 1 => places.first(),
                Some(number) => places.iter().find(|&&at| at + 1 == number),
                None if hunk.anchors.is_empty() || looseness > 0 => None,
                // It stands right under its `@@` line, or alone in the block that this opens.
                None => {
                    let block = start..block_end(lines, start - 1);
                    let is_alone = block.contains(&places[0]) && !block.contains(&places[1]);
                    places.first().filter(|&&at| at == start || is_alone)
                }
            };
            let how = if looseness == 0 { "in" } else { "only loosely in" };
            let unclear = || {
                format!(
                    "these lines match {how} {} places. Add context:\n{:.1000}",
                    places.len(),
                    old.join("\n")
                )
            };
            chosen.map(|&at| (at, steps, looseness)).ok_or_else(unclear)
        }
        None => Err(format!(
            "these lines were not found{}:\n{:.1000}\n{}",
            if start > 0 { " after the previous hunk or `@@` line" } else { "" },
            old.join("\n"),
            nearest(lines, &old)
        )),
    }
}

/// Where `wanted` stands in this form, from line `start` on.
fn places(lines: &[&[u8]], start: usize, wanted: &[&str], at_end: bool, form: Form) -> Vec<usize> {
    let Some(last) = lines.len().checked_sub(wanted.len()) else { return Vec::new() };
    let wanted: Vec<_> = wanted.iter().map(|line| form(line.as_bytes())).collect();
    let fits = |at: &usize| lines[*at..].iter().zip(&wanted).all(|(own, old)| form(own) == *old);
    (if at_end { last.max(start) } else { start }..=last).filter(fits).collect()
}

/// The text of each step, with the indents of the file where the patch has others.
fn indented(steps: &Steps<'_>, place: &[&[u8]]) -> Result<Vec<String>, String> {
    let old = old_side(steps);
    let own: Vec<_> = place[..old.len()].iter().map(|line| String::from_utf8_lossy(line)).collect();
    let pairs: Vec<_> = old.into_iter().zip(own.iter().map(AsRef::as_ref)).collect();
    let indent =
        |line: &str| line.chars().take_while(char::is_ascii_whitespace).collect::<String>();
    let agrees = pairs.iter().all(|(old, own)| old.trim().is_empty() || indent(old) == indent(own));
    let fitted = |(_, line): &(Kind, &str)| match agrees {
        true => Some((*line).to_owned()),
        false => reindent(line, &pairs),
    };
    let texts = steps.iter().map(fitted).collect::<Option<_>>();
    texts.filter(|_| agrees || keeps_shape(&pairs)).ok_or_else(|| {
        format!("a hunk matches only with other indents. Copy them from:\n{:.2000}", own.join("\n"))
    })
}

fn plain_typography(line: &[u8]) -> Cow<'_, [u8]> {
    let plain = |character| match character {
        '\u{2010}'..='\u{2015}' | '\u{2212}' => '-',
        '\u{2018}'..='\u{201b}' => '\'',
        '\u{201c}'..='\u{201f}' => '"',
        '\u{a0}' | '\u{2002}'..='\u{200a}' | '\u{202f}' | '\u{205f}' | '\u{3000}' => ' ',
        other => other,
    };
    match str::from_utf8(line) {
        Ok(text) if !text.is_ascii() => {
            Vec::from(text.chars().map(plain).collect::<String>().trim()).into()
        }
        _ => line.trim_ascii().into(),
    }
}
