//! Loads plugins and runs them in wasmtime.
//!
//! A [`Sandbox`] owns the engine. [`Registry::load`] compiles the bundled plugins and the drop-ins
//! and applies the operator's [`PluginConfig`]. Each [`WasmPlugin`] then serves every call from a
//! fresh instance, under its [`Limits`] and with no more than its [`Grants`].

mod access;
mod bindings;
mod cache;
mod capabilities;
mod clock;
mod engine;
mod exports;
mod files;
mod folder;
mod grants;
mod guest_log;
mod http;
mod limits;
mod origin;
mod plugin;
mod protection;
mod registry;
mod runner;
mod secrets;
mod state;
mod tool_source;
mod trust;

pub use capabilities::{Environment, Holdings, McpQuery, Remembered, Services};
pub use engine::{EngineError, Sandbox};
pub use folder::{Listing, MAX_FILE_BYTES, digest, read};
pub use grants::Grants;
pub use limits::Limits;
pub use origin::WebOrigin;
pub use plugin::{Execution, LoadError, WasmPlugin};
pub use registry::{
    Bundled, Entry, Origin, PluginConfig, Refused, Registry, RegistryError, Setup, ShellSetup,
};
pub use secrets::{Attachment, Secrets};
pub use tool_source::ToolSource;
pub use trust::Trust;
