//! Finds the addresses to which the grants let a request go.

use std::net::{IpAddr, SocketAddr};

use url::{Host, Url};

use crate::WebOrigin;
use crate::origin::may_connect;

pub(crate) enum Unreachable {
    /// `grant` would allow the `resource`.
    Denied {
        resource: String,
        grant: String,
    },
    NotFound,
}

/// Looks the host up once, and only if it is granted: a lookup alone can carry data out.
pub(crate) async fn addresses(
    grants: &[WebOrigin],
    url: &Url,
) -> Result<Vec<SocketAddr>, Unreachable> {
    let origin = url.origin().ascii_serialization();
    if !grants.iter().any(|grant| grant.matches(url)) {
        return Err(Unreachable::Denied { resource: origin.clone(), grant: origin });
    }
    let (host, port) = url.host().zip(url.port_or_known_default()).ok_or(Unreachable::NotFound)?;
    let found: Vec<SocketAddr> = match host {
        Host::Ipv4(address) => vec![(IpAddr::from(address), port).into()],
        Host::Ipv6(address) => vec![(IpAddr::from(address), port).into()],
        Host::Domain(name) => tokio::net::lookup_host((name, port))
            .await
            .map_err(|_| Unreachable::NotFound)?
            .collect(),
    };
    let (allowed, private): (Vec<_>, Vec<_>) =
        found.into_iter().partition(|to| may_connect(grants, url, to.ip()));
    match private.first() {
        _ if !allowed.is_empty() => Ok(allowed),
        Some(address) => Err(Unreachable::Denied {
            resource: format!("{origin}, whose address is not public"),
            grant: format!("{}://{address}", url.scheme()),
        }),
        None => Err(Unreachable::NotFound),
    }
}
