//! The transport on standard input and output, with one message on each line.

use std::io::{self, BufRead, BufReader, Read};
use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream;
use rmcp::model::RequestId;
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::{ErrorData, ServiceExt};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::sync::mpsc;
use tokio_util::io::StreamReader;

use super::{Handler, Tools};
use crate::MAX_MESSAGE_BYTES;

/// The method of the request that stands in for one that is too large.
pub(super) const TOO_LARGE: &str = "forgeguard/too-large";

pub(super) fn too_large() -> ErrorData {
    let message = format!("A message may have at most {} MiB.", MAX_MESSAGE_BYTES >> 20);
    ErrorData::invalid_request(message, None)
}

/// Serves until the input ends.
pub async fn serve_stdio(tools: Arc<dyn Tools>) -> Result<(), String> {
    let (sender, mut messages) = mpsc::channel(1);
    std::thread::spawn(move || {
        let mut input = io::stdin().lock();
        while let Some(message) = next_message(&mut input).transpose()
            && sender.blocking_send(message).is_ok()
        {}
    });
    let input = StreamReader::new(stream::poll_fn(move |context| messages.poll_recv(context)));
    let transport = AsyncRwTransport::new_server(input, tokio::io::stdout())
        .with_max_line_length(MAX_MESSAGE_BYTES);
    let service = Handler::new(tools).serve(transport).await.map_err(|error| error.to_string())?;
    service.waiting().await.map(drop).map_err(|error| error.to_string())
}

/// The next line, or a short one that stands in for it if it is too large.
///
/// The library would leave such a request unanswered if its id came last, where some SDKs put it.
fn next_message(input: &mut impl BufRead) -> io::Result<Option<Bytes>> {
    #[derive(Deserialize)]
    struct Envelope {
        id: RequestId,
        method: Option<IgnoredAny>,
    }

    let (mut line, mut start) = (Line { input, has_ended: false }, Vec::new());
    match (&mut line).take(MAX_MESSAGE_BYTES as u64 + 1).read_to_end(&mut start)? {
        0 => return Ok(None),
        1..=MAX_MESSAGE_BYTES => return Ok(Some(start.into())),
        _ => tracing::warn!("The host has sent too much. {}", too_large().message),
    }
    let envelope = serde_json::from_reader(BufReader::new(start.as_slice().chain(&mut line)));
    io::copy(&mut line, &mut io::sink())?;
    let stand_in = match envelope {
        Ok(Envelope { id, method: Some(_) }) => {
            json!({"jsonrpc": "2.0", "id": id, "method": TOO_LARGE})
        }
        Ok(Envelope { id, .. }) => json!({"jsonrpc": "2.0", "id": id, "error": too_large()}),
        // Nobody waits for an answer to it.
        Err(_) => return Ok(Some("\n".into())),
    };
    Ok(Some(format!("{stand_in}\n").into()))
}

/// Reads up to and including the next line break.
struct Line<R> {
    input: R,
    has_ended: bool,
}

impl<R: BufRead> Read for Line<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.has_ended {
            return Ok(0);
        }
        let available = self.input.fill_buf()?;
        let end = memchr::memchr(b'\n', available).map_or(available.len(), |at| at + 1);
        let count = (&available[..end]).read(buffer)?;
        self.input.consume(count);
        self.has_ended = buffer[..count].ends_with(b"\n");
        Ok(count)
    }
}
