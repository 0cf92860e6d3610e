//! One route: which of its backends is asked next, and whether a turn may go to the stronger one.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use forgeguard_core::{Conversation, Source};
use metrics::counter;

use super::RouteConfig;
use super::upstream::Upstream;
use crate::Credentials;

/// A conversation stays with its replica until that has this many more requests than the idlest.
const STICKINESS: usize = 2;
/// So many turns in a row may be escalated, whatever the share.
const MAX_SAVED_ESCALATIONS: f64 = 10.0;

pub(super) struct Route {
    groups: Vec<Vec<Arc<Upstream>>>,
    pub(super) stronger: Option<Stronger>,
}

/// The backend that takes the hard turns, and how many more it may take.
pub(super) struct Stronger {
    pub(super) upstream: Arc<Upstream>,
    share: f64,
    allowance: Mutex<f64>,
}

impl Route {
    pub(super) fn new(config: &RouteConfig, upstreams: &[Arc<Upstream>]) -> Self {
        let at = |&index: &usize| Arc::clone(&upstreams[index]);
        let stronger = |index| Stronger {
            upstream: at(index),
            share: config.escalate_share,
            allowance: Mutex::new(MAX_SAVED_ESCALATIONS),
        };
        Self {
            groups: config.to.iter().map(|group| group.iter().map(at).collect()).collect(),
            stronger: config.escalate_to.as_ref().map(stronger),
        }
    }

    /// The replicas that are tried first.
    pub(super) fn first_group(&self) -> &[Arc<Upstream>] {
        &self.groups[0]
    }

    /// Whether it is one of those, or on the same server. No other backend gets a client's key.
    pub(super) fn is_first(&self, upstream: &Arc<Upstream>) -> bool {
        upstream.backend.config.server_of.is_some() || holds(self.first_group(), upstream)
    }

    /// Those of the client's that `upstream` may have.
    pub(super) fn credentials_for(
        &self,
        upstream: &Arc<Upstream>,
        clients: &Credentials,
    ) -> Credentials {
        let mut credentials = clients.clone();
        if !self.is_first(upstream) {
            credentials.forget_keys();
        }
        credentials
    }

    pub(super) fn upstreams(&self) -> impl Iterator<Item = &Arc<Upstream>> {
        self.groups.iter().flatten()
    }

    /// The best of the backends that pass `is_left`. One that has been down comes last, since it may still beat an error.
    pub(super) fn next(
        &self,
        is_left: impl Fn(&Arc<Upstream>) -> bool,
        conversation: &Conversation,
    ) -> Option<&Arc<Upstream>> {
        let best = |is_wanted: &dyn Fn(&Arc<Upstream>) -> bool| {
            self.groups.iter().find_map(|group| match &group[..] {
                [only] => Some(only).filter(|only| is_wanted(only)),
                _ => replica(group.iter().filter(|one| is_wanted(one)).collect(), conversation),
            })
        };
        best(&|upstream| is_left(upstream) && upstream.is_up()).or_else(|| best(&is_left))
    }
}

pub(super) fn holds(upstreams: &[Arc<Upstream>], upstream: &Arc<Upstream>) -> bool {
    upstreams.iter().any(|own| Arc::ptr_eq(own, upstream))
}

/// Rendezvous hashing of the user's first words, which stay the same through a conversation. It needs no memory, and a
/// replica that fails moves only its own conversations.
fn replica<'a>(
    replicas: Vec<&'a Arc<Upstream>>,
    conversation: &Conversation,
) -> Option<&'a Arc<Upstream>> {
    let opening = conversation.messages().find(|message| message.source == Source::User);
    let loads: Vec<_> = replicas.iter().map(|replica| replica.load()).collect();
    let most = loads.iter().min()? + STICKINESS;
    let rank = |replica: &&Arc<Upstream>| {
        let key = (&replica.backend.config.name, opening.map(|message| &message.text));
        BuildHasherDefault::<DefaultHasher>::default().hash_one(key)
    };
    let free = replicas.into_iter().zip(loads).filter(|(_, load)| *load <= most);
    free.map(|(replica, _)| replica).max_by_key(rank)
}

impl Stronger {
    /// Each turn of the route earns its share of an escalation.
    pub(super) fn count_turn(&self) {
        counter!("forge_escalatable_turns_total").increment(1);
        let mut allowance = self.allowance();
        *allowance = (*allowance + self.share).min(MAX_SAVED_ESCALATIONS);
    }

    /// Uses up one escalation, if one is left.
    pub(super) fn spend(&self) -> bool {
        let mut allowance = self.allowance();
        let is_allowed = self.share >= 1.0 || *allowance >= 1.0;
        if is_allowed {
            *allowance -= 1.0;
        } else {
            counter!("forge_escalations_over_limit_total").increment(1);
            tracing::info!(
                "a turn is not escalated, since the route has used its `escalate_share`"
            );
        }
        is_allowed
    }

    fn allowance(&self) -> MutexGuard<'_, f64> {
        self.allowance.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
