//! A plugin's signature: minisign's, of the whole file but the section that holds it.

use std::io::Cursor;

use minisign::{PublicKey, SecretKey, SignatureBox};
use serde::Deserialize;

use crate::sections::{find, with_section, without};

const SECTION: &str = "minisign";

/// The public key of an author.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct TrustedKey(PublicKey);

impl TryFrom<String> for TrustedKey {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        // The key is the last line of a .pub file, which may have been pasted whole.
        let key =
            PublicKey::from_base64(text.trim().lines().next_back().unwrap_or_default().trim());
        key.map(Self)
            .map_err(|_| "expected a minisign public key, as `forgeguard plugin sign` prints it")
    }
}

impl TrustedKey {
    /// Whether its owner has signed exactly this `component`.
    pub fn has_signed(&self, component: &[u8]) -> bool {
        let signature = find(component, SECTION)
            .and_then(|(_, text)| SignatureBox::from_string(str::from_utf8(text).ok()?).ok());
        let (is_quiet, prints_data, takes_old_format) = (true, false, false);
        signature.is_some_and(|signature| {
            let signed = Cursor::new(without(component, SECTION));
            minisign::verify(&self.0, &signature, signed, is_quiet, prints_data, takes_old_format)
                .is_ok()
        })
    }
}

/// Whether `component` has a signature, whoever made it.
pub fn is_signed(component: &[u8]) -> bool {
    find(component, SECTION).is_some()
}

/// `component` with a signature, in place of any that it had.
pub fn signed(component: &[u8], key: &SecretKey) -> minisign::Result<Vec<u8>> {
    let signature = minisign::sign(None, key, &*without(component, SECTION), None, None)?;
    Ok(with_section(component, SECTION, &signature.to_bytes()))
}
