//! Claude Code begins its system prompt with a line that differs in each conversation. Only Anthropic reads it, and any
//! other server has to read the whole prompt again because of it.

use forgeguard_plugin::{About, Edit, Need, Plugin, Preparation, Preparer, Trigger, Turn};

const OPENING: &str = "x-anthropic-billing-header:";

struct BillingLine;

impl Plugin for BillingLine {
    fn about() -> Result<About, String> {
        Ok(forgeguard_plugin::about!()
            .order(300)
            .trigger(Trigger::SystemStart(OPENING.into()))
            .needs(Need::Conversation))
    }
}

impl Preparer for BillingLine {
    fn prepare(input: &Preparation, turn: &Turn) -> Vec<Edit> {
        if input.backend.kind == "anthropic" {
            return Vec::new();
        }
        let system = turn.messages(None).swap_remove(0).text;
        match system.split_once('\n').map_or("", |(_, rest)| rest.trim_start()) {
            "" => vec![Edit::DropMessage { index: 0 }],
            rest => vec![Edit::replace_text(0, rest)],
        }
    }
}

forgeguard_plugin::export!(BillingLine: Preparer);
