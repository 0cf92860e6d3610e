//! What one plugin call may use.

use std::time::Duration;

use forgeguard_core::Fault;

/// The most that a guest may hand over at once, as a result or to a host function.
pub(crate) const MAX_TRANSFER_BYTES: usize = 32 << 20;
/// Open WASI resources, such as streams and timers.
pub(crate) const MAX_RESOURCES: usize = 1024;
/// One request for random bytes, which the host has to allocate.
pub(crate) const MAX_RANDOM_BYTES: u64 = 1 << 20;
/// Entries of one function table. An embedded interpreter needs about a tenth of this.
pub(crate) const MAX_TABLE_ELEMENTS: usize = 100_000;

/// The limits that the operator can set for each plugin. A call that passes one is a fault.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Limits {
    /// Wall-clock time for one call, instantiation and sleeping included. Default 2 s.
    pub timeout: Duration,
    /// Bytes of all linear memories together. Default 128 MiB.
    pub memory: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { timeout: Duration::from_secs(2), memory: 128 << 20 }
    }
}

/// Counts memory across a component's instances; wasmtime's own limiter counts each alone.
pub(crate) struct MemoryBudget {
    limit: usize,
    used: usize,
}

impl MemoryBudget {
    pub(crate) fn new(limit: usize) -> Self {
        Self { limit, used: 0 }
    }
}

impl wasmtime::ResourceLimiter for MemoryBudget {
    fn memory_growing(
        &mut self,
        from: usize,
        to: usize,
        _: Option<usize>,
    ) -> wasmtime::Result<bool> {
        self.used = self.used.saturating_add(to.saturating_sub(from));
        if self.used > self.limit {
            return Err(wasmtime::Error::new(Fault::Memory(self.limit)));
        }
        Ok(true)
    }

    fn table_growing(&mut self, _: usize, to: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        Ok(to <= MAX_TABLE_ELEMENTS)
    }
}
