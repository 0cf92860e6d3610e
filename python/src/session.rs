//! Puts the tools' questions to Python's `ToolSession`.

use std::sync::Arc;

use forgeguard::{Consent, Plan, Proposal, Question, ToolSession, async_trait};
use serde_json::{Value, json};

use crate::job::Link;

pub(crate) struct PythonSession {
    pub(crate) link: Arc<Link>,
    /// Asked for beforehand, since tools cannot wait for it.
    pub(crate) tokens_remaining: Option<u64>,
}

impl PythonSession {
    async fn decide(&self, proposal: &Proposal) -> Consent {
        let yes = self.link.ask::<bool>("proposal", json!(proposal)).await;
        yes.map_or(Consent::Unasked, Consent::from)
    }
}

#[async_trait]
impl ToolSession for PythonSession {
    async fn approve(&self, proposal: &Proposal) -> Consent {
        self.decide(proposal).await
    }

    async fn consent(&self, proposal: &Proposal) -> Consent {
        self.decide(proposal).await
    }

    async fn ask(&self, question: &Question) -> Option<String> {
        self.link.ask("question", json!(question)).await
    }

    async fn update_plan(&self, plan: &Plan) {
        self.link.ask::<Value>("plan", json!(plan)).await;
    }

    fn tokens_remaining(&self) -> Option<u64> {
        self.tokens_remaining
    }

    async fn new_context(&self) -> bool {
        self.link.ask("new_context", Value::Null).await == Some(true)
    }
}
