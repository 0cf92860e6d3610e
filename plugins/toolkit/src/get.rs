//! One GET through `wasi:http`.

use std::io::Read;

use forgeguard_plugin::Output;
use url::{Position, Url};
use wasip2::http::outgoing_handler;
use wasip2::http::types::{ErrorCode, Fields, IncomingResponse, OutgoingRequest, Scheme};

const MAX_BODY_BYTES: usize = 512 << 10;
const USER_AGENT: &str = concat!("forgeguard/", env!("CARGO_PKG_VERSION"));

/// Follows no redirect.
pub fn send(url: &Url) -> Result<IncomingResponse, Output> {
    let unsendable = || Output::error(format!("{url} cannot be put in a request."));
    let headers =
        Fields::from_list(&[("user-agent".into(), USER_AGENT.into())]).map_err(|_| unsendable())?;
    let request = OutgoingRequest::new(headers);
    request
        .set_scheme(Some(if url.scheme() == "https" { &Scheme::Https } else { &Scheme::Http }))
        .and(request.set_authority(Some(url.authority())))
        .and(request.set_path_with_query(Some(&url[Position::BeforePath..Position::AfterQuery])))
        .map_err(|()| unsendable())?;
    let failed = |code| match code {
        ErrorCode::HttpRequestDenied => Output::error(format!("{url} was not fetched.")),
        ErrorCode::InternalError(Some(cause)) => {
            unavailable(format!("Cannot fetch {url}: {cause}."))
        }
        code => unavailable(format!("Cannot fetch {url}: {code}.")),
    };
    let pending = outgoing_handler::handle(request, None).map_err(failed)?;
    pending.subscribe().block();
    pending.get().and_then(Result::ok).ok_or_else(unsendable)?.map_err(failed)
}

/// Refuses one that is too large.
pub fn body(response: &IncomingResponse) -> Result<Vec<u8>, Output> {
    let broken = || unavailable("The connection broke before the page had ended.".into());
    let body = response.consume().map_err(|()| broken())?;
    let mut bytes = Vec::new();
    body.stream()
        .map_err(|()| broken())?
        .take(MAX_BODY_BYTES as u64 + 1)
        .read_to_end(&mut bytes)
        .map_err(|_| broken())?;
    if bytes.len() > MAX_BODY_BYTES {
        return Err(Output::error(format!(
            "The page is larger than {} KiB.",
            MAX_BODY_BYTES >> 10
        )));
    }
    Ok(bytes)
}

/// The error for a status that is no success.
pub fn refusal(url: &Url, status: u16) -> Output {
    let class = match status {
        404 | 410 => "not-found",
        408 | 429 | 500.. => "unavailable",
        _ => "failed",
    };
    Output::error(format!("{url} answered with status {status}.")).with("error", class)
}

fn unavailable(message: String) -> Output {
    Output::error(message).with("error", "unavailable")
}
