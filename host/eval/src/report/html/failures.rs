//! The failed runs, each with its cause and its conversation.

use forgeguard_core::Source;
use maud::{Markup, html};

use super::name;
use crate::Row;
use crate::report::failures::Failure;
use crate::transcript::Line;

/// Those of one scenario.
pub(super) fn failures(id: &str, failures: &[&Failure<'_>]) -> Markup {
    html! {
        @if let Some(first) = failures.first() {
            h4 id=(id) { (name(first.scenario)) }
            @for failure in failures { (same_cause(failure)) }
        }
    }
}

fn same_cause(Failure { arm, verdict, cause, rows, .. }: &Failure<'_>) -> Markup {
    let runs = if rows.len() == 1 { "run" } else { "runs" };
    html! {
        details.failure {
            summary {
                b { (name(arm)) } " "
                span.muted { (rows.len()) " " (runs) " " (verdict.name()) } " "
                span.cause { (cause) }
            }
            @if let Some(row) = rows.iter().find(|row| !row.solution.is_empty()) {
                details {
                    summary { "The calls of a correct run" }
                    @for call in &row.solution { pre.call { (call) } }
                }
            }
            @for (at, row) in rows.iter().enumerate() {
                details open[at == 0] { summary { "Seed " (row.key.seed) } (conversation(row)) }
            }
        }
    }
}

fn conversation(row: &Row) -> Markup {
    html! {
        @if row.conversation.is_empty() {
            p.muted { "The results file has no conversation for this run." }
        } @else {
            dl.conversation { @for said in &row.conversation.0 { (line(said)) } }
        }
    }
}

fn line(Line { from, plugin, reasoning, text, calls, is_error }: &Line) -> Markup {
    let speaker = match from {
        Source::System => "System",
        Source::User => "User",
        Source::Model => "Model",
        Source::Tool if *is_error => "Tool error",
        Source::Tool => "Tool",
        Source::Guard => "Notice",
    };
    html! {
        @if let Some(plugin) = plugin {
            dd.muted { b { (plugin) } " " (text) }
        } @else {
            dt.error[*is_error] { (speaker) }
            dd.model[*from == Source::Model] {
                @if !reasoning.is_empty() { details { summary { "Reasoning" } pre { (reasoning) } } }
                @if *from == Source::Tool {
                    @for call in calls { p.muted { (call) } }
                    pre { (text) }
                } @else {
                    @if !text.trim().is_empty() { pre { (text) } }
                    @for call in calls { pre.call { (call) } }
                    @if text.trim().is_empty() && calls.is_empty() { p.muted { "No text and no call." } }
                }
            }
        }
    }
}
