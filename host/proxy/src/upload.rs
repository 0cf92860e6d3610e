//! Reads a request's body, within the limits on size, time, memory and requests.

use bytes::Bytes;
use forgeguard_llm::{ApiError, Claim, ClientRequest, Protocol};
use http::StatusCode;
use http::request::Parts;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};

use crate::Proxy;
use crate::activity::Activity;
use crate::admission::Slot;
use crate::limits::MAX_HEAD_BYTES;

/// A client that stalls before it has sent this much holds no slot.
const UNADMITTED_BYTES: usize = 1 << 20;
/// A body claims this many times what has come of it, up to its announced size. So large ones do not all fail near
/// their ends, and one that stalls early holds little.
const CLAIM_AHEAD: usize = 4;

impl Proxy {
    pub(crate) async fn receive(
        &self,
        body: Incoming,
        activity: &Activity,
    ) -> Result<(Bytes, Slot), ApiError> {
        let time = self.limits.patience.saturating_mul(2);
        tokio::time::timeout(time, self.collect(body, activity)).await.map_err(|_| {
            let message = format!(
                "the request body did not arrive within {time:?}; --client-timeout sets half of this limit"
            );
            ApiError::new(StatusCode::REQUEST_TIMEOUT, "request_timeout", message)
        })?
    }

    async fn collect(
        &self,
        mut body: Incoming,
        activity: &Activity,
    ) -> Result<(Bytes, Slot), ApiError> {
        let announced = body.size_hint().lower();
        self.check_size(announced)?;
        let (mut whole, mut claim, mut slot) = (Vec::new(), self.budget.claim(), None);
        while let Some(frame) = body.frame().await {
            let piece = frame.map_err(ApiError::invalid_request)?.into_data().unwrap_or_default();
            let size = whole.len() + piece.len();
            self.check_size(size as u64)?;
            let expected = (size * CLAIM_AHEAD).min(announced as usize).max(size);
            claim.grow_for_request(expected)?;
            if size > UNADMITTED_BYTES && slot.is_none() {
                slot = Some(self.admission.admit(activity)?);
            }
            // Pages that are never written take no memory, and growing would copy the body.
            whole.reserve(
                if slot.is_some() { size.max(announced as usize) } else { expected } - whole.len(),
            );
            whole.extend_from_slice(&piece);
        }
        let slot = slot.map_or_else(|| self.admission.admit(activity), Ok)?;
        Ok((claim.attach(whole), slot))
    }

    /// Decodes `body`, and claims the memory that this takes.
    pub(crate) fn decode(
        &self,
        protocol: &'static dyn Protocol,
        body: &Bytes,
    ) -> Result<(ClientRequest, Claim), ApiError> {
        let client = ClientRequest::parse(protocol, body, &self.tools)?;
        let mut claim = self.budget.claim();
        claim.grow_for_request(client.structure_bytes)?;
        Ok((client, claim))
    }

    fn check_size(&self, bytes: u64) -> Result<(), ApiError> {
        let limit = self.limits.body_bytes as u64;
        if bytes <= limit {
            return Ok(());
        }
        let message = format!(
            "the request is larger than {} MiB; --max-body-mib sets this limit",
            limit >> 20
        );
        Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "request_too_large", message))
    }
}

/// hyper refuses a head only while it is incomplete, so one that arrives at once may be larger.
pub(crate) fn check_head_size(head: &Parts) -> Result<(), ApiError> {
    let target = head.uri.path_and_query().map_or(0, |target| target.as_str().len());
    let headers = head.headers.iter().map(|(name, value)| name.as_str().len() + value.len());
    if target + headers.sum::<usize>() <= MAX_HEAD_BYTES {
        return Ok(());
    }
    let message = format!("the request's headers are larger than {} KiB", MAX_HEAD_BYTES >> 10);
    Err(ApiError::new(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, "request_too_large", message))
}
