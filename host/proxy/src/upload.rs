//! Reads a request's body, within the limits on size, time and requests.

use bytes::Bytes;
use forgeguard_llm::ApiError;
use http::StatusCode;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};

use crate::Proxy;
use crate::activity::Activity;
use crate::admission::Slot;

/// A client that stalls before it has sent this much holds no slot, and one that sends more needs
/// one, which bounds the memory of uploads.
const UNADMITTED_BYTES: usize = 1 << 20;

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
        let (mut pieces, mut size, mut slot) = (Vec::new(), 0, None);
        self.check_size(body.size_hint().lower())?;
        while let Some(frame) = body.frame().await {
            let piece = frame.map_err(ApiError::invalid_request)?.into_data().unwrap_or_default();
            size += piece.len();
            self.check_size(size as u64)?;
            if size > UNADMITTED_BYTES && slot.is_none() {
                slot = Some(self.admission.admit(activity)?);
            }
            pieces.push(piece);
        }
        let slot = slot.map_or_else(|| self.admission.admit(activity), Ok)?;
        let whole = if pieces.len() == 1 { pieces.swap_remove(0) } else { pieces.concat().into() };
        Ok((whole, slot))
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
