//! Fuzzes the `python-calls` plugin.

#![no_main]

#[path = "../../../bundled/python-calls/src/lib.rs"]
pub mod plugin;

libfuzzer_sys::fuzz_target!(|text: &str| forgeguard_fuzz::check_dialects(text, plugin::DIALECTS));
