//! A preparer that makes the edits in the request's parameter `edits`, and hides the word `swordfish`.

use forgeguard_plugin::{About, Edit, Need, Plugin, Preparation, Preparer, Source, Trigger, Turn};
use serde_json::{Value, json};

struct Editor;

impl Plugin for Editor {
    fn about() -> Result<About, String> {
        Ok(About::new("editor")
            .needs(Need::Conversation)
            .trigger(Trigger::Parameter("edits".into()))
            .trigger(Trigger::Text("swordfish".into()))
            .trigger(Trigger::Tool("report_backend".into())))
    }
}

impl Preparer for Editor {
    fn prepare(input: &Preparation, turn: &Turn) -> Vec<Edit> {
        let asked = input.parameters.get("edits").cloned().unwrap_or(json!([]));
        test_guests::misbehave("@preparer", asked.as_str().unwrap_or_default());
        let mut edits: Vec<Edit> = serde_json::from_value(asked).unwrap_or_default();
        edits.push(Edit::SetParameter { name: "edits".into(), value: Value::Null });
        for message in
            turn.messages(None).iter().filter(|message| message.text.contains("swordfish"))
        {
            edits.push(Edit::replace_text(message.index, message.text.replace("swordfish", "***")));
        }
        if turn.tool("report_backend").is_some() {
            let backend = &input.backend;
            let text = format!("{} {} {:?}", backend.kind, backend.model, backend.context_tokens);
            edits.push(Edit::AddMessage { source: Source::System, text, before: Some(0) });
        }
        edits
    }
}

forgeguard_plugin::export!(Editor: Preparer);
