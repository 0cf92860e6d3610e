//! Reads the patch format.

use std::iter::Peekable;

const MAX_SECTIONS: usize = 256;

pub(super) struct Section<'a> {
    pub(super) path: &'a str,
    pub(super) action: Action<'a>,
}

impl<'a> Section<'a> {
    /// All that it changes.
    pub(super) fn paths(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        let target = if let Action::Update { move_to, .. } = self.action { move_to } else { None };
        std::iter::once(self.path).chain(target)
    }
}

pub(super) enum Action<'a> {
    Add(String),
    Delete,
    Update { move_to: Option<&'a str>, hunks: Vec<Hunk<'a>> },
}

#[derive(Default)]
pub(super) struct Hunk<'a> {
    /// Lines to pass first, each after the one before.
    pub(super) anchors: Vec<&'a str>,
    pub(super) lines: Vec<(Kind, &'a str)>,
    pub(super) ends_file: bool,
    /// The empty lines at its end, which may only part it from the next section.
    pub(super) trailing_blanks: usize,
    /// From 1, if it has the head of a unified diff.
    pub(super) line_number: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Kept,
    Removed,
    Added,
}

/// With its number.
type Line<'a> = (usize, &'a str);

pub(super) fn parse(patch: &str) -> Result<Vec<Section<'_>>, String> {
    let all: Vec<Line<'_>> =
        (1..).zip(patch.trim_start_matches('\u{feff}').trim_end().lines()).collect();
    let mut body = &all[all.iter().take_while(|(_, line)| line.trim().is_empty()).count()..];
    if let [(_, first), inner @ .., (_, last)] = body
        && first.split_once("<<").is_some_and(|(program, end)| {
            ["", "apply_patch", "applypatch"].contains(&program.trim())
                && end.trim().trim_matches(['\'', '"']) == last.trim()
        })
    {
        body = inner;
    }
    let inner = match body {
        [(_, first), inner @ .., (_, last)]
            if first.trim() == "*** Begin Patch" && last.trim() == "*** End Patch" =>
        {
            inner
        }
        _ => {
            return Err(
                "A patch starts with `*** Begin Patch` and ends with `*** End Patch`.".into()
            );
        }
    };
    let mut lines = inner.iter().copied().peekable();
    lines.next_if(|(_, line)| header(line, "Environment ID").is_some());
    let mut sections = Vec::new();
    while let Some((number, line)) = lines.find(|(_, line)| !line.trim().is_empty()) {
        let (path, action) = if let Some(path) = header(line, "Add File") {
            let added = std::iter::from_fn(|| lines.next_if(|(_, line)| line.starts_with('+')));
            (path, Action::Add(added.flat_map(|(_, line)| [&line[1..], "\n"]).collect()))
        } else if let Some(path) = header(line, "Delete File") {
            (path, Action::Delete)
        } else if let Some(path) = header(line, "Update File") {
            (path, update(number, &mut lines)?)
        } else {
            return Err(format!(
                "Line {number} of the patch is no `*** Add File: `, `*** Delete File: ` or `*** Update File: `, \
                 and each line of an added file starts with `+`."
            ));
        };
        sections.push(Section { path, action });
    }
    match sections.len() {
        1..=MAX_SECTIONS => Ok(sections),
        _ => Err(format!("A patch must name 1 to {MAX_SECTIONS} files.")),
    }
}

fn header<'a>(line: &'a str, name: &str) -> Option<&'a str> {
    let value = line.trim().strip_prefix("*** ")?.strip_prefix(name)?.strip_prefix(':')?;
    Some(value.trim()).filter(|value| !value.is_empty())
}

fn update<'a>(
    start: usize,
    lines: &mut Peekable<impl Iterator<Item = Line<'a>>>,
) -> Result<Action<'a>, String> {
    let move_to = lines.peek().and_then(|(_, line)| header(line, "Move to"));
    lines.next_if(|_| move_to.is_some());
    let (mut hunks, mut hunk, mut has_head) = (Vec::new(), Hunk::default(), false);
    let is_end_mark = |line: &str| line.trim_end() == "*** End of File";
    while let Some((number, line)) =
        lines.next_if(|(_, line)| !line.starts_with("*** ") || is_end_mark(line))
    {
        let (mark, rest) = line.split_at(line.ceil_char_boundary(1));
        match mark {
            "@" if line.starts_with("@@") => {
                if !hunk.lines.is_empty() {
                    hunks.push(std::mem::take(&mut hunk));
                }
                let text = line[2..].strip_prefix(' ').unwrap_or(&line[2..]);
                hunk.line_number = line_number(text);
                hunk.anchors.extend(
                    Some(text).filter(|text| !text.trim().is_empty() && hunk.line_number.is_none()),
                );
                has_head = true;
            }
            "*" if is_end_mark(line) => hunk.ends_file = true,
            "" if hunk.ends_file || hunk.lines.is_empty() && !has_head => {}
            "" | " " => hunk.lines.push((Kind::Kept, rest)),
            "-" => hunk.lines.push((Kind::Removed, rest)),
            "+" => hunk.lines.push((Kind::Added, rest)),
            _ => {
                return Err(format!(
                    "Line {number} of the patch must start with a space, `-`, `+` or `@@`."
                ));
            }
        }
        hunk.trailing_blanks = if line.is_empty() && !hunk.ends_file {
            (hunk.trailing_blanks + 1).min(hunk.lines.len())
        } else {
            0
        };
    }
    hunks.extend(Some(hunk).filter(|hunk| !hunk.lines.is_empty()));
    if hunks.is_empty() && move_to.is_none() {
        return Err(format!("The update at line {start} of the patch has no lines."));
    }
    Ok(Action::Update { move_to, hunks })
}

/// The 3 of `-3,2 +3,4 @@`.
fn line_number(head: &str) -> Option<usize> {
    let (ranges, _) = head.strip_prefix('-')?.split_once("@@")?;
    ranges.split([',', ' ']).next()?.parse().ok()
}
