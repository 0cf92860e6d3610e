//! How full the context is.

use forgeguard_core::Conversation;

/// Cautious, until the backend has counted a request.
const FIRST_BYTES_PER_TOKEN: f64 = 3.0;

/// Estimates tokens from bytes, at the rate of the backend's latest count.
pub(super) struct Gauge {
    pub(super) budget: Option<usize>,
    bytes_per_token: f64,
    /// The system prompt and the tools.
    pub(super) fixed_bytes: usize,
    /// The highest share that the model has been warned of, and still is above.
    pub(super) warned_at: f64,
}

impl Gauge {
    pub(super) fn new(budget: Option<usize>) -> Self {
        Self { budget, bytes_per_token: FIRST_BYTES_PER_TOKEN, fixed_bytes: 0, warned_at: 0.0 }
    }

    pub(super) fn bytes(&self, tokens: usize) -> usize {
        (tokens as f64 * self.bytes_per_token) as usize
    }

    pub(super) fn tokens(&self, conversation: &Conversation) -> usize {
        ((self.fixed_bytes + conversation.bytes()) as f64 / self.bytes_per_token) as usize
    }

    pub(super) fn spare_tokens(&self, conversation: &Conversation) -> Option<u64> {
        self.budget.map(|budget| budget.saturating_sub(self.tokens(conversation)) as u64)
    }

    pub(super) fn spare_bytes(&self, conversation: &Conversation) -> usize {
        self.room(1.0).saturating_sub(conversation.bytes())
    }

    /// Some backends leave cached tokens out of their count, so a rate that no tokenizer has is capped.
    pub(super) fn calibrate(&mut self, conversation: &Conversation, tokens: u64) {
        self.bytes_per_token = ((self.fixed_bytes + conversation.bytes()) as f64
            / tokens.max(1) as f64)
            .clamp(1.0, 5.0);
    }

    /// The backend could not hold this much.
    pub(super) fn learn_limit(&mut self, conversation: &Conversation) {
        self.budget = Some(self.tokens(conversation).min(self.budget.unwrap_or(usize::MAX)));
    }

    /// The bytes that the conversation may have within this share of the budget.
    pub(super) fn room(&self, share: f64) -> usize {
        self.budget.map_or(usize::MAX, |budget| {
            self.bytes((budget as f64 * share) as usize).saturating_sub(self.fixed_bytes)
        })
    }
}
