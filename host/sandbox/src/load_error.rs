//! Why a file is not loaded as a plugin.

use forgeguard_core::Fault;

/// Why a file is not loaded as a plugin.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message says it")]
pub enum LoadError {
    #[error("cannot be read: {0}")]
    Unreadable(#[from] std::io::Error),
    #[error("is larger than {} MiB", .0 >> 20)]
    TooLarge(u64),
    #[error("is not WebAssembly")]
    NotWasm,
    #[error("is a core module, not a component; build it for wasm32-wasip2")]
    CoreModule,
    #[error("is not a valid component: {0}")]
    Invalid(String),
    #[error("was built for forge:plugin@{0}, and this forgeguard runs forge:plugin@0.1.0")]
    OtherVersion(String),
    #[error("does not export forge:plugin/about and a role, nor any function that could be a tool")]
    NotAPlugin,
    #[error("does not fit the plugin interface: {0}")]
    Mismatch(String),
    #[error("imports {0}, which this forgeguard does not offer")]
    UnknownImport(String),
    #[error("failed to describe itself: it {0}")]
    Failed(#[from] Fault),
    #[error("describes itself wrongly: {0}")]
    Description(String),
    #[error("refuses to start: {0}")]
    Declined(String),
    #[error("has the name `{name}`, which {owner} already has")]
    NameTaken { name: String, owner: String },
    #[error("offers the tool `{tool}`, which plugin `{owner}` already offers")]
    ToolTaken { tool: String, owner: String },
    #[error("offers `{0}` for answers, which no rule withholds, and so may have no need or grant")]
    AnswersWithAuthority(String),
    #[error("no longer holds `{0}`, which must not go missing")]
    Renamed(String),
    #[error("has the SHA-256 {0}, and the config pins another")]
    OtherDigest(String),
    #[error("is not signed by one of its `trusted_keys`, or has changed since")]
    Unsigned,
    #[error(
        "{cause}; to load it, name its folder with --plugins, or pin it with `sha256 = \"{digest}\"` under its [plugins.NAME]"
    )]
    Unpinned { cause: &'static str, digest: String },
}
