//! Puts a request in a form that its server and chat template accept, once they have refused one or are known to mistake it.
//!
//! It sees its own result again in a retry, and then changes nothing more.

mod effort;
mod rules;
mod tools;
mod turns;

use forgeguard_plugin::{About, Edit, Need, Plugin, Preparation, Preparer, Trigger, Turn, note};

use self::rules::Rule;

struct FitServer;

impl Plugin for FitServer {
    fn about() -> Result<About, String> {
        let triggers = rules::QUIRKS.into_iter().map(|(quirk, rule)| {
            let feature =
                if rule == Rule::PlainChoice { Trigger::ChosenTools } else { Trigger::Tools };
            Trigger::All(vec![Trigger::Quirk(quirk.into()), feature])
        });
        let about = forgeguard_plugin::about!()
            .order(300)
            .refusals(rules::phrases())
            .needs(Need::Conversation);
        Ok(triggers.fold(about, About::trigger))
    }
}

impl Preparer for FitServer {
    fn prepare(input: &Preparation, turn: &Turn) -> Vec<Edit> {
        let (rules, mut edits) = (rules::in_force(input), Vec::new());
        let mut add = |code: &str, more: Vec<Edit>| {
            if !more.is_empty() {
                note(code, "");
                edits.extend(more);
            }
        };
        if rules.contains(&Rule::PlainSchemas) {
            add("plain-schemas", tools::plain_schemas(input, turn));
        }
        if rules.contains(&Rule::FunctionsOnly) {
            add("custom-tools", tools::as_functions(turn));
        }
        if rules.contains(&Rule::PlainChoice) {
            add("tool-choice", tools::plain_choice(input, turn));
        }
        if rules.contains(&Rule::KnownEffort) {
            add("effort", Vec::from_iter(effort::nearest(input)));
        }
        if rules.contains(&Rule::NoThinking) {
            add("no-thinking", effort::no_thinking(input));
        }
        if rules.iter().any(|rule| rule.is_about_messages()) {
            add("reshaped-messages", turns::reshape(&turn.messages(None), &rules));
        }
        edits
    }
}

forgeguard_plugin::export!(FitServer: Preparer);
