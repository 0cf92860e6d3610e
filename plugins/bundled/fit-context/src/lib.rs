//! Keeps the system message and the tools within half of the context.
//!
//! Descriptions are shortened first. If that is not enough, some tools are deferred: the model is told their names, can
//! search them, and calls them through a tool of ours. All of it depends only on how the conversation opens.

mod choice;
mod deferred;
mod shortening;

use std::collections::BTreeSet;

use forgeguard_plugin::{
    About, Call, Edit, Need, Phase, Plugin, Preparation, Preparer, RunsOn, Source, ToolSpec,
    Trigger, Turn, Validator, Verdict, note, settings,
};

use self::choice::{Budget, Settings};
use self::shortening::{LEVELS, bytes};

const BYTES_PER_TOKEN: f64 = 3.5;

struct FitContext;

impl Plugin for FitContext {
    fn about() -> Result<About, String> {
        settings::<Settings>()?;
        // As a validator it comes before `repair`, which then mends the calls that it has unwrapped.
        let about = forgeguard_plugin::about!()
            .order(290)
            .trigger(Trigger::Crowded)
            .needs(Need::Conversation);
        Ok(about.phase(Phase::Repair).runs_on(RunsOn::InternalCalls))
    }
}

fn offered(turn: &Turn) -> Vec<ToolSpec> {
    let mut seen = BTreeSet::new();
    turn.tool_names()
        .iter()
        .filter(|name| seen.insert(*name))
        .filter_map(|name| turn.tool(name))
        .collect()
}

impl Preparer for FitContext {
    fn prepare(input: &Preparation, turn: &Turn) -> Vec<Edit> {
        // A workflow has its own budget for tools, and Anthropic its own deferral.
        let facts = turn.facts();
        if facts.workflow.is_some() || input.backend.kind == "anthropic" {
            return Vec::new();
        }
        let (tools, messages) = (offered(turn), turn.messages(None));
        let opening = &messages
            [..messages.iter().take_while(|message| message.source != Source::Model).count()];
        let said_by = |source| {
            opening
                .iter()
                .filter(move |message| message.source == source)
                .map(|message| &*message.text)
        };
        let context = (input.backend.context_tokens.unwrap_or(0) as f64 * BYTES_PER_TOKEN) as usize;
        let budget = Budget::new(context, said_by(Source::System).map(str::len).sum());

        let mut shown = tools.clone();
        for level in LEVELS {
            if budget.holds(shown.iter().map(bytes).sum()) {
                break;
            }
            shown = tools.iter().map(|tool| level.apply(tool)).collect();
        }
        let mut edits = Vec::new();
        let mut is_described = vec![true; tools.len()];
        if !budget.holds(shown.iter().map(bytes).sum()) {
            let task = said_by(Source::User).next_back().unwrap_or_default();
            is_described =
                budget.choose(&shown, task, &facts.chosen_tools, &settings().unwrap_or_default());
            let names = tools
                .iter()
                .zip(&is_described)
                .filter(|(_, is_described)| !**is_described)
                .map(|(tool, _)| &*tool.name);
            edits =
                deferred::defer(&names.collect::<Vec<_>>(), budget.for_names(), &messages, turn);
        }
        let changed = tools
            .iter()
            .zip(shown)
            .zip(is_described)
            .filter(|((tool, short), is_described)| *is_described && *tool != short);
        let shortened: Vec<_> = changed
            .map(|((_, short), _)| Edit::ReplaceTool {
                name: short.name,
                description: Some(short.description),
                parameters: Some(short.parameters).filter(serde_json::Value::is_object),
            })
            .collect();
        if !shortened.is_empty() {
            note("shortened-tools", &shortened.len().to_string());
        }
        edits.extend(shortened);
        edits
    }
}

impl Validator for FitContext {
    fn validate(_: &str, calls: Vec<Call>, turn: &Turn) -> Verdict {
        deferred::answer(calls, turn)
    }
}

forgeguard_plugin::export!(FitContext: Preparer, Validator);
