//! The Anthropic Messages format, on the client's side and on the backend's.

pub(crate) mod answer;
pub(crate) mod inbound;
pub(crate) mod outbound;
pub(crate) mod reply;
