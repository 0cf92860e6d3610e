//! The two ends of the guard loop: the model that it asks, and the client that listens.

use crate::{Call, Event, Prompt};

/// The `finish_reason` of a reply whose call the backend itself failed to parse.
pub const MALFORMED_CALL: &str = "malformed_call";

/// A model's reply, whole or so far.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Reply {
    /// Text as the model wrote it.
    pub content: String,
    /// Reasoning that the backend set apart.
    pub reasoning: String,
    /// Calls that the backend recognised.
    pub calls: Vec<Call>,
    /// Why it ended, in the words of the Chat Completions API.
    pub finish_reason: Option<String>,
}

/// A message of the conversation, or one that a retry adds to it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Message {
    /// A reply.
    Assistant {
        /// Its text.
        content: String,
        /// Its calls, whose arguments are JSON objects.
        calls: Vec<Call>,
    },
    /// The user's words, or a nudge about a reply as a whole.
    User(String),
    /// The data URLs of the images in the results before it. Only a user's message can hold them.
    Images(Vec<String>),
    /// The result of a call, or a nudge in its place.
    Result {
        /// The call that it answers.
        call_id: String,
        /// Its text.
        content: String,
    },
}

/// How an attempt differs from the client's request.
#[derive(Debug, Clone, Copy, Default)]
pub struct Ask<'a> {
    /// To stand in for the tools, and for the messages about them.
    pub prompt: Option<&'a Prompt>,
    /// To go after the client's messages.
    pub appended: &'a [Message],
    /// A JSON Schema for the whole reply. A backend that refuses it is asked again without.
    pub constraint: Option<&'a str>,
    /// What the plugins have done about the earlier attempts.
    pub events: &'a [Event],
}

/// Whether a reply has ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    /// More will come.
    Streaming,
    /// It is whole.
    Complete,
}

/// What it means that a retry got no reply.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RetryFailure {
    /// The caller must get the error.
    Final,
    /// A reply that was only doubted can be delivered in its place.
    Unavailable,
    /// The request fitted the context and the retry does not, so the retries are spent.
    ContextFull,
}

/// A model, bound to one client request.
pub trait Model: Send {
    /// Why no reply could be had.
    type Error: Send;

    /// The calls and results in the request, in order.
    fn tool_messages(&self) -> Vec<Message>;

    /// False if the client constrains the reply itself, or once the backend has refused to.
    fn takes_constraint(&self) -> bool;

    /// Whether the guard may settle the turn with an earlier reply when a retry fails in this way.
    fn retry_failure(_error: &Self::Error) -> RetryFailure {
        RetryFailure::Final
    }

    /// Starts an inference.
    fn ask(&mut self, ask: Ask<'_>) -> impl Future<Output = Result<(), Self::Error>> + Send;

    /// Waits for more of the reply and appends it to `reply`.
    fn read(
        &mut self,
        reply: &mut Reply,
    ) -> impl Future<Output = Result<Progress, Self::Error>> + Send;
}

/// Words for the client.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Text {
    /// The visible answer.
    pub prose: String,
    /// The reasoning behind it.
    pub reasoning: String,
}

impl Text {
    /// Whether there is nothing to send.
    pub fn is_empty(&self) -> bool {
        self.prose.is_empty() && self.reasoning.is_empty()
    }
}

/// A client that may take text before the verdict.
pub trait Listener: Send {
    /// Sends text that cannot be taken back.
    fn hear(&mut self, text: Text) -> impl Future<Output = ()> + Send;
}

/// Names the listener's type for callers that have none.
impl Listener for std::convert::Infallible {
    async fn hear(&mut self, _: Text) {
        match *self {}
    }
}
