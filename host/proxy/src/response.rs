//! Builds HTTP responses.

use bytes::Bytes;
use forgeguard_core::Report;
use forgeguard_llm::{ApiError, BackendError, Protocol};
use futures_util::{Stream, TryStreamExt};
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use http::{HeaderName, HeaderValue, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Frame;

/// An error in its body aborts the connection.
pub(crate) type Response = http::Response<UnsyncBoxBody<Bytes, BackendError>>;

pub(crate) fn whole(
    status: StatusCode,
    content_type: Option<HeaderValue>,
    body: Bytes,
) -> Response {
    let mut response =
        Response::new(Full::new(body).map_err(|never| match never {}).boxed_unsync());
    *response.status_mut() = status;
    response.headers_mut().extend(content_type.map(|kind| (CONTENT_TYPE, kind)));
    response
}

pub(crate) fn json(status: StatusCode, body: impl Into<Bytes>) -> Response {
    whole(status, Some(HeaderValue::from_static("application/json")), body.into())
}

pub(crate) fn events(
    content_type: HeaderValue,
    events: impl Stream<Item = Result<Bytes, BackendError>> + Send + 'static,
) -> Response {
    let mut response = Response::new(StreamBody::new(events.map_ok(Frame::data)).boxed_unsync());
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, content_type);
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-cache"));
    response
}

pub(crate) fn error(error: ApiError, protocol: &dyn Protocol) -> Response {
    let mut response = json(error.status, protocol.error_body(&error));
    response.headers_mut().extend(error.headers);
    response
}

pub(crate) fn report_headers(report: &Report) -> [(HeaderName, HeaderValue); 2] {
    [
        (
            HeaderName::from_static("x-forge-outcome"),
            HeaderValue::from_static(report.outcome.name()),
        ),
        (HeaderName::from_static("x-forge-attempts"), report.attempts.into()),
    ]
}

pub(crate) fn with_report(mut response: Response, report: &Report) -> Response {
    response.headers_mut().extend(report_headers(report));
    response
}

/// Logs a backend's failure on its way to the client.
pub(crate) fn backend_failed(error: BackendError) -> ApiError {
    tracing::warn!("{error}");
    error.into()
}
