//! Compiles components, with an engine and threads that end with the last compilation. An engine keeps its
//! compiler's buffers, which would be most of an idle proxy's heap.

use std::sync::{Arc, Mutex, PoisonError, Weak};

use rayon::{ThreadPool, ThreadPoolBuilder};
use wasmtime::component::Component;
use wasmtime::{Config, Engine};

pub(crate) struct Compiler {
    config: Config,
    at_work: Mutex<Weak<Workshop>>,
}

struct Workshop {
    engine: Engine,
    /// Not rayon's global pool, whose threads a forked process would wait for in vain.
    threads: ThreadPool,
}

impl Compiler {
    /// `config` is that of the engine that runs the code, less its pool of instances.
    pub(crate) fn new(config: Config) -> Self {
        Self { config, at_work: Mutex::default() }
    }

    pub(crate) fn compile(&self, wasm: &[u8], runner: &Engine) -> wasmtime::Result<Component> {
        let workshop = self.workshop()?;
        let code = workshop.threads.install(|| workshop.engine.precompile_component(wasm))?;
        #[expect(unsafe_code, reason = "loading native code cannot be safe")]
        // SAFETY: wasmtime has just written these bytes.
        unsafe {
            Component::deserialize(runner, code)
        }
    }

    fn workshop(&self) -> wasmtime::Result<Arc<Workshop>> {
        let mut at_work = self.at_work.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(workshop) = at_work.upgrade() {
            return Ok(workshop);
        }
        let (engine, threads) = (Engine::new(&self.config)?, ThreadPoolBuilder::new().build()?);
        let workshop = Arc::new(Workshop { engine, threads });
        *at_work = Arc::downgrade(&workshop);
        Ok(workshop)
    }
}
