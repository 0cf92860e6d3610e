//! Shows what a model or a tool has written, and asks the person at the terminal.

use std::io::{self, IsTerminal, Write};
use std::sync::Arc;

use forgeguard_runner::Approver;
use tokio::sync::Mutex;

use crate::ToolCall;

const EXCERPT_BYTES: usize = 160;

/// `text` without the characters that could drive a terminal or reorder a line.
pub(super) fn inert(text: &str) -> String {
    let is_active = |c: char| {
        c.is_control() && !matches!(c, '\n' | '\t')
            || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    text.replace("\r\n", "\n").replace(is_active, "\u{fffd}")
}

/// The start of `text`, on one line.
pub(super) fn excerpt(text: &str) -> String {
    let end = text.floor_char_boundary(EXCERPT_BYTES);
    let start = inert(text[..end].trim()).replace(['\n', '\t'], " ");
    if end < text.len() { start + "…" } else { start }
}

pub(super) fn write_table<const N: usize>(
    head: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> io::Result<()> {
    let rows: Vec<_> = std::iter::once(head.map(String::from))
        .chain(rows.map(|row| row.map(|cell| excerpt(&cell))))
        .collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
    });
    for row in &rows {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "));
        writeln!(io::stdout(), "{}", cells.collect::<String>().trim_end())?;
    }
    Ok(())
}

/// `None` if there is nobody to ask.
pub(super) fn approver(says_yes: bool) -> Option<Approver> {
    if says_yes {
        return Some(Box::new(|_| Box::pin(async { true })));
    }
    let one_at_a_time = Arc::new(Mutex::new(()));
    let approver: Approver = Box::new(move |call| {
        let one_at_a_time = Arc::clone(&one_at_a_time);
        Box::pin(async move {
            let _turn = one_at_a_time.lock().await;
            tokio::task::spawn_blocking(move || ask(&call))
                .await
                .is_ok_and(|answer| answer.unwrap_or(false))
        })
    });
    (io::stdin().is_terminal() && io::stderr().is_terminal()).then_some(approver)
}

/// The arguments are shown whole: what is left out is where the harm would be.
fn ask(call: &ToolCall) -> io::Result<bool> {
    write!(
        io::stderr(),
        "{}\nAllow this call? [y/N] ",
        inert(&format!("{} {:#}", call.name, call.arguments))
    )?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(["y", "yes"].contains(&&*answer.trim().to_lowercase()))
}
