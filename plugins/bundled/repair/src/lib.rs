//! Mends calls that fail their schema, where only one reading remains.
//!
//! A valid call is never touched. One that is still invalid afterwards goes back to the model,
//! which then hears only of the faults that are left.

mod aliases;
mod arguments;
mod framing;
mod json_reply;

use forgeguard_plugin::{About, Call, Phase, Plugin, RunsOn, Turn, Validator, Verdict, note};
use forgeguard_syntax::Tools;
use serde_json::Value;

/// What was mended, for the record.
pub type Notes = Vec<(&'static str, String)>;

/// The calls that `call` stands for. `is_valid` judges a name and arguments exactly.
pub fn repair(
    call: &Call,
    tools: &Tools<'_>,
    is_valid: &dyn Fn(&Call) -> bool,
    notes: &mut Notes,
) -> Vec<Call> {
    let mut repaired = Vec::new();
    for mut call in framing::rejoin(call, tools, notes) {
        if let Some(name) = tools.resolve(&call.name).filter(|name| *name != call.name) {
            notes.push(("name", format!("the name `{}` to `{name}`", call.name)));
            call.name = name.to_owned();
        }
        let objects = (!is_valid(&call)).then(|| framing::decode(&call.arguments, tools, notes));
        let Some(objects) = objects.flatten() else {
            repaired.push(call);
            continue;
        };
        for mut arguments in objects {
            let with = |arguments: &Value| {
                let mut call = call.clone();
                call.arguments = arguments.to_string();
                call
            };
            arguments::mend(
                &mut arguments,
                &call.name,
                tools,
                &|value| is_valid(&with(value)),
                notes,
            );
            repaired.push(with(&arguments));
        }
    }
    repaired
}

struct Repair;

impl Plugin for Repair {
    fn about() -> Result<About, String> {
        forgeguard_plugin::settings::<aliases::Settings>()?.check()?;
        Ok(forgeguard_plugin::about!()
            .order(300)
            .json_replies()
            .phase(Phase::Repair)
            .runs_on(RunsOn::InvalidCalls))
    }
}

impl Validator for Repair {
    fn validate(_: &str, calls: Vec<Call>, turn: &Turn) -> Verdict {
        let (tools, mut notes) = (Tools::of(turn), Notes::new());
        let is_valid = |call: &Call| turn.check(call).is_empty();
        let mut repaired = Vec::new();
        for call in &calls {
            if call.name == "reply"
                && turn.tool(&call.name).is_some_and(|tool| tool.meta.contains_key("json-reply"))
            {
                repaired.push(
                    json_reply::repair(call, &tools, &is_valid, &mut notes).unwrap_or(call.clone()),
                );
                continue;
            }
            for call in repair(call, &tools, &is_valid, &mut notes) {
                match aliases::renamed(&call, &tools, turn, &mut notes) {
                    Some(call) => repaired.extend(repair(&call, &tools, &is_valid, &mut notes)),
                    None => repaired.push(call),
                }
            }
        }
        if notes.is_empty() && !repaired.iter().all(is_valid) {
            return Verdict::Accept;
        }
        for (code, message) in notes {
            note(code, &message);
        }
        Verdict::Rewrite(repaired)
    }
}

forgeguard_plugin::export!(Repair: Validator);
