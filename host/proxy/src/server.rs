//! Accepts connections, sheds idle ones when there are too many, and drains them at shutdown.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use socket2::SockRef;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::time::timeout;
use tokio_io_timeout::TimeoutWriter;
use tokio_util::either::Either;
use tokio_util::io::InspectWriter;

use crate::Proxy;
use crate::activity::Activity;

/// Closing a socket with unread data resets it, and the client would lose the refusal of its upload.
const LINGER: Duration = Duration::from_secs(2);
/// After running out of file descriptors, say.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// When every place is taken, a connection that brings no whole request in this time loses its own.
const GRACE: Duration = Duration::from_secs(1);
const UPKEEP: Duration = Duration::from_secs(60);

/// The places for connections.
struct Door {
    places: Arc<Semaphore>,
    crowding: watch::Sender<()>,
    closing: watch::Sender<()>,
}

/// What one connection holds.
struct Place {
    _permit: OwnedSemaphorePermit,
    crowding: watch::Receiver<()>,
    /// Held for as long as it may owe an answer.
    closing: watch::Receiver<()>,
}

/// Stops listening when dropped, even if a forked child of the embedding program still holds the socket.
struct Listener(TcpListener);

impl Drop for Listener {
    fn drop(&mut self) {
        // Only Linux can shut a listening socket down.
        let _ = SockRef::from(&self.0).shutdown(std::net::Shutdown::Read);
    }
}

impl Door {
    async fn next(&self, Listener(listener): &Listener) -> std::io::Result<(TcpStream, Place)> {
        let (socket, _) = listener.accept().await?;
        loop {
            if self.places.available_permits() == 0 {
                self.crowding.send_replace(());
            }
            if let Ok(Ok(permit)) = timeout(GRACE, Arc::clone(&self.places).acquire_owned()).await {
                let (crowding, closing) = (self.crowding.subscribe(), self.closing.subscribe());
                return Ok((socket, Place { _permit: permit, crowding, closing }));
            }
        }
    }
}

impl Proxy {
    /// Serves until `shutdown` completes and the requests in flight are answered.
    pub async fn serve(mut self, listener: TcpListener, shutdown: impl Future<Output = ()>) {
        self.is_on_loopback =
            listener.local_addr().map_or(true, |address| address.ip().is_loopback());
        let listener = Listener(listener);
        let (places, (crowding, closing)) =
            (Semaphore::new(self.limits.connections).into(), Default::default());
        let (proxy, door) = (Arc::new(self), Door { places, crowding, closing });
        let (mut shutdown, mut upkeep) = (pin!(shutdown), pin!(proxy.expire_responses()));
        loop {
            let accepted = tokio::select! {
                accepted = door.next(&listener) => accepted,
                () = &mut shutdown => break,
                never = &mut upkeep => match never {},
            };
            match accepted {
                Ok((socket, place)) => {
                    tokio::spawn(Arc::clone(&proxy).converse(socket, place));
                }
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                }
            }
        }
        drop(listener);
        door.closing.send_replace(());
        door.closing.closed().await;
    }

    /// An idle proxy must not keep conversations either.
    async fn expire_responses(&self) -> Infallible {
        loop {
            tokio::time::sleep(UPKEEP).await;
            self.responses.expire();
        }
    }

    async fn converse(self: Arc<Self>, socket: TcpStream, mut place: Place) {
        // Without it, streamed words wait for acknowledgements. It fails only on a dead socket.
        let _ = socket.set_nodelay(true);
        let activity = Activity::default();
        let mut socket = match &self.tls {
            None => Either::Left(socket),
            Some(tls) => tokio::select! {
                shaken = timeout(self.limits.patience, Box::pin(tls.accept(socket))) => match shaken {
                    Ok(Ok(secured)) => Either::Right(Box::new(secured)),
                    Ok(Err(error)) => return tracing::debug!("a TLS handshake failed: {error}"),
                    Err(_) => return,
                },
                () = crowded_out(&mut place.crowding, &activity) => return,
                _ = place.closing.changed() => return,
            },
        };
        let service = service_fn(|request| async {
            Ok::<_, Infallible>(self.route(request, &activity).await)
        });
        let mut impatient =
            TimeoutWriter::new(InspectWriter::new(&mut socket, |_| activity.note_progress()));
        impatient.set_timeout(Some(self.limits.patience));
        let mut connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(self.limits.patience)
            .serve_connection(TokioIo::new(Box::pin(impatient)), service);
        let ended = tokio::select! {
            ended = &mut connection => ended,
            () = crowded_out(&mut place.crowding, &activity) => return,
            _ = place.closing.changed() => {
                std::pin::Pin::new(&mut connection).graceful_shutdown();
                (&mut connection).await
            }
        };
        drop((connection, place.closing));
        match ended {
            Ok(()) => {
                let _ = timeout(LINGER, tokio::io::copy(&mut socket, &mut tokio::io::sink())).await;
            }
            Err(error) => tracing::debug!("a client connection ended: {error}"),
        }
    }
}

async fn crowded_out(crowding: &mut watch::Receiver<()>, activity: &Activity) {
    while crowding.changed().await.is_ok() && !activity.stays_idle(GRACE).await {}
}
