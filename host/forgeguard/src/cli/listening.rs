//! Opens the proxy's socket, and fits its limits to the machine.

use std::io;
use std::net::SocketAddr;

use anyhow::Context;
use forgeguard_proxy::Limits;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpSocket};

use crate::config::Config;

/// With the usual 128, most of a burst of clients would wait a second to connect.
const BACKLOG: u32 = 4096;

pub(super) async fn listen(config: &Config) -> anyhow::Result<TcpListener> {
    let (host, port) = (&*config.proxy.host, config.proxy.port);
    let first_that_binds = async {
        let mut bound = Err(io::ErrorKind::NotFound.into());
        for address in tokio::net::lookup_host((host, port)).await? {
            bound = bound.or_else(|_| bind(address));
        }
        bound
    };
    first_that_binds.await.with_context(|| format!("cannot listen on {host}:{port}"))
}

fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// The limits that were `asked` for, lowered to what the open files allow.
pub(super) fn limits(asked: Limits) -> Limits {
    let descriptors = claim_descriptors();
    let fitted = asked.within(descriptors);
    if fitted.requests < asked.requests {
        tracing::warn!(
            "only {} requests can be in progress at once, since `ulimit -Hn` allows {descriptors} open files",
            fitted.requests
        );
    }
    fitted
}

/// Most systems start a program with 1,024, and let it ask for many more.
fn claim_descriptors() -> usize {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let raised = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    let limit = if raised.is_ok() { maximum } else { current };
    limit.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX)
}
