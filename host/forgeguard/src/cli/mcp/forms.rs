//! The user of an MCP host, as the tools' session.

use async_trait::async_trait;
use forgeguard_mcp::Person;
use serde_json::{Value, json};

use crate::cli::terminal::inert;
use crate::{Consent, Proposal, Question, ToolSession};

pub(super) struct Forms {
    pub(super) person: Person,
    pub(super) says_yes: bool,
}

/// A host that accepts every form leaves it unticked.
fn checkbox(title: &str) -> Value {
    json!({"type": "boolean", "title": title, "default": false})
}

#[async_trait]
impl ToolSession for Forms {
    async fn approve(&self, proposal: &Proposal) -> Consent {
        let is_approved =
            proposal.lasting().is_some_and(|(key, _)| self.person.approved().contains(&key));
        if self.says_yes || is_approved { Consent::Given } else { self.consent(proposal).await }
    }

    async fn consent(&self, proposal: &Proposal) -> Consent {
        if !self.person.is_there() {
            return Consent::Unasked;
        }
        let (mut fields, lasting) = (json!({"allow": checkbox("Allow this")}), proposal.lasting());
        if let Some((_, covered)) = &lasting {
            fields["always"] = checkbox(&format!("Allow {covered} for the rest of this session"));
        }
        let form =
            self.person.fill_in(&inert(&proposal.to_string()), fields).await.unwrap_or_default();
        match lasting.filter(|_| form["always"] == true) {
            Some((key, _)) => {
                self.person.approved().insert(key);
                Consent::Given
            }
            None => (form["allow"] == true).into(),
        }
    }

    async fn ask(&self, question: &Question) -> Option<String> {
        // MCP forbids asking for a secret in a form.
        if question.is_secret || !self.person.is_there() {
            return None;
        }
        let mut field = json!({"type": "string", "title": inert(&question.header)});
        if !question.options.is_empty() && !question.is_other {
            field["enum"] = question.options.iter().map(|option| &*option.label).collect();
        }
        let options = question
            .options
            .iter()
            .map(|option| format!("\n- {}: {}", option.label, option.description));
        let message =
            format!("The model asks: {}{}", question.question, options.collect::<String>());
        let form = self.person.fill_in(&inert(&message), json!({"answer": field})).await?;
        form["answer"].as_str().map(str::to_owned)
    }
}
