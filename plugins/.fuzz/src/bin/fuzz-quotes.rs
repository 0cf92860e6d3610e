//! Fuzzes the `quotes` plugin.

#![no_main]

#[path = "../../../bundled/quotes/src/lib.rs"]
pub mod plugin;

libfuzzer_sys::fuzz_target!(|text: &str| forgeguard_fuzz::check_parser(text, plugin::read));
