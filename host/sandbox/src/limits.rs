//! What one plugin call may use.

use std::time::Duration;

use forgeguard_core::Fault;

/// The most that a guest may hand over at once, as a result or to a host function.
const MAX_TRANSFER_BYTES: usize = 32 << 20;
/// Open WASI resources, such as streams and timers.
pub(crate) const MAX_RESOURCES: usize = 1024;
/// One request for random bytes, which the host has to allocate.
pub(crate) const MAX_RANDOM_BYTES: u64 = 1 << 20;
/// Entries of one function table. An embedded interpreter needs about a tenth of this.
pub(crate) const MAX_TABLE_ELEMENTS: usize = 100_000;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(2);
const DEFAULT_MEMORY: usize = 128 << 20;
/// The default limits are for this much input. A call with more counts as that many calls.
const INPUT_BYTES_PER_SHARE: usize = 512 << 10;
/// One plugin's calls in progress have this many shares between them.
pub(crate) const MAX_SHARES: u32 = 16;

/// The limits that the operator has set for a plugin. A call that passes one is a fault.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Limits {
    /// The time that one call may compute and sleep. By default 2 s for each 512 KiB of its input.
    pub timeout: Option<Duration>,
    /// Bytes of all linear memories together. By default 128 MiB for each 512 KiB of input.
    pub memory: Option<usize>,
}

/// The limits of one call.
#[derive(Clone, Copy)]
pub(crate) struct Allowance {
    pub(crate) shares: u32,
    pub(crate) timeout: Duration,
    pub(crate) memory: usize,
    pub(crate) transfer: usize,
}

impl Limits {
    pub(crate) fn for_input(self, bytes: usize) -> Allowance {
        let shares = bytes.div_ceil(INPUT_BYTES_PER_SHARE).clamp(1, MAX_SHARES as usize);
        Allowance {
            shares: shares as u32,
            timeout: self.timeout.unwrap_or(DEFAULT_TIMEOUT * shares as u32),
            memory: self.memory.unwrap_or(DEFAULT_MEMORY * shares),
            transfer: MAX_TRANSFER_BYTES * shares,
        }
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
