//! The one credential that reaches the backend, and the few other headers that do.

use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::ApiError;

const API_KEY: HeaderName = HeaderName::from_static("x-api-key");
const VERSION: HeaderName = HeaderName::from_static("anthropic-version");
const BETA: HeaderName = HeaderName::from_static("anthropic-beta");
const TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");
const TRACESTATE: HeaderName = HeaderName::from_static("tracestate");

/// How an API takes its key.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct AuthScheme {
    pub(crate) header: &'static str,
    pub(crate) prefix: &'static str,
}

impl AuthScheme {
    pub(crate) const BEARER: Self = Self { header: "authorization", prefix: "Bearer " };
    /// It goes with the headers for the API's version and its betas.
    pub(crate) const ANTHROPIC: Self = Self { header: "x-api-key", prefix: "" };
}

/// The keys that a client has sent, with its Anthropic headers and those of its trace.
#[derive(Debug, Clone, Default)]
pub struct Credentials {
    /// As they came.
    keys: Vec<(HeaderName, HeaderValue)>,
    betas: Vec<HeaderValue>,
    version: Option<HeaderValue>,
    trace: Vec<(HeaderName, HeaderValue)>,
    /// The kind of API that the keys were meant for.
    scheme: Option<AuthScheme>,
}

fn token(value: &HeaderValue) -> &[u8] {
    let value = value.as_bytes().trim_ascii();
    let has_scheme = |(scheme, rest): &(&[u8], &[u8])| {
        scheme.eq_ignore_ascii_case(b"bearer") && rest.first().is_none_or(u8::is_ascii_whitespace)
    };
    value.split_at_checked(6).filter(has_scheme).map_or(value, |(_, token)| token.trim_ascii())
}

/// A request's W3C `traceparent`, if it is well formed. Only such a one is fit for a log.
pub fn traceparent(headers: &HeaderMap) -> Option<&str> {
    let text = headers.get(TRACEPARENT)?.to_str().ok()?;
    let is_hex = text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f' | b'-'));
    (is_hex && text.split('-').map(str::len).eq([2, 32, 16, 2])).then_some(text)
}

impl Credentials {
    /// Picks them from a request's headers. On a route of no protocol, the header tells the `scheme`.
    pub fn of(headers: &HeaderMap, scheme: Option<AuthScheme>) -> Self {
        let given = |name: HeaderName| {
            headers.get_all(&name).into_iter().map(move |value| (name.clone(), value.clone()))
        };
        let mut keys: Vec<_> = given(AUTHORIZATION)
            .chain(given(API_KEY))
            .filter(|(_, value)| !token(value).is_empty())
            .collect();
        keys.iter_mut().for_each(|(_, value)| value.set_sensitive(true));
        let is_anthropic = matches!(&keys[..], [(name, _)] if name == API_KEY);
        let by_header = if is_anthropic { AuthScheme::ANTHROPIC } else { AuthScheme::BEARER };
        Self {
            keys,
            betas: headers.get_all(BETA).iter().cloned().collect(),
            version: headers.get(VERSION).cloned(),
            trace: traceparent(headers)
                .map_or(Vec::new(), |_| given(TRACEPARENT).chain(given(TRACESTATE)).collect()),
            scheme: scheme.or(Some(by_header)),
        }
    }

    /// The tokens, without any `Bearer`.
    pub fn tokens(&self) -> impl Iterator<Item = &[u8]> {
        self.keys.iter().map(|(_, value)| token(value))
    }

    /// For a key that was meant for the proxy itself, or for another backend.
    pub fn forget_keys(&mut self) {
        self.keys.clear();
    }

    /// The operator's `own` key replaces whatever the client has, which many cannot leave out.
    pub(crate) fn headers(
        &self,
        own: Option<&str>,
        scheme: AuthScheme,
    ) -> Result<HeaderMap, ApiError> {
        let mut headers = HeaderMap::new();
        headers.extend(self.trace.iter().cloned());
        if scheme == AuthScheme::ANTHROPIC {
            headers.insert(
                VERSION,
                self.version.clone().unwrap_or(HeaderValue::from_static("2023-06-01")),
            );
            headers.extend(self.betas.iter().map(|beta| (BETA, beta.clone())));
        }
        let is_clear = match &self.keys[..] {
            [] | [_] => true,
            [(first, a), (second, b)] => first != second && token(a) == token(b),
            _ => false,
        };
        match own.map(str::as_bytes).or(self.tokens().next()) {
            _ if own.is_none() && !is_clear => {
                return Err(ApiError::invalid_request("the request has more than one credential"));
            }
            None => {}
            Some(_) if own.is_none() && self.scheme == Some(scheme) => {
                headers.extend(self.keys.iter().cloned())
            }
            Some(token) => {
                let mut value =
                    HeaderValue::from_bytes(&[scheme.prefix.as_bytes(), token].concat())
                        .map_err(ApiError::invalid_request)?;
                value.set_sensitive(true);
                headers.insert(scheme.header, value);
            }
        }
        Ok(headers)
    }
}
