//! Plugins in an OCI registry, in the CNCF's layout for Wasm artifacts.

use anyhow::Context;
use docker_credential::{CredentialRetrievalError, DockerCredential};
use forgeguard_llm::is_loopback;
use forgeguard_sandbox::digest;
use oci_client::client::{ClientConfig, ClientProtocol, Config, ImageLayer};
use oci_client::manifest::{
    ImageIndexEntry, OCI_IMAGE_MEDIA_TYPE, OciImageManifest, WASM_LAYER_MEDIA_TYPE,
};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference};
use serde_json::json;
use url::Url;

use super::{PATIENCE, USER_AGENT, collect};

const CONFIG_TYPE: &str = "application/vnd.wasm.config.v0+json";
const LAYER_TYPE: &str = "application/wasm";
/// Where `docker login` files Docker Hub's credentials.
const DOCKER_HUB: &str = "https://index.docker.io/v1/";

/// Uploads a component that has these `imports` and `exports`.
pub async fn push(
    reference: &Reference,
    component: Vec<u8>,
    imports: &[String],
    exports: &[String],
) -> anyhow::Result<()> {
    let config = json!({
        "created": format!("{:.0}", jiff::Timestamp::now()),
        "architecture": "wasm",
        "os": "wasip2",
        "layerDigests": [format!("sha256:{}", digest(&component))],
        "component": {"imports": imports, "exports": exports},
    });
    let config = Config::new(config.to_string(), CONFIG_TYPE.into(), None);
    let layers = [ImageLayer::new(component, LAYER_TYPE.into(), None)];
    let manifest = OciImageManifest {
        media_type: Some(OCI_IMAGE_MEDIA_TYPE.into()),
        ..OciImageManifest::build(&layers, &config, None)
    };
    client(reference)?
        .push(reference, &layers, config, &credentials(reference), Some(manifest))
        .await?;
    Ok(())
}

/// The client checks the manifest and the layer against their digests.
pub(super) async fn pull(reference: &Reference) -> anyhow::Result<Vec<u8>> {
    let client = client(reference)?;
    let (manifest, _) = client.pull_image_manifest(reference, &credentials(reference)).await?;
    let layer = manifest
        .layers
        .iter()
        .find(|layer| [LAYER_TYPE, WASM_LAYER_MEDIA_TYPE].contains(&&*layer.media_type));
    let layer = layer.context("it has no WebAssembly layer")?;
    collect(layer.size.try_into().ok(), client.pull_blob_stream(reference, layer).await?.stream)
        .await
}

fn client(reference: &Reference) -> anyhow::Result<Client> {
    let registry = reference.resolve_registry();
    let is_local = Url::parse(&format!("http://{registry}")).is_ok_and(|url| is_loopback(&url));
    let plain = if is_local { vec![registry.to_owned()] } else { Vec::new() };
    Ok(Client::try_from(ClientConfig {
        protocol: ClientProtocol::HttpsExcept(plain),
        // Several large registries refuse an upload in chunks.
        use_monolithic_push: true,
        connect_timeout: Some(PATIENCE),
        // It also runs while a whole upload is sent.
        read_timeout: Some(PATIENCE * 20),
        user_agent: USER_AGENT,
        platform_resolver: Some(Box::new(component_in_index)),
        ..ClientConfig::default()
    })?)
}

fn component_in_index(entries: &[ImageIndexEntry]) -> Option<String> {
    let is_component = |entry: &&ImageIndexEntry| {
        entry.platform.as_ref().is_some_and(|platform| platform.os.to_string() == "wasip2")
    };
    entries.iter().find(is_component).map(|entry| entry.digest.clone())
}

/// Those that `docker login` has stored for this registry.
fn credentials(reference: &Reference) -> RegistryAuth {
    use CredentialRetrievalError::{
        ConfigNotFound, ConfigReadError, HelperFailure, NoCredentialConfigured,
    };

    let registry = reference.resolve_registry();
    match docker_credential::get_credential(if registry == "index.docker.io" {
        DOCKER_HUB
    } else {
        registry
    }) {
        Ok(DockerCredential::UsernamePassword(user, password)) => {
            return RegistryAuth::Basic(user, password);
        }
        Ok(DockerCredential::IdentityToken(_)) => {
            tracing::warn!("an identity token cannot be used; log in to {registry} with a password")
        }
        Err(ConfigNotFound | NoCredentialConfigured) => {}
        // These are also how a missing file and a helper say that there are none.
        Err(ConfigReadError | HelperFailure { .. }) => {
            tracing::info!("no login to {registry} was found")
        }
        Err(error) => tracing::warn!("cannot read the credentials for {registry}: {error}"),
    }
    RegistryAuth::Anonymous
}
