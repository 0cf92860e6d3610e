//! The operator's secrets. Plugins can have them sent and found, and never get them.

use std::ops::Range;

use http::{HeaderName, HeaderValue};
use memchr::memmem;
use url::Url;

use crate::WebOrigin;

/// A shorter value would be found in ordinary words.
const MIN_BYTES: usize = 8;
const MIN_PIECE_BYTES: usize = 12;

/// Where a secret is sent.
pub struct Attachment {
    /// With the requests of this plugin alone.
    pub plugin: String,
    /// To this origin alone.
    pub origin: WebOrigin,
    /// In this header.
    pub header: HeaderName,
    /// After this text, such as `Bearer `.
    pub prefix: String,
}

/// Values that must reach neither a plugin, nor a model, nor a log.
#[derive(Default)]
pub struct Secrets {
    values: Vec<String>,
    /// Keys that are ordinary words too, and so are masked in logs alone.
    placeholders: Vec<String>,
    attached: Vec<(Attachment, HeaderValue)>,
}

impl Secrets {
    /// Adds one, or says why it cannot be kept secret or sent.
    pub fn add(&mut self, value: &str, attachment: Option<Attachment>) -> Result<(), &'static str> {
        if value.len() < MIN_BYTES {
            return Err("is shorter than 8 bytes, and so cannot be told from other text");
        }
        if let Some(attachment) = attachment {
            let header = HeaderValue::try_from(format!("{}{value}", attachment.prefix));
            let mut header =
                header.map_err(|_| "has a character that cannot be sent in a header")?;
            header.set_sensitive(true);
            self.attached.push((attachment, header));
        }
        // It may also stand inside a JSON string.
        let json = serde_json::Value::from(value).to_string();
        self.values.extend([value, &json[1..json.len() - 1]].map(str::to_owned));
        self.values.dedup();
        Ok(())
    }

    /// Adds a key that would garble what tools and models exchange, if it were masked there.
    pub fn add_placeholder(&mut self, value: &str) {
        self.placeholders.extend((value.len() >= MIN_BYTES).then(|| value.to_owned()));
    }

    /// Overwrites each secret and each placeholder in `line` with as many asterisks.
    pub fn mask_for_log(&self, line: &mut [u8]) {
        self.mask(line);
        for value in &self.placeholders {
            let starts: Vec<_> = memmem::find_iter(line, value).collect();
            starts.into_iter().for_each(|start| line[start..][..value.len()].fill(b'*'));
        }
    }

    pub(crate) fn mask(&self, bytes: &mut [u8]) {
        self.find(bytes).into_iter().for_each(|secret| bytes[secret].fill(b'*'));
    }

    /// Finds the start or the end of a secret too, since a tool may have cut it in two.
    pub(crate) fn find(&self, bytes: &[u8]) -> Vec<Range<usize>> {
        let mut places = Vec::new();
        for value in &self.values {
            let piece = (value.len() / 3).max(MIN_PIECE_BYTES).min(value.len());
            let shared = |pairs: &mut dyn Iterator<Item = (&u8, &u8)>| {
                pairs.take_while(|(a, b)| a == b).count()
            };
            for start in memmem::find_iter(bytes, &value[..value.ceil_char_boundary(piece)]) {
                let length = shared(&mut bytes[start..].iter().zip(value.as_bytes()));
                places.push(start..start + value.floor_char_boundary(length));
            }
            let last = &value[value.floor_char_boundary(value.len() - piece)..];
            for end in memmem::find_iter(bytes, last).map(|at| at + last.len()) {
                let length =
                    shared(&mut bytes[..end].iter().rev().zip(value.as_bytes().iter().rev()));
                places.push(
                    end - (value.len() - value.ceil_char_boundary(value.len() - length))..end,
                );
            }
        }
        places.sort_by_key(|place| (place.start, place.end));
        places.dedup();
        places
    }

    pub(crate) fn headers(&self, plugin: &str, url: &Url) -> Vec<(HeaderName, HeaderValue)> {
        let own =
            self.attached.iter().filter(|(to, _)| to.plugin == plugin && to.origin.matches(url));
        own.map(|(to, value)| (to.header.clone(), value.clone())).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_masked_whole_or_cut_and_a_few_of_its_letters_are_not() {
        let mut secrets = Secrets::default();
        secrets.add("abcdefghijklmé-nopqrstuvwxyz", None).unwrap();
        let mut text =
            Vec::from("abcdefghijklmè -nopqrstuvwxyz abcdefgh abcdefghijklmé-nopqrstuvwxyz.");
        secrets.mask(&mut text);
        let masked = format!("{}è {} abcdefgh {}.", "*".repeat(13), "*".repeat(14), "*".repeat(29));
        assert_eq!(String::from_utf8(text).unwrap(), masked);
    }
}
