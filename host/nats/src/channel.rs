//! Messages of any size between two ends, each of which notices when the other is gone.
//!
//! A frame is a kind, a number and some bytes. NATS may drop a frame but never repeats one, so a gap in
//! the numbers ends the channel.

use std::time::Duration;

use async_nats::{Client, Subject, Subscriber};
use bytes::{Buf, Bytes};
use futures_util::StreamExt;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;
use tokio::time::{Instant, interval, sleep_until};

const BEAT: Duration = Duration::from_secs(1);
const MAX_SILENCE: Duration = Duration::from_secs(5);
/// Below the 64 MiB that a server holds for a slow reader.
const MAX_MESSAGE_BYTES: usize = 48 << 20;
const MAX_PIECE_BYTES: usize = 512 << 10;
/// Each end speaks in its turn.
const MAX_UNREAD_MESSAGES: usize = 4;

const HEAD_BYTES: usize = 5;
const PIECE: u8 = 0;
const LAST_PIECE: u8 = 1;
const HEARTBEAT: u8 = 2;
const GOODBYE: u8 = 3;

/// Why a message was not carried.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each message says it")]
pub enum ChannelError {
    #[error("no worker answers")]
    NoWorker,
    #[error("the connection to the worker was lost")]
    Connection,
    #[error("the message is larger than {} MiB", MAX_MESSAGE_BYTES >> 20)]
    TooLarge,
    #[error("the worker speaks another version")]
    Incompatible,
}

/// Dropping it tells the other end.
pub struct Channel {
    outgoing: mpsc::UnboundedSender<Vec<u8>>,
    incoming: mpsc::Receiver<Vec<u8>>,
}

impl Channel {
    pub(crate) fn start(client: Client, frames: Subscriber, peer: Subject) -> Self {
        let ((outgoing, to_send), (received, incoming)) =
            (mpsc::unbounded_channel(), mpsc::channel(MAX_UNREAD_MESSAGES));
        tokio::spawn(async move {
            // Whichever half ends first ends the other, even one that is stuck behind a lost server.
            tokio::select! {
                _ = send_messages(FrameWriter { client, peer, count: 0 }, to_send) => {}
                _ = receive_messages(frames, received) => {}
            }
        });
        Self { outgoing, incoming }
    }

    /// After an error, nothing of it has been sent.
    pub fn send(&self, message: &impl Serialize) -> Result<(), ChannelError> {
        let bytes = serde_json::to_vec(message).map_err(|_| ChannelError::Incompatible)?;
        if bytes.len() > MAX_MESSAGE_BYTES {
            return Err(ChannelError::TooLarge);
        }
        self.outgoing.send(bytes).map_err(|_| ChannelError::Connection)
    }

    /// It may be cancelled with no loss.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> Result<T, ChannelError> {
        serde_json::from_slice(&self.incoming.recv().await.ok_or(ChannelError::Connection)?)
            .map_err(|_| ChannelError::Incompatible)
    }

    /// Whether the other end is there, as far as is known.
    pub fn is_open(&self) -> bool {
        !self.outgoing.is_closed()
    }

    /// Completes when the other end is gone.
    pub async fn closed(&self) {
        self.outgoing.closed().await;
    }
}

struct FrameWriter {
    client: Client,
    peer: Subject,
    count: u32,
}

impl FrameWriter {
    async fn frame(&mut self, kind: u8, bytes: &[u8]) -> Option<()> {
        let frame = [&[kind][..], &self.count.to_be_bytes(), bytes].concat();
        self.count = self.count.wrapping_add(1);
        self.client.publish(self.peer.clone(), frame.into()).await.ok()
    }
}

async fn send_messages(
    mut writer: FrameWriter,
    mut messages: mpsc::UnboundedReceiver<Vec<u8>>,
) -> Option<()> {
    let mut beats = interval(BEAT);
    beats.reset();
    loop {
        let message = tokio::select! {
            message = messages.recv() => message,
            _ = beats.tick() => {
                writer.frame(HEARTBEAT, &[]).await?;
                continue;
            }
        };
        let Some(message) = message else { return writer.frame(GOODBYE, &[]).await };
        let size = writer.client.max_payload().saturating_sub(HEAD_BYTES).clamp(1, MAX_PIECE_BYTES);
        let mut pieces = message.chunks(size).peekable();
        while let Some(piece) = pieces.next() {
            writer.frame(if pieces.peek().is_some() { PIECE } else { LAST_PIECE }, piece).await?;
        }
    }
}

async fn receive_messages(mut frames: Subscriber, messages: mpsc::Sender<Vec<u8>>) -> Option<()> {
    let (mut message, mut expected) = (Vec::new(), 0u32);
    loop {
        let mut frame: Bytes = tokio::select! {
            biased;
            frame = frames.next() => frame?.payload,
            () = sleep_until(Instant::now() + MAX_SILENCE) => return None,
        };
        let (kind, number) = (frame.try_get_u8().ok()?, frame.try_get_u32().ok()?);
        if kind == GOODBYE || number != expected || message.len() + frame.len() > MAX_MESSAGE_BYTES
        {
            return None;
        }
        expected = expected.wrapping_add(1);
        if matches!(kind, PIECE | LAST_PIECE) {
            message.extend_from_slice(&frame);
        }
        if kind == LAST_PIECE
            && let Err(mpsc::error::TrySendError::Full(_)) =
                messages.try_send(std::mem::take(&mut message))
        {
            return None;
        }
    }
}
