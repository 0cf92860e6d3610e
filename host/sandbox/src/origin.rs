//! Which origins and addresses a grant covers. All of it is pure, and nothing here connects.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr};
use std::str::FromStr;
use std::sync::LazyLock;

use ipnet::IpNet;
use url::{Host, Url};

/// Stands in for `*` while the rest is parsed.
const WILDCARD: &str = "wildcard.invalid";

/// The ranges that are not the public internet, of IPv4 and of IPv6's global block.
static RESERVED: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    let ranges = "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 \
        192.0.2.0/24 192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 224.0.0.0/3 \
        2001::/23 2001:db8::/32 2002::/16 3fff::/20";
    ranges.split(' ').flat_map(str::parse).collect()
});

#[derive(Debug, Clone, PartialEq, Eq)]
enum Hosts {
    One(Host),
    /// Those that end so. The ending is empty or starts with a dot.
    EndingIn(String),
}

/// A scheme, a host and a port, as in `https://*.example.com`. The scheme is https unless given.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct WebOrigin {
    scheme: String,
    hosts: Hosts,
    port: u16,
}

impl FromStr for WebOrigin {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let expected = "expected an origin such as https://example.com, https://*.example.com or http://127.0.0.1:8080";
        let (scheme, authority) = text.trim().split_once("://").unwrap_or(("https", text.trim()));
        let after_star = authority.strip_prefix('*');
        let authority =
            after_star.map_or_else(|| authority.to_owned(), |rest| format!("{WILDCARD}{rest}"));
        let url = Url::parse(&format!("{scheme}://{authority}")).map_err(|_| expected)?;
        let is_bare = url.as_str().strip_suffix('/') == Some(&url.origin().ascii_serialization());
        if !is_bare || !["http", "https"].contains(&url.scheme()) || url.as_str().contains('*') {
            return Err(expected);
        }
        let hosts = match after_star.and(url.domain()).and_then(|name| name.strip_prefix(WILDCARD))
        {
            Some(ending) if ending.is_empty() || ending.starts_with('.') => {
                Hosts::EndingIn(ending.to_owned())
            }
            Some(_) => return Err(expected),
            None => Hosts::One(url.host().ok_or(expected)?.to_owned()),
        };
        Ok(Self {
            scheme: url.scheme().to_owned(),
            hosts,
            port: url.port_or_known_default().ok_or(expected)?,
        })
    }
}

impl fmt::Display for WebOrigin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.hosts {
            Hosts::One(host) => write!(f, "{}://{host}:{}", self.scheme, self.port),
            Hosts::EndingIn(ending) => write!(f, "{}://*{ending}:{}", self.scheme, self.port),
        }
    }
}

impl WebOrigin {
    /// Whether it stands for more than one host.
    pub fn is_wildcard(&self) -> bool {
        matches!(self.hosts, Hosts::EndingIn(_))
    }

    pub(crate) fn is_on(&self, host: &str) -> bool {
        matches!(&self.hosts, Hosts::One(own) if own.to_string().trim_matches(['[', ']']) == host)
    }

    pub(crate) fn matches(&self, url: &Url) -> bool {
        self.has_scheme_and_port(url)
            && match &self.hosts {
                Hosts::One(host) => url.host().is_some_and(|asked| asked == *host),
                Hosts::EndingIn(ending) => {
                    ending.is_empty() || url.domain().is_some_and(|name| name.ends_with(ending))
                }
            }
    }

    fn has_scheme_and_port(&self, url: &Url) -> bool {
        url.scheme() == self.scheme && url.port_or_known_default() == Some(self.port)
    }

    fn names(&self, address: IpAddr, url: &Url) -> bool {
        self.has_scheme_and_port(url)
            && match &self.hosts {
                Hosts::One(Host::Ipv4(own)) => address.to_canonical() == *own,
                Hosts::One(Host::Ipv6(own)) => address.to_canonical() == own.to_canonical(),
                Hosts::One(Host::Domain(own)) => {
                    own == "localhost" && self.matches(url) && address.is_loopback()
                }
                Hosts::EndingIn(_) => false,
            }
    }
}

/// Whether a request for `url` may go to `address`. One that is not public needs a grant of its own,
/// because anyone can point a name at it.
pub(crate) fn may_connect(grants: &[WebOrigin], url: &Url, address: IpAddr) -> bool {
    grants.iter().any(|grant| grant.matches(url))
        && (is_public(address) || grants.iter().any(|grant| grant.names(address, url)))
}

fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        // NAT64 carries an IPv4 address in its last bits.
        IpAddr::V6(v6) if v6.segments()[..6] == [0x64, 0xff9b, 0, 0, 0, 0] => {
            is_public(Ipv4Addr::from_bits(v6.to_bits() as u32).into())
        }
        IpAddr::V6(v6) if v6.segments()[0] >> 13 != 1 => false,
        address => !RESERVED.iter().any(|range| range.contains(&address)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PUBLIC: &str = "93.184.215.14";

    fn allows(grants: &str, url: &str, address: &str) -> bool {
        let grants: Vec<_> = grants.split(' ').map(|grant| grant.parse().unwrap()).collect();
        may_connect(&grants, &url.parse().unwrap(), address.parse().unwrap())
    }

    #[test]
    fn scheme_host_and_port_must_all_match() {
        for (grant, url, is_allowed) in [
            ("Example.COM", "https://example.com:443/a", true),
            ("https://example.com/", "http://example.com", false),
            ("https://example.com", "https://example.com:8443", false),
            ("https://example.com", "https://a.example.com", false),
            ("https://example.com", "https://example.com.evil.test", false),
            ("https://*.example.com", "https://a.b.example.com", true),
            ("https://*.example.com", "https://example.com", false),
            ("https://*.example.com", "https://badexample.com", false),
            ("*", "https://anything.test", true),
            ("*", "http://anything.test", false),
        ] {
            assert_eq!(allows(grant, url, PUBLIC), is_allowed, "{grant} {url}");
        }
    }

    #[test]
    fn an_address_that_is_not_public_needs_a_grant_that_names_it() {
        let addresses = "127.0.0.2 0.0.0.0 10.1.2.3 172.31.0.1 192.168.0.1 169.254.169.254 100.100.100.200 255.255.255.255 \
            ::1 :: fe80::1 fd00:ec2::254 ff02::1 ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::7f00:1 2002:7f00:1::";
        for address in addresses.split(' ') {
            assert!(!allows("* a.test", "https://a.test", address), "{address}");
        }
        assert!(allows("*", "https://a.test", "2606:2800:21f::1"));
        assert!(allows("a.test 10.0.0.1", "https://a.test", "::ffff:10.0.0.1"));
        assert!(!allows("a.test 10.0.0.1:8443", "https://a.test", "10.0.0.1"));
        assert!(allows("localhost", "https://localhost", "::1"));
        assert!(!allows("localhost *", "https://a.test", "127.0.0.1"));
    }

    #[test]
    fn what_is_more_or_less_than_an_origin_is_refused() {
        for text in [
            "",
            "ftp://a.test",
            "https://a.test/api",
            "https://u@a.test",
            "*a.test",
            "a.*.test",
            "a.test?x",
        ] {
            assert!(text.parse::<WebOrigin>().is_err(), "{text}");
        }
    }
}
