//! Connections between callers and workers, over NATS.
//!
//! A caller asks a [`Pool`] for a [`Channel`], and one worker of the queue group takes it. Since opening
//! a channel has no effect, it is tried again if that worker is silent. Nothing is ever sent twice on one.

mod channel;

use std::path::PathBuf;
use std::time::Duration;

use async_nats::{Client, ConnectOptions, Event, ServerAddr, StatusCode, Subscriber};
use futures_util::StreamExt;
use tokio::time::{sleep, timeout};

pub use self::channel::{Channel, ChannelError};

const QUEUE_GROUP: &str = "workers";
/// Long enough for a worker to be restarted.
const PATIENCE: Duration = Duration::from_secs(8);
const POLL: Duration = Duration::from_millis(100);
const OPENING_TIMEOUT: Duration = Duration::from_secs(1);

/// How to reach the server.
#[derive(Clone, Default)]
pub struct Settings {
    /// One or more, with commas between them.
    pub urls: String,
    /// Keeps sets of workers apart.
    pub pool: String,
    /// A `.creds` file.
    pub credentials: Option<PathBuf>,
    /// A token.
    pub token: Option<String>,
    /// A user and a password.
    pub login: Option<(String, String)>,
    /// The certificates to trust.
    pub ca: Option<PathBuf>,
    /// This client's certificate and key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

/// The workers that share a name.
#[derive(Clone)]
pub struct Pool {
    client: Client,
    subject: String,
}

/// Takes the channels that callers open.
pub struct Listener {
    client: Client,
    openings: Subscriber,
}

impl Pool {
    /// The error holds no credentials. A connection that breaks later is made again.
    pub async fn connect(settings: Settings) -> Result<Self, String> {
        let Settings { urls, pool, credentials, token, login, ca, identity } = settings;
        if pool.is_empty()
            || !pool.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
        {
            return Err("a pool's name has only letters, digits, `_` and `-`".into());
        }
        let servers: Result<Vec<ServerAddr>, _> =
            urls.split(',').map(|url| url.trim().parse()).collect();
        let servers =
            servers.map_err(|_| "the URL is not like nats://HOST:4222 or tls://HOST:4222")?;
        if urls.contains('@') {
            return Err("credentials go in FORGE_NATS_TOKEN, or in FORGE_NATS_USER and FORGE_NATS_PASSWORD, not in the URL".into());
        }
        let mut options = ConnectOptions::new()
            .name("forgeguard")
            .require_tls(ca.is_some() || identity.is_some())
            .event_callback(async |event| match event {
                Event::Connected | Event::Closed | Event::Draining => {}
                event => tracing::warn!("NATS: {event}"),
            });
        if let Some(path) = credentials {
            let read = options.credentials_file(&path).await;
            options = read.map_err(|error| format!("cannot use {}: {error}", path.display()))?;
        }
        options = token.into_iter().fold(options, ConnectOptions::token);
        options = ca.into_iter().fold(options, ConnectOptions::add_root_certificates);
        if let Some((user, password)) = login {
            options = options.user_and_password(user, password);
        }
        if let Some((certificate, key)) = identity {
            options = options.add_client_certificate(certificate, key);
        }
        let client = options.connect(servers).await.map_err(|error| error.to_string())?;
        Ok(Self { client, subject: format!("forgeguard.v1.{pool}") })
    }

    /// A channel to any one worker.
    pub async fn open(&self) -> Result<Channel, ChannelError> {
        let opening = async {
            loop {
                if let Ok(Some(channel)) = timeout(OPENING_TIMEOUT, self.try_opening()).await {
                    return channel;
                }
                // With no worker there, the server says so at once.
                sleep(POLL).await;
            }
        };
        timeout(PATIENCE, opening).await.map_err(|_| ChannelError::NoWorker)
    }

    async fn try_opening(&self) -> Option<Channel> {
        let inbox = self.client.new_inbox();
        let mut frames = self.client.subscribe(inbox.clone()).await.ok()?;
        self.client.publish_with_reply(self.subject.clone(), inbox, "".into()).await.ok()?;
        let answer = frames
            .next()
            .await
            .filter(|answer| answer.status != Some(StatusCode::NO_RESPONDERS))?;
        Some(Channel::start(self.client.clone(), frames, answer.reply?))
    }

    /// Joins the queue group, and returns when the server knows of it.
    pub async fn listen(&self) -> Result<Listener, String> {
        let joined = self.client.queue_subscribe(self.subject.clone(), QUEUE_GROUP.into()).await;
        let openings = joined.map_err(|error| error.to_string())?;
        self.flush().await;
        Ok(Listener { client: self.client.clone(), openings })
    }

    /// The client's own flush does not wait for the server.
    async fn flush(&self) {
        let echo = async {
            let inbox = self.client.new_inbox();
            let mut echoes = self.client.subscribe(inbox.clone()).await.ok()?;
            self.client.publish(inbox, "".into()).await.ok()?;
            echoes.next().await
        };
        let _ = timeout(OPENING_TIMEOUT, echo).await;
    }
}

impl Listener {
    /// The next channel. `None` if the connection has ended for good.
    pub async fn accept(&mut self) -> Option<Channel> {
        loop {
            let Some(caller) = self.openings.next().await?.reply else { continue };
            let inbox = self.client.new_inbox();
            let frames = self.client.subscribe(inbox.clone()).await.ok()?;
            if self.client.publish_with_reply(caller.clone(), inbox, "".into()).await.is_ok() {
                return Some(Channel::start(self.client.clone(), frames, caller));
            }
        }
    }
}
