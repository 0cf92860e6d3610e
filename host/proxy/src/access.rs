//! Who may use the proxy, and how often.

use std::collections::HashMap;
use std::net::IpAddr;
use std::num::NonZeroU32;

use forgeguard_core::Caller;
use forgeguard_llm::{ApiError, Credentials};
use governor::clock::Clock;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use http::header::{HOST, ORIGIN, RETRY_AFTER};
use http::uri::Authority;
use http::{HeaderMap, HeaderValue, StatusCode};
use sha2::{Digest, Sha256};

/// The default lets in any program, and no web page.
#[derive(Default)]
pub struct Access {
    /// Of the web pages that may call, as browsers write them.
    pub origins: Vec<String>,
    /// Names beside `localhost` that the `Host` header may have.
    pub hosts: Vec<String>,
    /// By the key's digest, so that the time of a lookup tells nothing about a key.
    keys: HashMap<[u8; 32], Key>,
}

pub(crate) struct Key {
    pub(crate) caller: Caller,
    rate: Option<DefaultDirectRateLimiter>,
}

impl Access {
    /// Once there is a key, every request needs one. Returns false if another caller has this one.
    pub fn add_key(&mut self, key: &str, caller: Caller, per_minute: Option<NonZeroU32>) -> bool {
        let rate = per_minute.map(|limit| RateLimiter::direct(Quota::per_minute(limit)));
        self.keys.insert(Sha256::digest(key).into(), Key { caller, rate }).is_none()
    }

    /// Whether callers are authenticated.
    pub fn has_keys(&self) -> bool {
        !self.keys.is_empty()
    }

    /// The holders of the keys.
    pub fn callers(&self) -> impl Iterator<Item = &Caller> {
        self.keys.values().map(|key| &key.caller)
    }

    /// For a server other than the proxy: the caller whose key is among `headers`, if any key is needed.
    /// A request that `counts` is held against their rate.
    pub fn admit(&self, headers: &HeaderMap, counts: bool) -> Result<Option<&Caller>, ApiError> {
        let key = self.authenticate(&mut Credentials::of(headers, None))?;
        key.filter(|_| counts).map(Key::spend).transpose()?;
        Ok(key.map(|key| &key.caller))
    }

    /// Returns the origin of a page that is allowed. A page can also reach loopback with no `Origin`,
    /// by having its own name resolve there, which its `Host` then gives away.
    pub(crate) fn check_browser<'a>(
        &self,
        headers: &'a HeaderMap,
        is_on_loopback: bool,
    ) -> Result<Option<&'a HeaderValue>, ApiError> {
        let forbidden = |message| Err(ApiError::new(StatusCode::FORBIDDEN, "forbidden", message));
        if is_on_loopback && headers.get(HOST).is_some_and(|host| !self.is_own(host)) {
            return forbidden("this Host is not allowed; --allow-host lists it");
        }
        match headers.get(ORIGIN) {
            Some(origin) if self.origins.iter().all(|listed| origin != listed) => {
                forbidden("this Origin is not allowed; --allow-origin lists it")
            }
            origin => Ok(origin),
        }
    }

    fn is_own(&self, host: &HeaderValue) -> bool {
        let Ok(host) = Authority::try_from(host.as_bytes()) else { return false };
        let name = host.host();
        name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || self
                .hosts
                .iter()
                .map(String::as_str)
                .chain(["localhost"])
                .any(|own| own.eq_ignore_ascii_case(name))
    }

    /// A caller's key goes no further.
    pub(crate) fn authenticate(
        &self,
        credentials: &mut Credentials,
    ) -> Result<Option<&Key>, ApiError> {
        if !self.has_keys() {
            return Ok(None);
        }
        let key = credentials
            .tokens()
            .find_map(|token| self.keys.get(&<[u8; 32]>::from(Sha256::digest(token))));
        credentials.forget_keys();
        let unknown = || {
            ApiError::new(
                StatusCode::UNAUTHORIZED,
                "invalid_api_key",
                "the API key is missing or unknown",
            )
        };
        key.map(Some).ok_or_else(unknown)
    }
}

impl Key {
    /// Counts one request against the caller's limit.
    pub(crate) fn spend(&self) -> Result<(), ApiError> {
        let Some(rate) = &self.rate else { return Ok(()) };
        rate.check().map_err(|refusal| {
            let seconds = refusal.wait_time_from(rate.clock().now()).as_secs() + 1;
            let message =
                format!("caller `{}` is over its `requests_per_minute`", self.caller.name);
            let mut error =
                ApiError::new(StatusCode::TOO_MANY_REQUESTS, "rate_limit_exceeded", message);
            error.headers.push((RETRY_AFTER, seconds.into()));
            error
        })
    }
}
