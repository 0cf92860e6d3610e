//! The OpenAI Responses format, for clients that keep the conversation themselves.

pub(crate) mod answer;
pub(crate) mod inbound;
pub(crate) mod tools;
