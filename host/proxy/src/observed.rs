//! What an observer, such as the audit log, gets to know about a request.

use std::time::{Duration, Instant};

use bytes::Bytes;
use forgeguard_core::{Caller, Delivery, Report, Request};
use forgeguard_llm::{ApiError, traceparent};
use http::{HeaderMap, HeaderName, HeaderValue};
use serde_json::Value;

use crate::Ticket;
use crate::response::Response;

const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
/// Those of opencode, Claude Code and Codex.
const SESSION_IDS: [&str; 3] = ["x-session-id", "x-claude-code-session-id", "session-id"];
const MAX_ID_BYTES: usize = 128;

/// A guarded request that has ended.
pub struct Served<'a> {
    /// The client's `x-request-id`, or one made up for it.
    pub request_id: &'a str,
    /// The client's, from one of the usual headers.
    pub session_id: Option<&'a str>,
    /// The client's W3C trace context.
    pub traceparent: Option<&'a str>,
    /// The name of the caller's key.
    pub caller: Option<&'a str>,
    /// The body as it came.
    pub body: &'a [u8],
    /// Since the body came.
    pub duration: Duration,
    /// The request, as the plugins saw it.
    pub request: &'a Request,
    /// Its place on the dashboard.
    pub ticket: Option<&'a Ticket>,
    /// What the plugins did.
    pub report: &'a Report,
    /// The tokens, if the backend has counted them.
    pub usage: Option<Value>,
    /// What the client gets, less any prose that was streamed, or its error.
    pub result: Result<Option<&'a Delivery>, &'a ApiError>,
    /// All the prose that the client gets, streamed or not, if the pipeline keeps replies.
    pub prose: Option<&'a str>,
    /// Whether the client has hung up before the verdict.
    pub is_cancelled: bool,
}

/// Kept only while someone observes.
#[derive(Clone)]
pub(crate) struct Arrival {
    request_id: String,
    session_id: Option<String>,
    traceparent: Option<String>,
    caller: Option<String>,
    body: Bytes,
    time: Instant,
}

impl Arrival {
    pub(crate) fn new(headers: &HeaderMap, caller: Option<&Caller>, body: &Bytes) -> Self {
        let id = |name: &str| {
            let id = headers.get(name)?.to_str().ok();
            id.filter(|id| (1..=MAX_ID_BYTES).contains(&id.len())).map(str::to_owned)
        };
        let request_id =
            id(REQUEST_ID.as_str()).unwrap_or_else(|| format!("{:016x}", fastrand::u64(..)));
        Self {
            request_id,
            session_id: SESSION_IDS.into_iter().find_map(id),
            traceparent: traceparent(headers).map(str::to_owned),
            caller: caller.map(|caller| caller.name.clone()),
            body: body.clone(),
            time: Instant::now(),
        }
    }

    pub(crate) fn served<'a>(
        &'a self,
        request: &'a Request,
        report: &'a Report,
        usage: Option<Value>,
        result: Result<Option<&'a Delivery>, &'a ApiError>,
    ) -> Served<'a> {
        let Self { request_id, session_id, traceparent, caller, body, time } = self;
        Served {
            request_id,
            session_id: session_id.as_deref(),
            traceparent: traceparent.as_deref(),
            caller: caller.as_deref(),
            body,
            duration: time.elapsed(),
            request,
            ticket: None,
            report,
            usage,
            result,
            prose: None,
            is_cancelled: false,
        }
    }

    pub(crate) fn label(&self, response: &mut Response) {
        response
            .headers_mut()
            .extend(HeaderValue::try_from(&self.request_id).map(|id| (REQUEST_ID, id)));
    }
}
