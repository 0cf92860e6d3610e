//! Loads plugins and runs them in wasmtime.
//!
//! A [`Sandbox`] owns the engine. [`Registry::load`] compiles the bundled plugins and the drop-ins
//! and applies the operator's [`PluginConfig`]. Each [`WasmPlugin`] then serves every call from a
//! fresh instance, under its [`Limits`].

mod bindings;
mod engine;
mod exports;
mod guest_log;
mod limits;
mod plugin;
mod registry;
mod runner;
mod state;

pub use engine::{EngineError, Sandbox};
pub use limits::Limits;
pub use plugin::{LoadError, WasmPlugin};
pub use registry::{Bundled, Entry, Origin, PluginConfig, Refused, Registry, RegistryError};
