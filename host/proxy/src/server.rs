//! Accepts connections, sheds idle ones when there are too many, and drains them at shutdown.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::time::timeout;
use tokio_io_timeout::TimeoutWriter;
use tokio_util::either::Either;
use tokio_util::io::{InspectReader, InspectWriter};

use crate::Proxy;
use crate::activity::Activity;
use crate::limits::MAX_HEAD_BYTES;

/// Closing a socket with unread data resets it, and the client would lose the refusal of its upload. So the rest is
/// read and dropped, until the client has been silent for this long.
const LINGER: Duration = Duration::from_secs(5);
/// Every connection has a buffer of this size, and the limit on connections bounds those.
const BASE_BUFFER_BYTES: usize = 8 << 10;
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
    crowding: watch::Sender<()>,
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
                let (crowding, closing) = (self.crowding.clone(), self.closing.subscribe());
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
        let (activity, mut crowding) = (Activity::default(), place.crowding.subscribe());
        let mut socket = match &self.tls {
            None => Either::Left(socket),
            Some(tls) => tokio::select! {
                shaken = timeout(self.limits.patience, Box::pin(tls.accept(socket))) => match shaken {
                    Ok(Ok(secured)) => Either::Right(Box::new(secured)),
                    Ok(Err(error)) => return tracing::debug!("a TLS handshake failed: {error}"),
                    Err(_) => return,
                },
                () = crowded_out(&mut crowding, &activity) => return,
                _ = place.closing.changed() => return,
            },
        };
        let service = service_fn(|request| async {
            Ok::<_, Infallible>(self.route(request, &activity).await)
        });
        let counted =
            InspectReader::new(&mut socket, self.buffer_meter(&activity, &place.crowding));
        let mut impatient =
            TimeoutWriter::new(InspectWriter::new(counted, |_| activity.note_progress()));
        impatient.set_timeout(Some(self.limits.patience));
        let mut connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .max_buf_size(MAX_HEAD_BYTES)
            .header_read_timeout(self.limits.patience)
            .serve_connection(TokioIo::new(Box::pin(impatient)), service);
        let ended = tokio::select! {
            ended = &mut connection => ended,
            () = crowded_out(&mut crowding, &activity) => return,
            _ = place.closing.changed() => {
                std::pin::Pin::new(&mut connection).graceful_shutdown();
                (&mut connection).await
            }
        };
        drop((connection, place.closing));
        match ended {
            Ok(()) => tokio::select! {
                _ = timeout(self.limits.patience.saturating_mul(2), linger(&mut socket)) => {}
                () = crowded_out(&mut crowding, &activity) => {}
            },
            Err(error) => tracing::debug!("a client connection ended: {error}"),
        }
    }

    /// Counts a connection's buffer, which grows with a request and never shrinks. When the buffers take more
    /// than their part of the budget, idle connections are shed.
    fn buffer_meter(&self, activity: &Activity, crowding: &watch::Sender<()>) -> impl FnMut(&[u8]) {
        let (mut of_all, mut of_buffers) = (self.budget.claim(), self.buffers.claim());
        let (mut counted_at, mut bytes) = (0, 0);
        move |read| {
            let is_new = std::mem::replace(&mut counted_at, activity.count()) != counted_at;
            bytes = (if is_new { 0 } else { bytes } + read.len()).min(MAX_HEAD_BYTES);
            let grown = bytes.saturating_sub(BASE_BUFFER_BYTES);
            of_all.overdraw(grown);
            if of_buffers.overdraw(grown) {
                crowding.send_replace(());
            }
        }
    }
}

async fn linger(socket: &mut (impl AsyncRead + Unpin)) {
    let mut dropped = vec![0; BASE_BUFFER_BYTES];
    while let Ok(Ok(1..)) = timeout(LINGER, socket.read(&mut dropped)).await {}
}

async fn crowded_out(crowding: &mut watch::Receiver<()>, activity: &Activity) {
    while crowding.changed().await.is_ok() && !activity.stays_idle(GRACE).await {}
}
