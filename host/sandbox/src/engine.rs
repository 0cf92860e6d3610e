//! The wasmtime engine: compiler, code cache, instance pool and clock.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use wasmtime::component::{Component, HasSelf, Linker};
use wasmtime::{Config, Enabled, Engine, PoolingAllocationConfig};

use crate::bindings::{catalog, files, host, http, mcp, process, session, state, tools};
use crate::cache::CodeCache;
use crate::compiler::Compiler;
use crate::limits::MAX_TABLE_ELEMENTS;
use crate::state::State;

/// Plugin calls in progress at once. Most take microseconds, so only slow ones ever queue.
pub(crate) const POOL_SLOTS: u32 = 64;
/// One component's share of the pool, with room for an embedded interpreter. Since no component
/// can take more, an admitted call always finds its slots.
const MEMORIES_PER_SLOT: u32 = 2;
const TABLES_PER_SLOT: u32 = 8;
const INSTANCES_PER_SLOT: u32 = 256;
/// Memory that is wiped in place between calls, which is far cheaper than faulting it in again.
const RESIDENT_BYTES: usize = 512 << 10;
/// Address space beyond a memory, where that is scarce.
const UNPOOLED_HEADROOM: u64 = 16 << 20;
const UNPOOLED_GUARD: u64 = 64 << 10;
/// How long a busy guest holds a thread before other requests get their turn.
const TICK: Duration = Duration::from_millis(10);

const INSECURE_SEED: &str = "wasi:random/insecure-seed@0.2.12";

/// The engine could not start.
#[derive(Debug, thiserror::Error)]
#[error("cannot start the WebAssembly engine: {0:#}")]
pub struct EngineError(wasmtime::Error);

pub(crate) type Console = Arc<dyn Fn(&str) + Send + Sync>;

/// Compiles plugins, and runs their calls. Clones share one engine.
#[derive(Clone)]
pub struct Sandbox {
    pub(crate) linker: Arc<Linker<State>>,
    pub(crate) slots: Arc<Semaphore>,
    /// For the one call at a time that may read a very long conversation or reply.
    pub(crate) long_reading: Arc<Semaphore>,
    pub(crate) console: Option<Console>,
    cache: Option<Arc<CodeCache>>,
    compiler: Arc<Compiler>,
}

impl Sandbox {
    /// Compiled code is kept in `cache_dir`, which must be absolute. It is native code, so only
    /// the operator may be able to write there.
    pub fn new(cache_dir: Option<&Path>) -> Result<Self, EngineError> {
        Self::start(cache_dir).map_err(EngineError)
    }

    /// Hands `console`, in place of the log, what each call printed or where a silent one trapped.
    #[must_use]
    pub fn with_console(self, console: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self { console: Some(Arc::new(console)), ..self }
    }

    /// It may take many seconds.
    pub(crate) fn compile(&self, wasm: &[u8]) -> wasmtime::Result<Component> {
        let engine = self.linker.engine();
        let compile = || self.compiler.compile(wasm, engine);
        match &self.cache {
            Some(cache) => cache.load(engine, wasm, compile),
            None => compile(),
        }
    }

    fn start(cache_dir: Option<&Path>) -> wasmtime::Result<Self> {
        let mut config = Config::new();
        config.epoch_interruption(true);
        // Only debuggers read these, and they are a sixth of the code in memory.
        config.generate_address_map(false).native_unwind_info(false);
        let engine = Engine::new(config.clone().allocation_strategy(pool())).or_else(|error| {
            tracing::warn!(
                "plugin calls will be slower, since there is no address space for the instance pool \
                 (see `ulimit -v` and vm.overcommit_memory): {}",
                error.root_cause()
            );
            // Nor would there be the 4 GiB that spare a memory its bounds checks.
            config.memory_reservation(0).memory_reservation_for_growth(UNPOOLED_HEADROOM);
            Engine::new(config.memory_guard_size(UNPOOLED_GUARD))
        })?;

        let mut linker = Linker::new(&engine);
        // Language runtimes import WASI interfaces that they never call, so all are linked.
        wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
        crate::protection::guard_wasi(&mut linker)?;
        // A Rust guest asks for this with its first hash map, and should not need a WASI context for it.
        linker
            .allow_shadowing(true)
            .instance(INSECURE_SEED)?
            .func_wrap("insecure-seed", |_, ()| Ok(((fastrand::u64(..), fastrand::u64(..)),)))?;
        linker.allow_shadowing(false);
        host::add_to_linker::<_, HasSelf<_>>(&mut linker, |state| state)?;
        files::add_to_linker::<_, HasSelf<_>>(&mut linker, |state| state)?;
        http::add_to_linker::<_, HasSelf<_>>(&mut linker, |state| state)?;
        process::add_to_linker::<_, HasSelf<_>>(&mut linker, |state| state)?;
        session::add_to_linker::<_, HasSelf<_>>(&mut linker, |state| state)?;
        catalog::add_to_linker::<_, HasSelf<_>>(&mut linker, |state| state)?;
        mcp::add_to_linker::<_, HasSelf<_>>(&mut linker, |state| state)?;
        tools::add_to_linker::<_, HasSelf<_>>(&mut linker, |state| state)?;
        state::add_to_linker::<_, HasSelf<_>>(&mut linker, |state| state)?;
        wasmtime_wasi_http::p2::add_only_http_to_linker_async(&mut linker)?;

        let weak = engine.weak();
        std::thread::Builder::new().name("plugin-clock".into()).spawn(move || {
            while weak.upgrade().inspect(Engine::increment_epoch).is_some() {
                std::thread::sleep(TICK);
            }
        })?;
        Ok(Self {
            linker: Arc::new(linker),
            slots: Arc::new(Semaphore::new(POOL_SLOTS as usize)),
            long_reading: Arc::new(Semaphore::new(1)),
            console: None,
            compiler: Compiler::new(config).into(),
            cache: cache_dir.map(|folder| CodeCache::new(folder).into()),
        })
    }
}

fn pool() -> PoolingAllocationConfig {
    let mut pool = PoolingAllocationConfig::new();
    pool.total_component_instances(POOL_SLOTS)
        .total_stacks(POOL_SLOTS)
        .max_memories_per_component(MEMORIES_PER_SLOT)
        .total_memories(POOL_SLOTS * MEMORIES_PER_SLOT)
        .max_tables_per_component(TABLES_PER_SLOT)
        .max_tables_per_module(TABLES_PER_SLOT)
        .total_tables(POOL_SLOTS * TABLES_PER_SLOT)
        .max_core_instances_per_component(INSTANCES_PER_SLOT)
        .total_core_instances(POOL_SLOTS * INSTANCES_PER_SLOT)
        .table_elements(MAX_TABLE_ELEMENTS)
        .linear_memory_keep_resident(RESIDENT_BYTES)
        .table_keep_resident(RESIDENT_BYTES)
        .pagemap_scan(Enabled::Auto);
    pool
}
