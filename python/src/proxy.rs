//! A proxy in this process.

use std::path::PathBuf;
use std::sync::Arc;

use forgeguard::cli::embedded::{Background, Settings};
use pyo3::prelude::*;
use tokio::sync::OnceCell;

use crate::job::Job;
use crate::process::Local;
use crate::runtime::read_settings;

/// The URL, and the work of the proxy and of its managed backends.
type Serving = (String, [Background; 2]);

/// It serves from `start` until it is closed or dropped.
#[pyclass(frozen, module = "forgeguard._native")]
pub(crate) struct Proxy {
    settings: Arc<Settings>,
    serving: Local<Arc<OnceCell<Serving>>>,
}

#[pymethods]
impl Proxy {
    #[new]
    fn new(settings: &[u8], folder: PathBuf) -> PyResult<Self> {
        Ok(Self {
            settings: read_settings("proxy", settings, &folder)?.into(),
            serving: Local::new(Arc::default())?,
        })
    }

    /// Its result is the URL.
    fn start(&self) -> PyResult<Job> {
        let (settings, serving) = (Arc::clone(&self.settings), Arc::clone(self.serving.get()?));
        Job::spawn(|_| async move {
            Ok(serving.get_or_try_init(|| settings.serve()).await?.0.clone().into())
        })
    }

    fn close(&self, py: Python<'_>) {
        if let Some((_, parts)) = self.serving.get().ok().and_then(|serving| serving.get()) {
            py.detach(|| {
                parts.iter().for_each(|part| self.serving.process.tokio.block_on(part.stop()))
            });
        }
    }
}
