//! Tool execution and the bundled tools.

mod approval;
mod code_mode;
mod denied;
mod egress;
mod file_tools;
mod knowledge;
mod mcp;
mod patch;
mod protection;
mod session_tools;
pub(crate) mod shell;
mod toolbox;
mod workers;
mod write_back;
