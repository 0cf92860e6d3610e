//! Tells the model today's date, without which it guesses the year of "next Friday".
//!
//! The date ends the system message and has no time of day, so the backend's prompt cache lasts until midnight.

use forgeguard_plugin::{About, Edit, Need, Plugin, Preparation, Preparer, Source, Trigger, Turn};

struct CurrentDate;

impl Plugin for CurrentDate {
    fn about() -> Result<About, String> {
        Ok(forgeguard_plugin::about!()
            .description("Tells the model today's date")
            .needs(Need::Conversation)
            .trigger(Trigger::Tools))
    }
}

impl Preparer for CurrentDate {
    fn prepare(_: &Preparation, turn: &Turn) -> Vec<Edit> {
        let text = format!("Today is {} (UTC).", jiff::Timestamp::now().strftime("%A, %F"));
        // Many chat templates allow only one system message.
        vec![match turn.messages(None).first().filter(|first| first.source == Source::System) {
            Some(system) => Edit::replace_text(system.index, format!("{}\n\n{text}", system.text)),
            None => Edit::AddMessage { source: Source::System, text, before: Some(0) },
        }]
    }
}

forgeguard_plugin::export!(CurrentDate: Preparer);
