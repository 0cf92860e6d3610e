//! The session that a run's tools see. The run answers for the context, and the user's for the rest.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use forgeguard_tools::{Consent, Plan, Proposal, Question, ToolSession};

use super::tracking::Tracking;

pub(super) struct ContextSession {
    pub(super) user: Arc<dyn ToolSession>,
    pub(super) approves: bool,
    pub(super) tracking: Option<Arc<Tracking>>,
    pub(super) tokens_remaining: Option<u64>,
    pub(super) wants_new_context: Arc<AtomicBool>,
}

impl ContextSession {
    async fn decided(&self, decision: impl Future<Output = Consent>) -> Consent {
        match &self.tracking {
            Some(tracking) => tracking.paused_for(decision).await,
            None => decision.await,
        }
    }
}

#[async_trait]
impl ToolSession for ContextSession {
    async fn approve(&self, proposal: &Proposal) -> Consent {
        if self.approves { Consent::Given } else { self.decided(self.user.approve(proposal)).await }
    }

    async fn consent(&self, proposal: &Proposal) -> Consent {
        self.decided(self.user.consent(proposal)).await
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
