//! The report for a terminal, and as Markdown.

use super::failures::Failure;
use super::{METHOD, Report, Section, Table};

/// In a terminal, more would push the scores out of sight.
const MAX_PLAIN_FAILURES: usize = 10;

impl Report<'_> {
    /// With aligned columns.
    pub fn plain(&self) -> String {
        let section = |section: &Section<'_>| {
            let title = format!("{} ({})\n", section.model, section.settings);
            [title, aligned(&section.by_scenario())]
                .into_iter()
                .chain(commonest_failures(section))
                .chain([aligned(&section.by_arm())])
                .chain(
                    section.headline().into_iter().chain(section.routing()).map(|line| line + "\n"),
                )
                .collect::<Vec<_>>()
                .join("\n")
        };
        self.0.iter().map(section).collect::<Vec<_>>().join("\n")
    }

    /// For GitHub.
    pub fn markdown(&self) -> String {
        let mut blocks = vec!["# Evaluation\n".to_owned()];
        for section in &self.0 {
            blocks.extend([
                format!("## {}\n", escaped(section.model)),
                format!("Settings: {}.\n", escaped(section.settings)),
            ]);
            blocks.extend(section.headline().map(|line| escaped(&line) + "\n"));
            blocks.extend(section.routing().iter().map(|line| escaped(line) + "\n"));
            blocks.extend([piped(&section.by_arm()), piped(&section.by_scenario())]);
            let item = |failure: &Failure<'_>| format!("- {}\n", escaped(&failure.to_string()));
            let failures: String = section.failures().iter().map(item).collect();
            blocks.extend(
                (!failures.is_empty()).then(|| format!("### Why runs failed\n\n{failures}")),
            );
        }
        blocks.push(format!("{METHOD}\n"));
        blocks.join("\n")
    }
}

fn commonest_failures(section: &Section<'_>) -> Option<String> {
    let failures = section.failures();
    let lines = failures.iter().take(MAX_PLAIN_FAILURES).map(|failure| format!("  {failure}\n"));
    let title = "The commonest failures (--html has all, with their conversations)";
    (!failures.is_empty()).then(|| format!("{title}\n{}", lines.collect::<String>()))
}

fn aligned(table: &Table) -> String {
    let width =
        |column: usize| table.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<_> = (0..table[0].len()).map(width).collect();
    let line = |row: &Vec<String>| {
        let figures =
            row.iter().zip(&widths).skip(1).map(|(cell, width)| format!("  {cell:>width$}"));
        format!("{:1$}{2}\n", row[0], widths[0], figures.collect::<String>())
    };
    table.iter().map(line).collect()
}

fn piped(table: &Table) -> String {
    let line = |row: &Vec<String>| {
        format!("| {} |\n", row.iter().map(|cell| escaped(cell)).collect::<Vec<_>>().join(" | "))
    };
    let rule = format!("| --- |{}\n", " ---: |".repeat(table[0].len() - 1));
    [line(&table[0]), rule].into_iter().chain(table[1..].iter().map(line)).collect()
}

/// A model's name comes from its server.
fn escaped(text: &str) -> String {
    let escape = |character: char| match character {
        '\\' | '`' | '*' | '_' | '[' | ']' | '<' | '>' | '|' | '&' | '~' | '#' => {
            format!("\\{character}")
        }
        _ if character.is_control() => " ".to_owned(),
        _ => character.to_string(),
    };
    text.chars().map(escape).collect()
}
