//! An author's key, in minisign's format.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use minisign::{KeyAlgorithm, KeyPair, PublicKey, SecretKey, SecretKeyBox};

/// Signs plugins.
pub struct SigningKey(SecretKey);

impl SigningKey {
    /// Writes a new one, with no password, that only its owner can read. It never replaces a file.
    pub fn create(path: &Path) -> anyhow::Result<Self> {
        let key = KeyPair::generate_unencrypted_keypair(KeyAlgorithm::Ed25519)?.sk;
        let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(path)?;
        file.write_all(&key.to_box(None)?.to_bytes())?;
        file.sync_all()?;
        Ok(Self(key))
    }

    /// Asks for its password at the terminal, if it has one.
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let text = fs::read_to_string(path)?;
        let stored = || SecretKeyBox::from(text.trim_start().to_owned());
        Ok(Self(
            stored().into_unencrypted_secret_key().or_else(|_| stored().into_secret_key(None))?,
        ))
    }

    /// What others put under `trusted_keys`.
    pub fn public(&self) -> anyhow::Result<String> {
        Ok(PublicKey::from_secret_key(&self.0)?.to_base64())
    }

    /// `component` with this key's signature in it.
    pub fn sign(&self, component: &[u8]) -> anyhow::Result<Vec<u8>> {
        Ok(forgeguard_sandbox::signed(component, &self.0)?)
    }
}
