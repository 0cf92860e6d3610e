//! What an operator relies on: the command line, the audit log, the limits and stored data.

mod audit;
mod cli;
mod limits;
mod profiles;
mod scarcity;
mod stored;
