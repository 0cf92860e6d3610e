//! Requests that are no chat, and so are only passed on.

use std::sync::Arc;

use bytes::Bytes;
use forgeguard_core::Conversation;
use http::Method;
use indexmap::IndexMap;
use serde_json::value::{RawValue, to_raw_value};

use super::route::holds;
use super::upstream::Upstream;
use super::{Destination, Lease};
use crate::{ApiError, Backend, BackendError, Credentials, Response};

/// A request for a path of the backend's own.
pub struct Relayed<'a> {
    /// Below the backend's root.
    pub path: &'a str,
    /// Without the question mark.
    pub query: Option<&'a str>,
    /// The JSON of a POST. With none it is a GET.
    pub body: Option<Bytes>,
    /// What it is for.
    pub purpose: Purpose,
}

/// Decides which backends may answer a relayed request, and whether it waits for its turn.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// Any backend of the route will do.
    Health,
    /// Only replicas stand in for each other, since another model would give other tokens.
    Lookup,
    /// The same, and it runs the model.
    Inference,
}

impl Destination {
    /// The answer of the first backend that is up, with the claim on that backend. The status of a GET is no error.
    pub async fn relay(
        &self,
        relayed: &Relayed<'_>,
        credentials: &Credentials,
    ) -> Result<(Response, Option<Lease>, Arc<Backend>), BackendError> {
        let (route, mut tried) = (&self.route, Vec::new());
        let next = |tried: &[Arc<Upstream>]| {
            let may_answer =
                |upstream: &_| relayed.purpose == Purpose::Health || route.is_first(upstream);
            route.next(
                |upstream| may_answer(upstream) && !holds(tried, upstream),
                &Conversation::default(),
            )
        };
        let mut upstream = next(&tried).unwrap_or(&route.first_group()[0]);
        loop {
            tried.push(Arc::clone(upstream));
            let answer =
                send(upstream, relayed, &route.credentials_for(upstream, credentials)).await;
            let has_failed = match &answer {
                Ok((response, _)) => response.status().is_server_error(),
                Err(error) => error.is_outage(),
            };
            match next(&tried).filter(|_| has_failed) {
                Some(other) => upstream = other,
                None => {
                    return answer
                        .map(|(response, lease)| (response, lease, Arc::clone(&upstream.backend)));
                }
            }
        }
    }
}

async fn send(
    upstream: &Arc<Upstream>,
    &Relayed { path, query, ref body, purpose }: &Relayed<'_>,
    credentials: &Credentials,
) -> Result<(Response, Option<Lease>), BackendError> {
    let backend = &upstream.backend;
    let Some(body) = body else {
        return Ok((backend.fetch(Method::GET, path, query, None, credentials).await?, None));
    };
    if !backend.capabilities().has_openai_routes {
        return Err(ApiError::cannot_carry(path).into());
    }
    let model = backend.config.model.as_deref().filter(|_| backend.config.is_named);
    let body = with_model(body, model).unwrap_or_else(|| body.clone());
    if purpose != Purpose::Inference {
        return Ok((backend.post(path, body.into(), credentials).await?, None));
    }
    let mut lease = upstream.lease()?;
    lease.wait().await;
    let response = backend.post(path, body.into(), credentials).await;
    upstream.record(response.as_ref().err(), credentials);
    Ok((response?, Some(lease)))
}

/// `None` if there is nothing to change, or the body is the backend's to refuse.
fn with_model(body: &[u8], model: Option<&str>) -> Option<Bytes> {
    let model = to_raw_value(model?).ok()?;
    let mut members: IndexMap<String, &RawValue> = serde_json::from_slice(body).ok()?;
    members.insert("model".into(), &model);
    serde_json::to_vec(&members).ok().map(Bytes::from)
}
