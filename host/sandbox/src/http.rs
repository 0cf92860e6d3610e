//! Sends a guest's `wasi:http` requests. It follows no redirect, so each hop is checked like the first.

mod whole;

use std::error::Error as _;
use std::net::SocketAddr;

use forgeguard_core::Need;
use http::header::{ACCEPT_ENCODING, RANGE};
use http::{HeaderValue, Method, Request, Response, request};
use http_body_util::{BodyExt, Full, Limited};
use url::Url;
use wasmtime_wasi_http::{Error, RequestOptions, WasiBody, WasiHttpHooks};

use crate::access::Access;
use crate::destination::{Unreachable, addresses};

/// Of a request or a response.
const MAX_BODY_BYTES: usize = 16 << 20;

type Io = Box<dyn Future<Output = Result<(), Error>> + Send>;

impl WasiHttpHooks for Access {
    /// The client derives it from the URL that was checked.
    fn set_host_header(&mut self) -> bool {
        false
    }

    /// The call's own deadline bounds every wait, so the guest's timeouts are not needed.
    fn send_request(
        &mut self,
        request: Request<WasiBody>,
        _: Option<RequestOptions>,
        _: Io,
    ) -> Box<dyn Future<Output = Result<(Response<WasiBody>, Io), Error>> + Send> {
        let access = self.clone();
        Box::new(async move { Ok((access.send(request).await?, Box::new(async { Ok(()) }) as Io)) })
    }
}

impl Access {
    async fn send(&self, request: Request<WasiBody>) -> Result<Response<WasiBody>, Error> {
        let (mut head, body) = request.into_parts();
        let route = self.route(&head).await;
        // A refused request is read too: JavaScript's engine aborts if a body is closed while it writes.
        let body = limited(body, || Error::HttpRequestBodySize(None)).collect().await;
        let ((url, client), body) = (route?, body?.to_bytes());
        let secrets = &self.authority.secrets;
        let attached = secrets.headers(&self.authority.plugin, &url);
        let has_secret = !attached.is_empty();
        if has_secret {
            // An echo of the secret can be masked only if it comes whole and plain.
            head.headers.remove(RANGE);
            head.headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
            attached.into_iter().for_each(|(name, value)| drop(head.headers.insert(name, value)));
        }
        let sent = client.request(head.method, url).headers(head.headers).body(body).send();
        let (mut head, body) =
            Response::<reqwest::Body>::from(sent.await.map_err(failed)?).into_parts();
        let body = body.map_err(|_| Error::HttpResponseIncomplete).boxed_unsync();
        let body = limited(body, || Error::HttpResponseBodySize(None));
        if !has_secret {
            return Ok(Response::from_parts(head, body));
        }
        for value in
            head.headers.values_mut().filter(|value| !secrets.find(value.as_bytes()).is_empty())
        {
            *value = HeaderValue::from_static("***");
        }
        let mut bytes = Vec::from(body.collect().await?.to_bytes());
        secrets.mask(&mut bytes);
        Ok(Response::from_parts(
            head,
            Full::from(bytes).map_err(|never| match never {}).boxed_unsync(),
        ))
    }

    /// Where the request may go, and a client that reaches only that.
    async fn route(&self, head: &request::Parts) -> Result<(Url, reqwest::Client), Error> {
        let url =
            Url::parse(&head.uri.to_string()).ok().filter(|url| !url.authority().contains('@'));
        let url = url.ok_or(Error::HttpRequestUriInvalid)?;
        if [Method::CONNECT, Method::TRACE].contains(&head.method) {
            return Err(Error::HttpRequestMethodInvalid);
        }
        let client = client(&url, &self.addresses(&url).await?).map_err(failed)?;
        Ok((url, client))
    }

    async fn addresses(&self, url: &Url) -> Result<Vec<SocketAddr>, Error> {
        addresses(&self.authority.grants.origins, url).await.map_err(|cause| match cause {
            Unreachable::Denied { resource, grant } => {
                self.deny(Need::Net, &resource, &grant);
                Error::HttpRequestDenied
            }
            Unreachable::NotFound => Error::DestinationNotFound,
        })
    }
}

/// One for each request, tied to the addresses that were checked. A proxy would look the name up again.
fn client(url: &Url, addresses: &[SocketAddr]) -> reqwest::Result<reqwest::Client> {
    let builder = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
    let builder = builder.resolve_to_addrs(url.host_str().unwrap_or_default(), addresses);
    if url.scheme() == "http" { builder.tls_certs_only([]) } else { builder }.build()
}

/// A guest can tell a body that is too large from one that broke off, which is worth another try.
fn limited(body: WasiBody, too_large: fn() -> Error) -> WasiBody {
    Limited::new(body, MAX_BODY_BYTES)
        .map_err(move |error| error.downcast().map_or_else(|_| too_large(), |own| *own))
        .boxed_unsync()
}

fn failed(error: reqwest::Error) -> Error {
    let root_cause = std::iter::successors(error.source(), |cause| (*cause).source()).last();
    Error::InternalError(Some(root_cause.unwrap_or(&error).to_string()))
}
