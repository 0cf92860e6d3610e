//! Fuzzes the `repair` plugin.

#![no_main]

#[path = "../../../bundled/repair/src/lib.rs"]
pub mod plugin;

use forgeguard_plugin::Call;
use serde_json::Value;

// The first line is the name, and the rest the arguments.
libfuzzer_sys::fuzz_target!(|text: &str| {
    let (name, arguments) = text.split_once('\n').unwrap_or((text, ""));
    let (call, tools) = (Call::new(name, arguments), forgeguard_fuzz::tools());
    let repair = |is_valid: bool| plugin::repair(&call, &tools, &|_| is_valid, &mut Vec::new());
    if tools.resolve(name) == Some(name) {
        assert_eq!(repair(true), std::slice::from_ref(&call));
        for mended in repair(false).iter().filter(|mended| **mended != call) {
            let arguments = serde_json::from_str::<Value>(&mended.arguments);
            assert!(arguments.is_ok_and(|arguments| arguments.is_object()), "{mended:?}");
        }
    } else {
        assert!(!repair(false).is_empty());
    }
});
