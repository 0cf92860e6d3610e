//! Fuzzes the `named-json` plugin.

#![no_main]

#[path = "../../../bundled/named-json/src/lib.rs"]
pub mod plugin;

libfuzzer_sys::fuzz_target!(|text: &str| forgeguard_fuzz::check_dialects(text, plugin::DIALECTS));
