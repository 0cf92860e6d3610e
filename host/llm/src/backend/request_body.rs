//! A request's body in pieces, so that a long conversation is not copied once more to be sent.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};

/// Short pieces are joined up to this size, since each write costs a system call.
const FRAME_BYTES: usize = 256 << 10;

/// JSON for a backend. A clone shares its pieces.
#[derive(Clone, PartialEq, Eq)]
pub struct RequestBody(Vec<Bytes>);

impl From<Bytes> for RequestBody {
    fn from(whole: Bytes) -> Self {
        Self(vec![whole])
    }
}

impl From<Vec<Bytes>> for RequestBody {
    fn from(pieces: Vec<Bytes>) -> Self {
        Self(pieces)
    }
}

impl RequestBody {
    pub(crate) fn joined(&self) -> Bytes {
        self.0.concat().into()
    }

    pub(super) fn to_upload(&self) -> reqwest::Body {
        match &self.0[..] {
            [whole] => whole.clone().into(),
            _ => reqwest::Body::wrap(Upload(self.0.clone().into_iter())),
        }
    }
}

struct Upload(std::vec::IntoIter<Bytes>);

impl Body for Upload {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let (pieces, mut bytes) = (self.0.as_slice(), 0);
        let fits = |piece: &&Bytes| {
            bytes += piece.len();
            bytes <= FRAME_BYTES
        };
        let frame = match pieces.iter().take_while(fits).count() {
            0 | 1 => self.0.next(),
            count => {
                let joined = pieces[..count].concat();
                self.0.nth(count - 1).map(|_| joined.into())
            }
        };
        Poll::Ready(frame.map(|data| Ok(Frame::data(data))))
    }

    fn is_end_stream(&self) -> bool {
        self.0.as_slice().is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.0.as_slice().iter().map(|piece| piece.len() as u64).sum())
    }
}
