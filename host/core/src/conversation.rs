//! The messages of a request.

mod call_log;
pub mod compaction;
mod steps;

use std::sync::{Arc, OnceLock};

use bytes::Bytes;

pub use self::call_log::CallLog;
pub use self::steps::{PastCall, Step};
use crate::{Message, Source};

/// A message this short is decoded whole at once, which is cheaper than reading it twice.
const SHORT_BYTES: usize = 1024;

/// How much of a message is wanted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    /// Only its source, its calls and the id of the call that it answers.
    Outline,
    /// All of it.
    Whole,
}

/// Reads a message from the bytes that a protocol has kept of it.
pub type MessageDecoder = Arc<dyn Fn(&Bytes, Detail) -> Message + Send + Sync>;

/// A message that is decoded only when it is first read. Most messages of a long conversation never are, and are
/// sent on as they came.
#[derive(Clone)]
pub struct LazyMessage {
    encoded: Option<(Bytes, MessageDecoder)>,
    decoded: OnceLock<Arc<Message>>,
    outline: OnceLock<Arc<Message>>,
}

impl LazyMessage {
    /// A message from a client.
    pub fn new(bytes: Bytes, decode: MessageDecoder) -> Self {
        Self { encoded: Some((bytes, decode)), decoded: OnceLock::new(), outline: OnceLock::new() }
    }

    /// The bytes of a client's message that nobody has changed.
    pub fn encoded(&self) -> Option<&Bytes> {
        self.encoded.as_ref().map(|(bytes, _)| bytes)
    }

    /// The message, decoded now if need be.
    pub fn get(&self) -> &Message {
        let decode = || self.encoded.as_ref().map(|(bytes, decode)| decode(bytes, Detail::Whole));
        self.decoded.get_or_init(|| decode().unwrap_or_default().into())
    }

    /// At least its [outline](Detail::Outline), which takes no copy of a long text.
    pub fn outline(&self) -> &Message {
        match &self.encoded {
            Some((bytes, decode)) if bytes.len() > SHORT_BYTES && self.decoded.get().is_none() => {
                self.outline.get_or_init(|| decode(bytes, Detail::Outline).into())
            }
            _ => self.get(),
        }
    }

    /// Changes the message, which is then no longer sent as it came.
    pub fn edit(&mut self, change: impl FnOnce(&mut Message)) {
        self.get();
        self.encoded = None;
        self.decoded.get_mut().map(Arc::make_mut).map(change);
    }
}

impl From<Message> for LazyMessage {
    fn from(message: Message) -> Self {
        Self { encoded: None, decoded: Arc::new(message).into(), outline: OnceLock::new() }
    }
}

/// The messages so far, oldest first. The proxy, the runner, the middleware and the evaluation all use this type.
#[derive(Clone, Default)]
pub struct Conversation {
    messages: Arc<Vec<LazyMessage>>,
    /// Answers the questions about earlier calls, where the messages may not hold them all.
    call_log: Option<Arc<CallLog>>,
}

impl Conversation {
    /// The messages as they are kept.
    pub fn lazy_messages(&self) -> &[LazyMessage] {
        &self.messages
    }

    /// The same, to change. Other clones of the conversation stay as they are.
    pub fn lazy_messages_mut(&mut self) -> &mut Vec<LazyMessage> {
        Arc::make_mut(&mut self.messages)
    }

    /// The messages, each decoded as it is reached.
    pub fn messages(&self) -> impl DoubleEndedIterator<Item = &Message> + ExactSizeIterator {
        self.messages.iter().map(LazyMessage::get)
    }

    /// The same, as outlines.
    pub(crate) fn outlines(&self) -> impl DoubleEndedIterator<Item = &Message> {
        self.messages.iter().map(LazyMessage::outline)
    }

    /// Adds a message at the end.
    pub fn push(&mut self, message: Message) {
        self.lazy_messages_mut().push(message.into());
    }

    /// Takes the messages of `other` in place of its own, and keeps its call log.
    pub fn set_messages(&mut self, other: Self) {
        self.messages = other.messages;
    }

    /// Whether the two are clones, and neither's messages have been changed since.
    pub fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.messages, &other.messages)
    }

    /// Whether the user has spoken since the last call.
    pub fn after_user(&self) -> bool {
        let mut latest = self.outlines().rev().take_while(|message| !message.is_step());
        latest.any(|message| message.source == Source::User)
    }
}

impl<M: Into<LazyMessage>> FromIterator<M> for Conversation {
    fn from_iter<I: IntoIterator<Item = M>>(messages: I) -> Self {
        Self { messages: Arc::new(messages.into_iter().map(Into::into).collect()), call_log: None }
    }
}

impl std::fmt::Debug for Conversation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.messages()).finish()
    }
}
