//! Keeps a running server's plugins in step with their folder.

use std::convert::Infallible;
use std::path::Path;
use std::time::Duration;

use forgeguard_sandbox::{Listing, Registry};

use crate::Error;
use crate::config::Config;
use crate::plugins::{self, Loaded, Loader};

/// A change is loaded once the folder has stood still for this long. Looking, unlike waiting for
/// events, also works on network mounts, through links, and when the folder itself is replaced.
const PAUSE: Duration = Duration::from_millis(200);

/// Hands each new set of plugins to `apply`, which may refuse it.
pub(super) fn follow<'a>(
    config: &'a Config,
    loaded: Loaded,
    apply: impl Fn(&Registry) -> Result<(), Error> + 'a,
) -> impl Future<Output = Infallible> + 'a {
    let Loaded { mut registry, loader, mut files } = loaded;
    let is_on = may_reload(config, &loader, &files);
    async move {
        if !is_on {
            return std::future::pending().await;
        }
        let mut before = Ok(files.clone());
        loop {
            tokio::time::sleep(PAUSE).await;
            let now = tokio::task::block_in_place(|| plugins::list_folder(config))
                .map_err(|error| error.to_string());
            match &now {
                Err(error) if now != before => {
                    tracing::warn!("the plugins stay as they are: {error}")
                }
                Ok(listed) if now == before && *listed != files => {
                    files = listed.clone();
                    if may_reload(config, &loader, &files) {
                        let next = registry.reloaded(&loader.setup, &files).await;
                        match apply(&next) {
                            Ok(()) => {
                                plugins::announce_changes(&registry, &next);
                                registry = next;
                            }
                            Err(error) => tracing::warn!("the plugins stay as they are: {error}"),
                        }
                    }
                }
                _ => {}
            }
            before = now;
        }
    }
}

/// Says why not. Each file counts too, since it may be a link into a granted folder.
fn may_reload(config: &Config, loader: &Loader, files: &Listing) -> bool {
    let mut paths =
        [plugins::folder(config)].into_iter().chain(config.path.as_deref()).chain(files.paths());
    let exposed = paths.find(|path| loader.grants.lets_change(path)).map(Path::display);
    if let Some(path) = &exposed {
        tracing::warn!("plugins are not reloaded, because a write grant covers {path}");
    }
    exposed.is_none()
}
