//! Accepts connections, and lets those in progress finish at shutdown.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use crate::Proxy;

/// For a request's head, and so also for an idle connection.
const HEAD_TIMEOUT: Duration = Duration::from_secs(30);
/// Closing a socket with unread data resets it, and the client would lose the refusal of its upload.
const LINGER: Duration = Duration::from_secs(2);
/// After running out of file descriptors, say.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

impl Proxy {
    /// Serves until `shutdown` completes and the requests in flight are answered.
    pub async fn serve(mut self, listener: TcpListener, shutdown: impl Future<Output = ()>) {
        self.is_on_loopback =
            listener.local_addr().map_or(true, |address| address.ip().is_loopback());
        let proxy = Arc::new(self);
        // Each connection holds a receiver for as long as it may owe an answer.
        let (closing, _) = watch::channel(());
        let mut shutdown = pin!(shutdown);
        loop {
            let accepted = tokio::select! {
                accepted = listener.accept() => accepted,
                () = &mut shutdown => break,
            };
            match accepted {
                Ok((socket, _)) => {
                    tokio::spawn(Arc::clone(&proxy).converse(socket, closing.subscribe()));
                }
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                }
            }
        }
        drop(listener);
        closing.send_replace(());
        closing.closed().await;
    }

    async fn converse(self: Arc<Self>, mut socket: TcpStream, mut closing: watch::Receiver<()>) {
        // Without it, streamed words wait for acknowledgements. It fails only on a dead socket.
        let _ = socket.set_nodelay(true);
        let service = service_fn(|request| {
            let proxy = Arc::clone(&self);
            async { Ok::<_, Infallible>(proxy.route(request).await) }
        });
        let mut connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEAD_TIMEOUT)
            .serve_connection(TokioIo::new(&mut socket), service);
        let ended = tokio::select! {
            ended = &mut connection => ended,
            _ = closing.changed() => {
                std::pin::Pin::new(&mut connection).graceful_shutdown();
                (&mut connection).await
            }
        };
        drop((connection, closing));
        match ended {
            Ok(()) => {
                let mut unread = tokio::io::sink();
                let _ =
                    tokio::time::timeout(LINGER, tokio::io::copy(&mut socket, &mut unread)).await;
            }
            Err(error) => tracing::debug!("a client connection ended: {error}"),
        }
    }
}
