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
        let start = hunk.anchors.iter().try_fold(copied, |from, anchor| {
            let found = places(&lines, from, &[anchor], false).map(|(places, _)| places[0] + 1);
            found.ok_or_else(|| format!("the line after `@@` was not found: {anchor:.200}"))
        })?;
        if hunk.lines.iter().all(|(kind, _)| *kind == Kind::Added) {
            appended.extend(hunk.lines.iter().map(|(_, line)| *line));
            continue;
        }
        let (at, steps, looseness) = locate(&lines, start, hunk)?;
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

fn old_side<'a>(steps: &Steps<'a>) -> Vec<&'a str> {
    steps.iter().filter(|(kind, _)| *kind != Kind::Added).map(|(_, line)| *line).collect()
}

/// The hunk's first line in the file, its steps that apply there, and the form in which it matched.
fn locate<'h, 'a>(
    lines: &[&[u8]],
    start: usize,
    hunk: &'h Hunk<'a>,
) -> Result<(usize, &'h Steps<'a>, usize), String> {
    // Empty lines at its end may only part it from the next section.
    let blanks = hunk.lines.iter().rev().take_while(|step| **step == (Kind::Kept, "")).count();
    let readings = [&hunk.lines[..], &hunk.lines[..hunk.lines.len() - blanks]];
    let found = readings
        .into_iter()
        .find_map(|steps| Some((places(lines, start, &old_side(steps), hunk.ends_file)?, steps)));
    let old = old_side(&hunk.lines);
    match found {
        Some(((places, form), steps)) if form == 0 || places.len() == 1 => {
            Ok((places[0], steps, form))
        }
        Some(((places, _), _)) => Err(format!(
            "these lines match nowhere exactly, and loosely in {} places:\n{:.1000}",
            places.len(),
            old.join("\n")
        )),
        None => Err(format!(
            "these lines were not found{}:\n{:.1000}\n{}",
            if start > 0 { " after the previous hunk or `@@` line" } else { "" },
            old.join("\n"),
            nearest(lines, &old)
        )),
    }
}

/// Where `wanted` stands from line `start` on, in the strictest form in which it stands anywhere.
fn places(
    lines: &[&[u8]],
    start: usize,
    wanted: &[&str],
    at_end: bool,
) -> Option<(Vec<usize>, usize)> {
    let last = lines.len().checked_sub(wanted.len()).filter(|_| !wanted.is_empty())?;
    let first = if at_end { last.max(start) } else { start };
    FORMS.iter().enumerate().find_map(|(index, form)| {
        let wanted: Vec<_> = wanted.iter().map(|line| form(line.as_bytes())).collect();
        let fits =
            |at: &usize| lines[*at..].iter().zip(&wanted).all(|(own, old)| form(own) == *old);
        let places: Vec<_> = (first..=last).filter(fits).collect();
        (!places.is_empty()).then_some((places, index))
    })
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
