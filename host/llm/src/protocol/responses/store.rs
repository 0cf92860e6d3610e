//! Keeps recent responses in memory, so that a client can go on from one with `previous_response_id`.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;
use indexmap::IndexMap;
use serde_json::value::RawValue;
use tokio::time::Instant;

use crate::ApiError;

const MAX_BYTES: usize = 64 << 20;
/// So that one conversation cannot push out all others at once.
const MAX_RESPONSE_BYTES: usize = MAX_BYTES / 4;
/// What an entry takes beside its texts.
const OVERHEAD_BYTES: usize = 256;
const LIFETIME: Duration = Duration::from_secs(3600);
const PREVIOUS: &str = "previous_response_id";

/// A digest of who has asked. Nobody else can go on from the response.
pub type Owner = [u8; 32];

/// The responses of the last hour, as far as they fit. Each holds its whole conversation, so none depends on another.
#[derive(Default)]
pub struct ResponseStore(Mutex<Entries>);

#[derive(Default)]
struct Entries {
    by_id: HashMap<String, Arc<Stored>>,
    /// Oldest first.
    order: VecDeque<(String, Instant)>,
    bytes: usize,
}

struct Stored {
    owner: Owner,
    /// The request's body, and the list of the answer's items.
    request: Box<[u8]>,
    output: String,
}

/// Stores the answer to one request.
pub struct Keeper {
    store: Arc<ResponseStore>,
    owner: Owner,
    request: Bytes,
}

impl ResponseStore {
    /// `body` with the conversation that it goes on from at the start of its `input`, and the keeper of its answer.
    pub fn resume(
        self: &Arc<Self>,
        body: &Bytes,
        owner: Owner,
    ) -> Result<(Bytes, Keeper), ApiError> {
        // Most bodies are spared a second parse, and a malformed one is the codec's to refuse.
        let members = memchr::memmem::find(body, PREVIOUS.as_bytes()).and_then(|_| members(body));
        let id = members.as_ref().and_then(|members| members.get(PREVIOUS));
        let id = id.map_or(Ok(None), |id| serde_json::from_str::<Option<String>>(id.get()));
        let request = match id.map_err(|error| ApiError::malformed(PREVIOUS, error))?.zip(members) {
            Some((id, members)) => self.find(&id, &owner)?.followed_by(members)?,
            None => body.clone(),
        };
        Ok((request.clone(), Keeper { store: Arc::clone(self), owner, request }))
    }

    /// Drops what is too old, which otherwise waits for the next use.
    pub fn expire(&self) {
        drop(self.entries());
    }

    fn find(&self, id: &str, owner: &Owner) -> Result<Arc<Stored>, ApiError> {
        let stored = self.entries().by_id.get(id).filter(|stored| stored.owner == *owner).cloned();
        stored.ok_or_else(|| {
            let message = format!(
                "no response `{id:.80}` is kept for `{PREVIOUS}`; send the whole conversation in `input`"
            );
            ApiError::new(StatusCode::BAD_REQUEST, "previous_response_not_found", message)
        })
    }

    fn entries(&self) -> MutexGuard<'_, Entries> {
        let mut entries = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        entries.trim();
        entries
    }
}

impl Entries {
    fn trim(&mut self) {
        while let Some((id, _)) = self
            .order
            .pop_front_if(|(_, since)| self.bytes > MAX_BYTES || since.elapsed() >= LIFETIME)
        {
            self.bytes -= self.by_id.remove(&id).map_or(0, |stored| stored.bytes());
        }
    }
}

impl Stored {
    fn bytes(&self) -> usize {
        self.request.len() + self.output.len() + OVERHEAD_BYTES
    }

    /// Only the items carry over. The instructions and the tools are the new request's.
    fn followed_by(&self, next: Members<'_>) -> Result<Bytes, ApiError> {
        let input =
            |members: &Members<'_>| items(members.get("input").map_or("[]", |json| json.get()));
        let lists =
            [input(&members(&self.request).unwrap_or_default()), items(&self.output), input(&next)];
        let lists: Vec<_> = lists.into_iter().filter(|items| !items.is_empty()).collect();
        let input = RawValue::from_string(format!("[{}]", lists.join(",")));
        let (input, mut next) = (input.map_err(|error| ApiError::malformed("input", error))?, next);
        next.insert("input".into(), &input);
        serde_json::to_vec(&next).map(Bytes::from).map_err(ApiError::malformed_body)
    }
}

impl Keeper {
    pub(crate) fn keep(self, id: &str, output: String) {
        if self.request.len() + output.len() > MAX_RESPONSE_BYTES {
            return;
        }
        // A copy, since the body may be a part of a much larger buffer.
        let stored = Stored { owner: self.owner, request: self.request[..].into(), output };
        let mut entries = self.store.entries();
        entries.bytes += stored.bytes();
        entries.by_id.insert(id.to_owned(), stored.into());
        entries.order.push_back((id.to_owned(), Instant::now()));
        entries.trim();
    }
}

type Members<'a> = IndexMap<String, &'a RawValue>;

fn members(body: &[u8]) -> Option<Members<'_>> {
    serde_json::from_slice(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body)).ok()
}

/// The items of an `input`, with commas between them. A string is the user's message.
fn items(input: &str) -> String {
    match input.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(items) => items.trim().to_owned(),
        None if input == "null" => String::new(),
        None => format!(r#"{{"role":"user","content":{input}}}"#),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_oldest_go_when_it_is_full_and_all_after_an_hour() {
        let store = Arc::<ResponseStore>::default();
        let keep = |id: &str, bytes: usize| {
            let request = format!(r#"{{"input": "{}"}}"#, "a".repeat(bytes));
            store.resume(&request.into(), Owner::default()).unwrap().1.keep(id, "[]".into());
        };
        let kept = || store.entries().order.iter().map(|(id, _)| id.clone()).collect::<String>();
        ["a", "b", "c", "d", "e"].into_iter().for_each(|id| keep(id, 15 << 20));
        keep("f", MAX_RESPONSE_BYTES);
        assert_eq!(kept(), "bcde");

        tokio::time::advance(LIFETIME / 2).await;
        keep("g", 1);
        tokio::time::advance(LIFETIME / 2).await;
        assert_eq!(kept(), "g");
        assert_eq!(store.entries().by_id.len(), 1);
    }
}
