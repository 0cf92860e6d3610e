//! JSON objects of which only some members are understood. The others pass through as bytes.

use std::borrow::Cow;
use std::fmt;

use serde::de::{DeserializeSeed, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

/// The members of an object that have a meaning here.
pub(crate) trait Known<'a>: Default {
    /// Takes the value of `key` from `map`, or returns false to leave it alone.
    fn take<M: MapAccess<'a>>(&mut self, key: &str, map: &mut M) -> Result<bool, M::Error>;
}

/// Declares a struct of known members, each named like its key.
macro_rules! known {
    (struct $name:ident<$a:lifetime> { $($field:ident: $kind:ty,)* }) => {
        #[derive(Default)]
        struct $name<$a> { $($field: $kind,)* }

        impl<$a> $crate::object::Known<$a> for $name<$a> {
            fn take<M>(&mut self, key: &str, map: &mut M) -> Result<bool, M::Error>
            where
                M: serde::de::MapAccess<$a>,
            {
                $(if key == const { $crate::object::key_of(stringify!($field)) } {
                    self.$field = map.next_value()?;
                    return Ok(true);
                })*
                Ok(false)
            }
        }
    };
}
pub(crate) use known;

pub(crate) const fn key_of(field: &str) -> &str {
    if matches!(field.as_bytes(), [b'r', b'#', ..]) { field.split_at(2).1 } else { field }
}

/// An object read in one pass. Serde's `flatten` would parse the rest, and lose its bytes.
#[derive(Default)]
pub(crate) struct Open<'a, T> {
    pub(crate) known: T,
    pub(crate) rest: Vec<(Cow<'a, str>, &'a RawValue)>,
}

/// A string that borrows from the input unless it has escapes.
#[derive(Deserialize)]
pub(crate) struct Str<'a>(#[serde(borrow)] pub(crate) Cow<'a, str>);

/// The text of a JSON string, and otherwise nothing. Half of a surrogate pair, which clients leave when they cut a
/// text, does not cost the rest of it.
pub(crate) fn lossy_text(json: Option<&RawValue>) -> String {
    struct Reader;

    impl Visitor<'_> for Reader {
        type Value = String;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a string")
        }

        fn visit_bytes<E>(self, bytes: &[u8]) -> Result<String, E> {
            // The strict check is several times faster, and nearly every text passes it.
            Ok(simdutf8::basic::from_utf8(bytes)
                .map_or_else(|_| String::from_utf8_lossy(bytes).into(), String::from))
        }
    }

    let read = |json: &RawValue| {
        serde_json::Deserializer::from_str(json.get()).deserialize_bytes(Reader).ok()
    };
    json.and_then(read).unwrap_or_default()
}

impl<'a, T: Known<'a>> Deserialize<'a> for Open<'a, T> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

/// As a seed, it reads into a `known` that has been told something beforehand.
impl<'a, T: Known<'a>> DeserializeSeed<'a> for Open<'a, T> {
    type Value = Self;

    fn deserialize<D: Deserializer<'a>>(self, deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(self)
    }
}

impl<'a, T: Known<'a>> Visitor<'a> for Open<'a, T> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(mut self, mut map: M) -> Result<Self, M::Error> {
        while let Some(Str(key)) = map.next_key()? {
            if !self.known.take(&key, &mut map)? {
                self.rest.push((key, map.next_value()?));
            }
        }
        Ok(self)
    }
}

impl<T> Open<'_, T> {
    pub(crate) fn new(known: T) -> Self {
        Self { known, rest: Vec::new() }
    }

    /// The members that were not understood, ready to be written again.
    pub(crate) fn rest(&self) -> JsonObject {
        let add = |members: JsonObject, (key, value): &(Cow<'_, str>, &RawValue)| {
            members.raw(key, value.get())
        };
        self.rest.iter().fold(JsonObject::default(), add)
    }

    /// The same as a value, if there are any.
    pub(crate) fn rest_value(&self) -> Option<Value> {
        self.rest().to_value().filter(|_| !self.rest.is_empty())
    }

    pub(crate) fn has_unknown_values(&self) -> bool {
        self.rest.iter().any(|(_, value)| value.get() != "null")
    }
}

/// Whether `text` stands for itself between the quotes of a JSON string.
pub(crate) fn is_unescaped(text: &str) -> bool {
    text.bytes().all(|byte| byte >= b' ' && byte != b'"' && byte != b'\\')
}

const USUAL_MEMBER_BYTES: usize = 128;

/// An object that is written member by member, and displays as JSON.
#[derive(Debug, Clone, Default)]
pub(crate) struct JsonObject(String);

impl JsonObject {
    /// Adds a value that is JSON already.
    pub(crate) fn raw(mut self, key: &str, json: impl fmt::Display) -> Self {
        self.start_member(key);
        self.write(json);
        self
    }

    pub(crate) fn value(mut self, key: &str, value: impl Serialize) -> Self {
        self.start_member(key);
        self.0.push_str(&serde_json::to_string(&value).unwrap_or_default());
        self
    }

    pub(crate) fn list<T: fmt::Display>(
        mut self,
        key: &str,
        items: impl IntoIterator<Item = T>,
    ) -> Self {
        self.start_member(key);
        self.0.push('[');
        for (index, item) in items.into_iter().enumerate() {
            self.0.push_str(if index == 0 { "" } else { "," });
            self.write(item);
        }
        self.0.push(']');
        self
    }

    fn start_member(&mut self, key: &str) {
        let comma = if self.0.is_empty() { "" } else { "," };
        self.0.reserve(USUAL_MEMBER_BYTES);
        if is_unescaped(key) {
            self.0.extend([comma, "\"", key, "\":"]);
        } else {
            self.write(format_args!("{comma}{}:", Value::from(key)));
        }
    }

    fn write(&mut self, json: impl fmt::Display) {
        // Writing to a string cannot fail.
        let _ = fmt::Write::write_fmt(&mut self.0, format_args!("{json}"));
    }

    pub(crate) fn and(mut self, more: &Self) -> Self {
        if !self.0.is_empty() && !more.0.is_empty() {
            self.0.push(',');
        }
        self.0.push_str(&more.0);
        self
    }

    /// Adds the members of `more`, if that is an object.
    pub(crate) fn extended(self, more: Option<&Value>) -> Self {
        more.and_then(Value::as_object)
            .into_iter()
            .flatten()
            .fold(self, |all, (key, value)| all.raw(key, value))
    }

    pub(crate) fn to_value(&self) -> Option<Value> {
        serde_json::from_str(&self.to_string()).ok()
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }
}

impl fmt::Display for JsonObject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        ["{", &self.0, "}"].into_iter().try_for_each(|part| f.write_str(part))
    }
}
