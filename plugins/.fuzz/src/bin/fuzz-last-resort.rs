//! Fuzzes the `last-resort` plugin.

#![no_main]

#[path = "../../../bundled/last-resort/src/lib.rs"]
pub mod plugin;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let tools = forgeguard_fuzz::tools();
    forgeguard_fuzz::check_parser(text, |input| plugin::read(input, &tools));
});
