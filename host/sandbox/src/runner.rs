//! Runs one call in a fresh instance, under the limits.

use std::sync::Arc;

use forgeguard_core::{Fault, Need, PluginResult, Request};
use tokio::sync::Semaphore;
use wasmtime::component::{Instance, InstancePre};
use wasmtime::{Store, UpdateDeadline, WasmBacktrace};

use crate::access::{Access, Authority};
use crate::clock::Clock;
use crate::engine::Console;
use crate::guest_log::{MAX_LOG_BYTES, one_line};
use crate::limits::{Allowance, MAX_SHARES};
use crate::state::State;
use crate::state::capabilities::ToolCallContext;
use crate::{Limits, Sandbox};

const MAX_CAUSE_BYTES: usize = 512;
/// A plugin takes several times the size of what it reads, so the calls that may read more run one at a time.
const LONG_READING_BYTES: usize = 4 << 20;

pub(crate) struct Runner {
    pub(crate) limits: Limits,
    pub(crate) settings: Arc<str>,
    /// For every call but a tool's.
    pub(crate) authority: Arc<Authority>,
    pub(crate) pre: InstancePre<State>,
    console: Option<Console>,
    pub(crate) durations: metrics::Histogram,
    /// One stuck plugin can fill only a part of the pool, and leaves the rest to the others.
    own_shares: Semaphore,
    pool_slots: Arc<Semaphore>,
    long_reading: Arc<Semaphore>,
}

impl Runner {
    pub(crate) fn new(sandbox: &Sandbox, pre: InstancePre<State>) -> Self {
        Self {
            limits: Limits::default(),
            settings: "{}".into(),
            authority: Arc::default(),
            pre,
            console: sandbox.console.clone(),
            durations: metrics::Histogram::noop(),
            own_shares: Semaphore::new(MAX_SHARES as usize),
            pool_slots: Arc::clone(&sandbox.slots),
            long_reading: Arc::clone(&sandbox.long_reading),
        }
    }

    pub(crate) async fn run<T>(
        &self,
        input_bytes: usize,
        request: Option<&Arc<Request>>,
        call: impl AsyncFnOnce(&mut Store<State>, Instance) -> wasmtime::Result<T>,
    ) -> Result<PluginResult<T>, Fault> {
        // Time and memory also grow with a conversation that the plugin may read. Its shares do not, since most calls read
        // little of it, and one long conversation must not hold up the other requests.
        let readable = request.filter(|_| self.authority.needs.contains(&Need::Conversation));
        let conversation_bytes = readable.map_or(0, |request| request.conversation.bytes());
        let shares = self.limits.for_input(input_bytes).shares;
        let allowance =
            Allowance { shares, ..self.limits.for_input(input_bytes + conversation_bytes) };
        let _turn = match input_bytes + conversation_bytes > LONG_READING_BYTES {
            true => Some(self.long_reading.acquire().await),
            false => None,
        };
        self.run_with(Access::logged(&self.authority), None, allowance, request, call).await
    }

    pub(crate) async fn run_with<T>(
        &self,
        access: Access,
        tool_call: Option<Box<ToolCallContext>>,
        allowance: Allowance,
        request: Option<&Arc<Request>>,
        call: impl AsyncFnOnce(&mut Store<State>, Instance) -> wasmtime::Result<T>,
    ) -> Result<PluginResult<T>, Fault> {
        // Neither semaphore is ever closed. The permits outlive the store, which frees the slots.
        let _permits =
            (self.own_shares.acquire_many(allowance.shares).await, self.pool_slots.acquire().await);
        let clock = tool_call.as_ref().map(|tool_call| tool_call.clock.clone()).unwrap_or_default();
        let state = State::new(
            allowance.memory,
            Arc::clone(&self.settings),
            request.cloned(),
            access,
            tool_call,
        );
        let (start, mut store) =
            (std::time::Instant::now(), self.store(state, allowance, clock.clone()));
        let work = async {
            let instance = self.pre.instantiate_async(&mut store).await?;
            call(&mut store, instance).await
        };
        // Epochs make a busy guest yield, and the clock ends it, busy or asleep.
        let result = clock.limit(allowance.timeout, work).await;
        self.durations.record(start.elapsed());
        let mut printed = store.data().take_log();
        if let Some(console) = &self.console {
            let error = result.as_ref().and_then(|ended| ended.as_ref().err());
            let frames = || Some(error?.downcast_ref::<WasmBacktrace>()?.to_string());
            printed.take().or_else(frames).inspect(|text| console(text));
        }
        let log = printed.map(|text| one_line(&text, MAX_LOG_BYTES)).filter(|log| !log.is_empty());
        if let Some(log) = &log {
            tracing::debug!("plugin `{}` printed: {log}", self.authority.plugin);
        }
        match result {
            Some(Ok(value)) => {
                Ok(PluginResult { value, notes: std::mem::take(&mut store.data_mut().notes) })
            }
            Some(Err(error)) => Err(fault(&error, log.as_deref())),
            None => Err(Fault::Deadline(allowance.timeout)),
        }
    }

    fn store(&self, state: State, allowance: Allowance, clock: Clock) -> Store<State> {
        let mut store = Store::new(self.pre.engine(), state);
        store.limiter(|state| &mut state.memory);
        store.set_hostcall_fuel(allowance.transfer);
        store.set_epoch_deadline(1);
        // Tokio would poll a plain yield again at once, ahead of its timers and sockets.
        store.epoch_deadline_callback(move |_| {
            clock.note_yield();
            Ok(UpdateDeadline::YieldCustom(1, Box::pin(tokio::task::yield_now())))
        });
        store
    }
}

fn fault(error: &wasmtime::Error, log: Option<&str>) -> Fault {
    if let Some(fault) = error.downcast_ref::<Fault>() {
        return fault.clone();
    }
    let cause = one_line(&error.root_cause().to_string(), MAX_CAUSE_BYTES);
    let cause = cause.trim_start_matches("wasm trap: ");
    Fault::Trap(match log {
        Some(log) => {
            let start = log.ceil_char_boundary(log.len().saturating_sub(MAX_CAUSE_BYTES));
            format!("{cause}, after printing: {}", &log[start..])
        }
        None => cause.to_owned(),
    })
}
