//! Fetches a plugin's bytes from where they are shared.

mod oci;

use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use bytes::Bytes;
use forgeguard_llm::is_loopback;
use forgeguard_sandbox::{LoadError, MAX_FILE_BYTES};
use futures_util::{Stream, TryStreamExt};
use oci_client::Reference;
use reqwest::redirect::Policy;
use url::Url;

pub use self::oci::push;

/// For a connection, and for its next bytes.
const PATIENCE: Duration = Duration::from_secs(30);
const USER_AGENT: &str = concat!("forgeguard/", env!("CARGO_PKG_VERSION"));

/// Where a plugin can be had.
#[derive(Debug, Clone)]
pub enum Location {
    /// On this machine.
    File(PathBuf),
    /// On a web server.
    Web(Url),
    /// In an OCI registry.
    Registry(Reference),
}

impl FromStr for Location {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let Some((scheme, rest)) = text.split_once("://") else {
            return Ok(Self::File(text.into()));
        };
        if scheme.eq_ignore_ascii_case("oci") {
            return rest
                .parse()
                .map(Self::Registry)
                .map_err(|error| format!("{error}; the form is oci://REGISTRY/NAME:TAG"));
        }
        let url = Url::parse(text).map_err(|error| error.to_string())?;
        is_safe(&url)
            .then_some(Self::Web(url))
            .ok_or("use https://, oci:// or a file's path".into())
    }
}

impl Location {
    /// Refuses anything larger than a plugin can be.
    pub async fn fetch(&self) -> anyhow::Result<Vec<u8>> {
        match self {
            Self::File(path) if path.is_dir() => {
                anyhow::bail!("it is a folder; name the .wasm in it")
            }
            Self::File(path) => forgeguard_sandbox::read(path).map_err(refusal),
            Self::Web(url) => download(url).await,
            Self::Registry(reference) => oci::pull(reference).await,
        }
    }
}

/// Leaves out a URL's password and query, which may be credentials.
impl std::fmt::Display for Location {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(f),
            Self::Web(url) => write!(f, "{}{}", url.origin().ascii_serialization(), url.path()),
            Self::Registry(reference) => write!(f, "oci://{reference}"),
        }
    }
}

/// Whether nobody on the way can change what comes.
fn is_safe(url: &Url) -> bool {
    url.scheme() == "https" || url.scheme() == "http" && is_loopback(url)
}

async fn download(url: &Url) -> anyhow::Result<Vec<u8>> {
    let redirects = Policy::custom(|hop| match is_safe(hop.url()) {
        true => Policy::default().redirect(hop),
        false => hop.error("it leads to plain HTTP"),
    });
    let client = reqwest::Client::builder()
        .https_only(url.scheme() == "https")
        .redirect(redirects)
        .user_agent(USER_AGENT)
        .connect_timeout(PATIENCE)
        .read_timeout(PATIENCE);
    let client = if is_loopback(url) { client.no_proxy() } else { client }.build()?;
    let response = client
        .get(url.clone())
        .send()
        .await
        .and_then(reqwest::Response::error_for_status)
        .map_err(reqwest::Error::without_url)?;
    collect(response.content_length(), response.bytes_stream().map_err(reqwest::Error::without_url))
        .await
}

async fn collect<E>(
    length: Option<u64>,
    mut pieces: impl Stream<Item = Result<Bytes, E>> + Unpin,
) -> anyhow::Result<Vec<u8>>
where
    anyhow::Error: From<E>,
{
    let mut bytes = Vec::new();
    while length.unwrap_or(0).max(bytes.len() as u64) <= MAX_FILE_BYTES {
        match pieces.try_next().await? {
            Some(piece) => bytes.extend_from_slice(&piece),
            None => return Ok(bytes),
        }
    }
    Err(refusal(LoadError::TooLarge(MAX_FILE_BYTES)))
}

fn refusal(cause: LoadError) -> anyhow::Error {
    anyhow::anyhow!("it {cause}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_http_is_only_for_loopback() {
        for url in [
            "https://example.com/a",
            "http://localhost:1/a",
            "http://127.0.0.2/a",
            "http://[::1]/a",
        ] {
            assert!(matches!(url.parse(), Ok(Location::Web(_))), "{url}");
        }
        for url in [
            "http://example.com/a",
            "http://localhost.example.com/a",
            "http://localhost@example.com/a",
            "http://10.0.0.1/a",
            "ftp://localhost/a",
        ] {
            assert!(url.parse::<Location>().is_err(), "{url}");
        }
    }

    #[test]
    fn a_location_is_shown_without_credentials() {
        let location: Location = "https://ann:secret@example.com/a.wasm?token=t".parse().unwrap();
        assert_eq!(location.to_string(), "https://example.com/a.wasm");
    }
}
