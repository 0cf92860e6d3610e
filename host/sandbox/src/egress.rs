//! The HTTP proxy through which a command reaches the granted origins, and nothing else.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use forgeguard_shell::Remarks;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::timeout;
use url::{Position, Url};

use crate::WebOrigin;
use crate::destination::{Unreachable, addresses};
use crate::guest_log::one_line;

/// In the command's own network. Few servers would choose it.
pub(crate) const PORT: u16 = 41_999;
const MAX_CONNECTIONS: usize = 128;
const MAX_HEAD_BYTES: usize = 64 << 10;
const MAX_HEADERS: usize = 100;
const MAX_REMARKS: usize = 8;
const MAX_REMARK_BYTES: usize = 1024;
/// For a request's head, and for the connection to its server.
const PATIENCE: Duration = Duration::from_secs(30);
/// Each request gets a connection of its own, to the host that was checked.
const REPLACED_HEADERS: [&str; 4] =
    ["host", "connection", "proxy-connection", "proxy-authorization"];

/// What points programs to the proxy. Their own loopback stays theirs, unless a grant names the machine's.
pub(crate) fn variables(origins: &[WebOrigin]) -> Vec<(OsString, OsString)> {
    let own = ["localhost", "127.0.0.1", "::1"]
        .into_iter()
        .filter(|host| origins.iter().all(|origin| !origin.is_on(host)));
    let (proxy, direct) = (format!("http://127.0.0.1:{PORT}"), own.collect::<Vec<_>>().join(","));
    let lower = [("http_proxy", &proxy), ("https_proxy", &proxy), ("no_proxy", &direct)];
    let both = lower.into_iter().flat_map(|(name, value)| {
        [name.to_owned(), name.to_uppercase()].map(|name| (name.into(), value.into()))
    });
    both.chain([("NODE_USE_ENV_PROXY".into(), "1".into())]).collect()
}

pub(crate) struct Egress {
    pub(crate) origins: Vec<WebOrigin>,
    /// The setting that would grant another origin.
    pub(crate) setting: String,
    pub(crate) remarks: Remarks,
    pub(crate) refused: Mutex<BTreeSet<String>>,
}

/// A request, as far as it has been read.
struct Request {
    url: Url,
    is_tunnel: bool,
    /// The first bytes for its server.
    opening: Vec<u8>,
}

impl Egress {
    /// Serves until the result is dropped.
    pub(crate) fn serve(self, listener: std::net::TcpListener) -> io::Result<JoinSet<()>> {
        listener.set_nonblocking(true)?;
        let (egress, listener, mut task) =
            (Arc::new(self), TcpListener::from_std(listener)?, JoinSet::new());
        task.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(Arc::clone(&egress).relay(client));
                while connections.try_join_next().is_some() {}
                if connections.len() == MAX_CONNECTIONS {
                    connections.join_next().await;
                }
            }
        });
        Ok(task)
    }

    async fn relay(self: Arc<Self>, mut client: TcpStream) -> io::Result<()> {
        let Some(request) = timeout(PATIENCE, read_request(&mut client)).await?? else {
            return refuse(
                client,
                "400 Bad Request",
                "This proxy takes CONNECT, or a whole http:// URL.",
            )
            .await;
        };
        let mut server = match timeout(PATIENCE, self.connect(&request)).await {
            Ok(Ok(server)) => server,
            Ok(Err(Unreachable::Denied { resource, grant })) => {
                return refuse(client, "403 Forbidden", &self.deny(&resource, &grant)).await;
            }
            _ => return refuse(client, "502 Bad Gateway", "The server cannot be reached.").await,
        };
        if request.is_tunnel {
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
        }
        client.set_nodelay(true).and(server.set_nodelay(true))?;
        server.write_all(&request.opening).await?;
        tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop)
    }

    async fn connect(
        &self,
        Request { url, is_tunnel, .. }: &Request,
    ) -> Result<TcpStream, Unreachable> {
        // A tunnel names no scheme, and some clients open one for plain HTTP too.
        let plain = url
            .port_or_known_default()
            .and_then(|port| Url::parse(&format!("http://{}:{port}", url.host_str()?)).ok());
        let is_granted = |url: &Url| self.origins.iter().any(|origin| origin.matches(url));
        let plain = plain.filter(|plain| *is_tunnel && is_granted(plain));
        let addresses = addresses(&self.origins, plain.as_ref().unwrap_or(url)).await?;
        TcpStream::connect(&*addresses).await.map_err(|_| Unreachable::NotFound)
    }

    /// Few programs show the body of a proxy's refusal, so it also goes among the command's errors.
    fn deny(&self, resource: &str, grant: &str) -> String {
        let message = format!(
            "{resource} is out of reach. To allow it, the user must give {grant:?} to {}.",
            self.setting
        );
        let (message, mut refused) = (
            one_line(&message, MAX_REMARK_BYTES),
            self.refused.lock().unwrap_or_else(PoisonError::into_inner),
        );
        if refused.len() < MAX_REMARKS && refused.insert(message.clone()) {
            self.remarks.add(&message);
        }
        message
    }
}

/// `None` if it is no request for a proxy.
async fn read_request(client: &mut TcpStream) -> io::Result<Option<Request>> {
    let mut bytes = Vec::new();
    while bytes.len() < MAX_HEAD_BYTES && client.read_buf(&mut bytes).await? > 0 {
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut head = httparse::Request::new(&mut headers);
        match head.parse(&bytes) {
            Ok(httparse::Status::Partial) => {}
            Ok(httparse::Status::Complete(length)) => return Ok(request(&head, &bytes[length..])),
            Err(_) => break,
        }
    }
    Ok(None)
}

fn request(head: &httparse::Request<'_, '_>, rest: &[u8]) -> Option<Request> {
    let (method, target) = head.method.zip(head.path)?;
    if method == "CONNECT" {
        return Some(Request {
            url: Url::parse(&format!("https://{target}")).ok()?,
            is_tunnel: true,
            opening: rest.to_vec(),
        });
    }
    let url = Url::parse(target).ok().filter(|url| url.scheme() == "http")?;
    let (host, path) = (
        &url[Position::BeforeHost..Position::AfterPort],
        &url[Position::BeforePath..Position::AfterQuery],
    );
    let mut opening = format!(
        "{method} {path} HTTP/1.{}\r\nHost: {host}\r\nConnection: close\r\n",
        head.version?
    )
    .into_bytes();
    for header in head.headers.iter().filter(|header| {
        !REPLACED_HEADERS.iter().any(|name| header.name.eq_ignore_ascii_case(name))
    }) {
        opening.extend([header.name.as_bytes(), b": ", header.value, b"\r\n"].concat());
    }
    opening.extend([b"\r\n", rest].concat());
    Some(Request { url, is_tunnel: false, opening })
}

async fn refuse(mut client: TcpStream, status: &str, message: &str) -> io::Result<()> {
    let answer = format!(
        "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{message}",
        message.len()
    );
    client.write_all(answer.as_bytes()).await
}
