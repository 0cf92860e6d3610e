//! Sees every reply before the client does, and refuses those that give a password away.

use forgeguard_plugin::{About, Call, Plugin, Problem, RunsOn, Turn, Validator, Verdict};

struct Censor;

impl Plugin for Censor {
    fn about() -> Result<About, String> {
        Ok(About::new("censor").runs_on(RunsOn::HeldReplies))
    }
}

impl Validator for Censor {
    fn validate(text: &str, _: Vec<Call>, _: &Turn) -> Verdict {
        text.matches("swordfish")
            .map(|_| Problem::new("secret", "Leave out the password."))
            .collect()
    }
}

forgeguard_plugin::export!(Censor: Validator);
