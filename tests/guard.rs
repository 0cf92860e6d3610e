//! The guard loop and the bundled guardrails.

mod aliases;
mod false_success;
mod grounding;
mod json_replies;
mod loops;
mod no_worse;
mod policy;
mod prompted;
mod properties;
mod repairs;
mod rescue;
mod retries;
mod streams;
mod unknown_formats;
mod verdicts;
