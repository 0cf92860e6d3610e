//! Reads the certificates and the key with which a server speaks TLS.

use std::path::Path;
use std::sync::Arc;

use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::Error;
use crate::config::Config;

/// `None` for plain HTTP.
pub(super) fn acceptor(config: &Config) -> Result<Option<TlsAcceptor>, Error> {
    let wrong = |key: &str, message: String| config.source.error_at(&[key], message);
    let (chain_path, key_path) = match &config.proxy.tls {
        (None, None) => return Ok(None),
        (Some(chain), Some(key)) => (chain, key),
        (chain, _) => {
            let given = if chain.is_some() { "tls_cert" } else { "tls_key" };
            return Err(wrong(given, "--tls-cert and --tls-key go together".into()));
        }
    };
    let read = |key: &str, path: &Path| {
        let text = std::fs::read_to_string(path);
        let text = text.map_err(|cause| {
            wrong(key, format!("cannot read {} as PEM text: {cause}", path.display()))
        })?;
        Ok::<_, Error>(text.trim_start_matches('\u{feff}').to_owned())
    };
    let chain: Result<Vec<_>, _> =
        CertificateDer::pem_slice_iter(read("tls_cert", chain_path)?.as_bytes()).collect();
    let chain = chain.ok().filter(|chain| !chain.is_empty()).ok_or_else(|| {
        wrong(
            "tls_cert",
            format!("{} is not a list of certificates in PEM form", chain_path.display()),
        )
    })?;
    // The parser's own error may quote the key.
    let key =
        PrivateKeyDer::from_pem_slice(read("tls_key", key_path)?.as_bytes()).map_err(|_| {
            wrong(
                "tls_key",
                format!("{} has no private key in PEM form with no passphrase", key_path.display()),
            )
        })?;
    let server = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into());
    let server = server.with_safe_default_protocol_versions().map_err(Error::config)?;
    let server = server.with_no_client_auth().with_single_cert(chain, key);
    let mut server = server.map_err(|cause| {
        wrong(
            "tls_key",
            format!("{} is no key for {}: {cause}", key_path.display(), chain_path.display()),
        )
    })?;
    server.alpn_protocols = vec![b"http/1.1".to_vec()];
    Ok(Some(Arc::new(server).into()))
}

pub(super) fn scheme(tls: Option<&TlsAcceptor>) -> &'static str {
    if tls.is_some() { "https" } else { "http" }
}
