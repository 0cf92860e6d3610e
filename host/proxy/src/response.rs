//! Builds HTTP responses.

use bytes::Bytes;
use forgeguard_core::{GuardError, PrepareError, Report};
use forgeguard_llm::{ApiError, BackendError, Protocol};
use futures_util::{Stream, TryStreamExt};
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use http::{HeaderName, HeaderValue, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Frame;

pub(crate) const JSON: HeaderValue = HeaderValue::from_static("application/json");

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
    whole(status, Some(JSON), body.into())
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

pub(crate) fn backend_header(name: &str) -> Option<(HeaderName, HeaderValue)> {
    Some((HeaderName::from_static("x-forge-backend"), name.try_into().ok()?))
}

/// A client that is only observed is told of no verdict.
pub(crate) fn report_headers(
    report: &Report,
) -> impl Iterator<Item = (HeaderName, HeaderValue)> + use<> {
    let verdict = [
        (
            HeaderName::from_static("x-forge-outcome"),
            HeaderValue::from_static(report.outcome.name()),
        ),
        (HeaderName::from_static("x-forge-attempts"), report.attempts.into()),
    ];
    let backend = report.backend().and_then(|name| backend_header(name));
    (!report.is_observed).then_some(verdict).into_iter().flatten().chain(backend)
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

pub(crate) fn guard_failed(error: GuardError<BackendError>, report: &Report) -> ApiError {
    let plugin_fault =
        |message| ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, "plugin_fault", message);
    match error {
        GuardError::Model(error) => backend_failed(error),
        // What the guest printed is for the operator's log alone.
        GuardError::Validator(fault) => {
            plugin_fault(format!("validator `{}` failed, so the reply was withheld", fault.plugin))
        }
        GuardError::Prepare(PrepareError::Preparer { plugin, .. }) => {
            plugin_fault(format!("preparer `{plugin}` failed, so the request was not sent"))
        }
        GuardError::Prepare(error) => plugin_fault(error.to_string()),
        // Clients do not retry this status, which would only multiply the attempts.
        GuardError::Exhausted(ref problems) => {
            let cause = problems.first().map_or("", |problem| &problem.message);
            let message = format!("{error} in {} attempts: {cause}", report.attempts);
            let mut error =
                ApiError::new(StatusCode::UNPROCESSABLE_ENTITY, "retries_exhausted", message);
            error.headers.extend(report_headers(report));
            error
        }
    }
}
