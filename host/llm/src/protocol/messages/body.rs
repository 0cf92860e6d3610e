//! The parts of a Messages request, read in one pass.
//!
//! A message's content is a list of blocks or a string that is to stay escaped. serde could tell them apart only by
//! reading the list twice, so the readers here look ahead in the body's text.

use std::fmt;

use serde::de::{DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::object::{Known, Open, Str};

#[derive(Default)]
pub(super) struct Body<'a> {
    pub(super) text: &'a str,
    pub(super) messages: Option<Vec<Message<'a>>>,
    pub(super) system: Option<&'a RawValue>,
    pub(super) tools: Option<Vec<Tool<'a>>>,
}

#[derive(Default)]
pub(super) struct Message<'a> {
    body: &'a str,
    pub(super) role: Option<Str<'a>>,
    /// Its content is in one of these two.
    pub(super) blocks: Option<Vec<Block<'a>>>,
    pub(super) unread: Option<&'a RawValue>,
}

#[derive(Deserialize)]
pub(super) struct Tool<'a> {
    pub(super) r#type: Option<String>,
    #[serde(borrow)]
    pub(super) name: Option<&'a RawValue>,
    pub(super) description: Option<&'a RawValue>,
    pub(super) input_schema: Option<&'a RawValue>,
    pub(super) defer_loading: Option<bool>,
}

/// The members of all kinds of block.
#[derive(Deserialize)]
pub(super) struct Block<'a> {
    #[serde(borrow)]
    pub(super) r#type: Str<'a>,
    pub(super) text: Option<&'a RawValue>,
    pub(super) thinking: Option<&'a RawValue>,
    pub(super) signature: Option<Str<'a>>,
    pub(super) data: Option<&'a RawValue>,
    pub(super) source: Option<&'a RawValue>,
    pub(super) id: Option<&'a RawValue>,
    pub(super) name: Option<&'a RawValue>,
    pub(super) input: Option<&'a RawValue>,
    pub(super) tool_use_id: Option<&'a RawValue>,
    pub(super) content: Option<&'a RawValue>,
    pub(super) is_error: Option<bool>,
    pub(super) tool_name: Option<&'a RawValue>,
    pub(super) title: Option<&'a RawValue>,
    pub(super) context: Option<&'a RawValue>,
    pub(super) citations: Option<Value>,
}

#[derive(Deserialize)]
pub(super) struct MediaSource<'a> {
    pub(super) r#type: String,
    #[serde(borrow)]
    pub(super) media_type: Option<&'a RawValue>,
    pub(super) data: Option<&'a RawValue>,
    pub(super) url: Option<&'a RawValue>,
}

impl<'a> Known<'a> for Body<'a> {
    fn take<M: MapAccess<'a>>(&mut self, key: &str, map: &mut M) -> Result<bool, M::Error> {
        match key {
            "messages" => self.messages = Some(map.next_value_seed(MessagesOf(self.text))?),
            "system" => self.system = map.next_value()?,
            "tools" => self.tools = map.next_value()?,
            _ => return Ok(false),
        }
        Ok(true)
    }
}

impl<'a> Known<'a> for Message<'a> {
    fn take<M: MapAccess<'a>>(&mut self, key: &str, map: &mut M) -> Result<bool, M::Error> {
        match key {
            "role" => self.role = map.next_value()?,
            // A parser that kept the other one would see what no plugin has.
            "content" if self.blocks.is_some() || self.unread.is_some() => {
                return Err(serde::de::Error::duplicate_field("content"));
            }
            "content" if value_after(key, self.body).is_some_and(|json| json.starts_with('[')) => {
                self.blocks = Some(map.next_value()?);
            }
            "content" => self.unread = Some(map.next_value()?),
            _ => return Ok(false),
        }
        Ok(true)
    }
}

/// The text from the value of `key` on, unless the key has escapes and so is no part of `body`.
fn value_after<'a>(key: &str, body: &'a str) -> Option<&'a str> {
    let start = key.as_ptr().addr().checked_sub(body.as_ptr().addr())?;
    let after = body.get(start + key.len()..)?.strip_prefix('"')?;
    Some(after.trim_ascii_start().strip_prefix(':')?.trim_ascii_start())
}

struct MessagesOf<'a>(&'a str);

impl<'a> DeserializeSeed<'a> for MessagesOf<'a> {
    type Value = Vec<Message<'a>>;

    fn deserialize<D: Deserializer<'a>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        deserializer.deserialize_seq(self)
    }
}

impl<'a> Visitor<'a> for MessagesOf<'a> {
    type Value = Vec<Message<'a>>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of messages")
    }

    fn visit_seq<S: SeqAccess<'a>>(self, mut list: S) -> Result<Self::Value, S::Error> {
        let empty = || Open::new(Message { body: self.0, ..Message::default() });
        let next = || list.next_element_seed(empty()).transpose();
        std::iter::from_fn(next).map(|message| Ok(message?.known)).collect()
    }
}
