//! Keeps lines that start with `PRIVATE:` from the model.

use forgeguard_plugin::{About, Edit, Message, Need, Plugin, Preparation, Preparer, Trigger, Turn};

const MARK: &str = "PRIVATE:";

struct Private;

impl Plugin for Private {
    fn about() -> Result<About, String> {
        Ok(forgeguard_plugin::about!()
            .description("Keeps lines that start with PRIVATE: from the model")
            .needs(Need::Conversation)
            .trigger(Trigger::Text(MARK.into())))
    }
}

impl Preparer for Private {
    fn prepare(_: &Preparation, turn: &Turn) -> Vec<Edit> {
        let without_private_lines = |message: &Message| {
            let lines: Vec<_> =
                message.text.split('\n').filter(|line| !line.starts_with(MARK)).collect();
            Edit::replace_text(message.index, lines.join("\n"))
        };
        turn.messages(None)
            .iter()
            .filter(|message| message.text.contains(MARK))
            .map(without_private_lines)
            .collect()
    }
}

forgeguard_plugin::export!(Private: Preparer);
