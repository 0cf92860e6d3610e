//! Keeps a running proxy's plugins in step with their folder.

use std::convert::Infallible;
use std::future::pending;
use std::time::Duration;

use forgeguard_sandbox::{Listing, Registry};

use crate::Error;
use crate::config::Config;
use crate::plugins::{self, Loaded};

/// A change is loaded once the folder has stood still for this long. Looking, unlike waiting for
/// events, also works on network mounts, through links, and when the folder itself is replaced.
const PAUSE: Duration = Duration::from_millis(200);

/// Hands each new set of plugins to `apply`, which may refuse it.
pub(super) fn follow<'a>(
    config: &'a Config,
    Loaded { mut registry, grants, setup, files: mut loaded }: Loaded,
    apply: impl Fn(&Registry) -> Result<(), Error> + 'a,
) -> impl Future<Output = Infallible> + 'a {
    let folder = plugins::folder(config);
    let exposed = std::iter::once(folder)
        .chain(config.options.config.as_deref())
        .find(|path| grants.lets_change(path));
    if let Some(path) = exposed {
        tracing::warn!("plugins are not reloaded, because a write grant covers {}", path.display());
    }
    async move {
        if exposed.is_some() {
            return pending().await;
        }
        let mut seen = Ok(loaded.clone());
        loop {
            tokio::time::sleep(PAUSE).await;
            let now = list(folder.to_owned()).await;
            let stands_still = now == std::mem::replace(&mut seen, now.clone());
            match now {
                Err(cause) if !stands_still => {
                    tracing::warn!(
                        "the plugins stay as they are: cannot read {}: {cause}",
                        folder.display()
                    );
                }
                Ok(files) if stands_still && files != loaded => {
                    let next = registry.reloaded(&setup, &files).await.map_err(anyhow::Error::from);
                    match next.and_then(|next| Ok(apply(&next).map(|()| next)?)) {
                        Ok(next) => plugins::announce_changes(
                            &std::mem::replace(&mut registry, next),
                            &registry,
                        ),
                        Err(error) => tracing::warn!("the plugins stay as they are: {error}"),
                    }
                    loaded = files;
                }
                _ => {}
            }
        }
    }
}

/// A folder that is not there is empty.
async fn list(folder: std::path::PathBuf) -> Result<Listing, std::io::ErrorKind> {
    use std::io::ErrorKind::{NotADirectory, NotFound};

    let listing = tokio::task::spawn_blocking(move || Listing::of_folder(&folder)).await;
    match listing.unwrap_or_else(|error| Err(error.into())).map_err(|error| error.kind()) {
        Err(NotFound | NotADirectory) => Ok(Listing::default()),
        listing => listing,
    }
}
