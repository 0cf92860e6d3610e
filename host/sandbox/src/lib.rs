//! Loads plugins and runs them in wasmtime.
//!
//! A [`Sandbox`] owns the engine. [`Registry::load`] compiles the bundled plugins and the drop-ins
//! and applies the operator's [`PluginConfig`]. Each [`WasmPlugin`] then serves every call from a
//! fresh instance, under its [`Limits`] and with no more than its [`Grants`].

mod access;
mod bindings;
mod cache;

mod clock;
mod compiler;
mod confinement;
mod deny_list;
mod destination;
pub mod diff;
mod egress;
mod engine;
mod exports;
mod files;
mod folder;
mod grants;
mod guest_log;
mod http;
mod limits;
mod load_error;
mod origin;
mod paths;
mod plain;
mod plugin;
mod protection;
mod registry;
mod runner;
mod secrets;
mod sections;
mod setup;
mod signature;
mod state;
mod tool_source;
mod trust;
mod walk;

pub use access::ShellSetup;
pub use confinement::Enclosure;
pub use deny_list::DenyList;
pub use engine::{EngineError, Sandbox};
pub use folder::{Listing, MAX_FILE_BYTES, digest, read};
pub use grants::Grants;
pub use limits::Limits;
pub use load_error::LoadError;
pub use origin::WebOrigin;
pub use plugin::{Execution, WasmPlugin};
pub use registry::{Bundled, Entry, Refused, Registry, RegistryError};
pub use secrets::{Attachment, Secrets};
pub use sections::with_section;
pub use setup::{Origin, PluginConfig, Setup};
pub use signature::{TrustedKey, is_signed, signed};
pub use state::capabilities::{Environment, McpQuery, PluginState, Remembered, Services};
pub use tool_source::ToolSource;
pub use trust::Trust;
