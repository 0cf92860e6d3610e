//! The `http` interface, in which a request and its response each come whole.

use http::Request;
use http_body_util::{BodyExt, Full};
use wasmtime_wasi_http::{DEFAULT_FORBIDDEN_HEADERS, Error};

use super::MAX_BODY_BYTES;
use crate::bindings::http as guest;
use crate::state::State;

impl guest::Host for State {
    async fn send(
        &mut self,
        guest::Request { method, url, headers, body }: guest::Request,
    ) -> Result<guest::Response, String> {
        let request = headers
            .iter()
            .fold(Request::builder().method(&*method).uri(url), |request, (name, value)| {
                request.header(name, value)
            });
        let request = request.body(Full::from(body).map_err(|never| match never {}).boxed_unsync());
        let request = request.map_err(|error| format!("The request is wrong: {error}."))?;
        if let Some(name) =
            DEFAULT_FORBIDDEN_HEADERS.iter().find(|name| request.headers().contains_key(*name))
        {
            return Err(format!("The header `{name}` is not a plugin's to set."));
        }
        let (head, body) = self.access.send(request).await.map_err(explain)?.into_parts();
        let headers = head.headers.iter().map(|(name, value)| {
            (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into_owned())
        });
        Ok(guest::Response {
            status: head.status.as_u16(),
            headers: headers.collect(),
            body: body.collect().await.map_err(explain)?.to_bytes().into(),
        })
    }
}

/// The host adds what would allow a denied request.
fn explain(error: Error) -> String {
    match error {
        Error::HttpRequestDenied => "The request is not allowed.".into(),
        Error::HttpRequestUriInvalid | Error::HttpRequestMethodInvalid => {
            "The request's method or URL is wrong.".into()
        }
        Error::HttpRequestBodySize(_) | Error::HttpResponseBodySize(_) => {
            format!("A body may have at most {} MiB.", MAX_BODY_BYTES >> 20)
        }
        Error::DestinationNotFound => "There is no such host.".into(),
        Error::InternalError(Some(cause)) => format!("The request has failed: {cause}."),
        _ => "The response broke off.".into(),
    }
}
