//! The session that a run's tools see. The run answers for the context, and the user's for the rest.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use forgeguard_tools::{Consent, Plan, Proposal, Question, ToolSession};

pub(super) struct ContextSession {
    pub(super) user: Arc<dyn ToolSession>,
    pub(super) approves: bool,
    pub(super) tokens_remaining: Option<u64>,
    pub(super) wants_new_context: Arc<AtomicBool>,
}

#[async_trait]
impl ToolSession for ContextSession {
    async fn approve(&self, proposal: &Proposal) -> Consent {
        if self.approves { Consent::Given } else { self.user.approve(proposal).await }
    }

    async fn consent(&self, proposal: &Proposal) -> Consent {
        self.user.consent(proposal).await
    }

    async fn ask(&self, question: &Question) -> Option<String> {
        self.user.ask(question).await
    }

    async fn update_plan(&self, plan: &Plan) {
        self.user.update_plan(plan).await;
    }

    fn tokens_remaining(&self) -> Option<u64> {
        self.tokens_remaining.or_else(|| self.user.tokens_remaining())
    }

    async fn new_context(&self) -> bool {
        self.wants_new_context.store(true, Ordering::Relaxed);
        true
    }
}
