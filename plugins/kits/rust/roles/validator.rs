//! Refuses calls that are left unfinished.

use forgeguard_plugin::{About, Call, Plugin, Problem, Turn, Validator, Verdict};

struct Unfinished;

impl Plugin for Unfinished {
    fn about() -> Result<About, String> {
        Ok(forgeguard_plugin::about!().description("Refuses calls that are left unfinished"))
    }
}

impl Validator for Unfinished {
    fn validate(_: &str, calls: Vec<Call>, _: &Turn) -> Verdict {
        let unfinished = calls.iter().filter(|call| call.arguments.contains("TODO"));
        let problem = Problem::new("unfinished", "Replace TODO with the real value.");
        unfinished.map(|call| problem.clone().in_call(call)).collect()
    }
}

forgeguard_plugin::export!(Unfinished: Validator);
