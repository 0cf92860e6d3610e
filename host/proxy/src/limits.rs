//! What clients may take of the proxy.

use std::time::Duration;

/// For the log, the listener, plugins' files and the like.
const OWN_DESCRIPTORS: usize = 128;

/// Of a request's line and headers. It is also the most that a connection buffers.
pub(crate) const MAX_HEAD_BYTES: usize = 64 << 10;

/// The limits on clients. `docs/limits.md` says what a client sees at each.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Limits {
    /// Of one request. Default 64 MiB.
    pub body_bytes: usize,
    /// In progress at once. Default 4,096.
    pub requests: usize,
    /// Open at once. Default 16,384.
    pub connections: usize,
    /// How long a client may be idle, take over a request's head, or leave its answer unread. It
    /// has twice as long for a body. Default 30 s.
    pub patience: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            body_bytes: 64 << 20,
            requests: 4096,
            connections: 16_384,
            patience: Duration::from_secs(30),
        }
    }
}

impl Limits {
    /// What can be served with this many file descriptors. A request takes one to its client and one
    /// to the backend, and as many again are left for the clients that are idle or being refused.
    #[must_use]
    pub fn within(self, descriptors: usize) -> Self {
        let spare = descriptors.saturating_sub(OWN_DESCRIPTORS).max(3);
        let requests = self.requests.min(spare / 3);
        let connections = self.connections.max(2 * requests).min(spare - requests);
        Self { requests, connections, ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_has_64_mib_and_30_seconds() {
        let Limits { body_bytes, patience, .. } = Limits::default();
        assert_eq!((body_bytes, patience.as_secs()), (64 << 20, 30));
    }

    #[test]
    fn requests_and_connections_fit_the_descriptors() {
        let fitted = |requests, descriptors| {
            let limits = Limits { requests, ..Limits::default() }.within(descriptors);
            (limits.requests, limits.connections)
        };
        assert_eq!(fitted(Limits::default().requests, usize::MAX), (4096, 16_384));
        assert_eq!(fitted(4096, 1024), (298, 598));
        assert_eq!(fitted(4, 1024), (4, 892));
        assert_eq!(fitted(20_000, 1 << 20), (20_000, 40_000));
        assert_eq!(fitted(4096, 64), (1, 2));
    }
}
