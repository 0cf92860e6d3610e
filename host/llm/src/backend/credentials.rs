//! The one credential that reaches the backend, and the few other headers that do.

use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::{ApiError, Protocol};

const API_KEY: HeaderName = HeaderName::from_static("x-api-key");
const VERSION: HeaderName = HeaderName::from_static("anthropic-version");
const BETA: HeaderName = HeaderName::from_static("anthropic-beta");

/// What a client has sent of these.
#[derive(Debug, Clone, Default)]
pub struct Credentials {
    /// As they came.
    keys: Vec<(HeaderName, HeaderValue)>,
    betas: Vec<HeaderValue>,
    version: Option<HeaderValue>,
    /// Whether they were meant for an Anthropic server.
    is_anthropic: bool,
}

fn token(value: &HeaderValue) -> &[u8] {
    let value = value.as_bytes().trim_ascii();
    let has_scheme = |(scheme, rest): &(&[u8], &[u8])| {
        scheme.eq_ignore_ascii_case(b"bearer") && rest.first().is_none_or(u8::is_ascii_whitespace)
    };
    value.split_at_checked(6).filter(has_scheme).map_or(value, |(_, token)| token.trim_ascii())
}

impl Credentials {
    /// Picks them from a request's headers. On a route of no protocol, the header tells the side.
    pub fn of(headers: &HeaderMap, protocol: Option<Protocol>) -> Self {
        let given = |name: HeaderName| {
            headers.get_all(&name).into_iter().map(move |value| (name.clone(), value.clone()))
        };
        let mut keys: Vec<_> = given(AUTHORIZATION)
            .chain(given(API_KEY))
            .filter(|(_, value)| !token(value).is_empty())
            .collect();
        keys.iter_mut().for_each(|(_, value)| value.set_sensitive(true));
        let is_anthropic = protocol.map_or_else(
            || matches!(&keys[..], [(name, _)] if name == API_KEY),
            |protocol| protocol == Protocol::Messages,
        );
        Self {
            keys,
            betas: headers.get_all(BETA).iter().cloned().collect(),
            version: headers.get(VERSION).cloned(),
            is_anthropic,
        }
    }

    /// The tokens, without any `Bearer`.
    pub fn tokens(&self) -> impl Iterator<Item = &[u8]> {
        self.keys.iter().map(|(_, value)| token(value))
    }

    /// For a key that was meant for the proxy itself.
    pub fn forget_keys(&mut self) {
        self.keys.clear();
    }

    /// The operator's `own` key replaces whatever the client has, which many cannot leave out.
    pub(super) fn headers(
        &self,
        own: Option<&str>,
        for_anthropic: bool,
    ) -> Result<HeaderMap, ApiError> {
        let mut headers = HeaderMap::new();
        if for_anthropic {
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
            Some(_) if own.is_none() && self.is_anthropic == for_anthropic => {
                headers.extend(self.keys.iter().cloned())
            }
            Some(token) => {
                let (name, scheme) =
                    if for_anthropic { (API_KEY, "") } else { (AUTHORIZATION, "Bearer ") };
                let mut value = HeaderValue::from_bytes(&[scheme.as_bytes(), token].concat())
                    .map_err(ApiError::invalid_request)?;
                value.set_sensitive(true);
                headers.insert(name, value);
            }
        }
        Ok(headers)
    }
}
