//! The names under which a server's tools are offered.

use sha2::{Digest, Sha256};

/// The most that model APIs take.
const MAX_BYTES: usize = 64;
const HASH_BYTES: usize = 4;

/// `mcp__SERVER__TOOL`. If that is too long or `is_taken`, it ends in a hash of both names.
pub(super) fn offered(server: &str, tool: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let is_foreign = |c: char| !c.is_ascii_alphanumeric() && !matches!(c, '_' | '-');
    let name = format!("mcp__{server}__{tool}").replace(is_foreign, "_");
    if name.len() <= MAX_BYTES && !is_taken(&name) {
        return name;
    }
    let hash = hex::encode(&Sha256::digest(format!("{server}\0{tool}"))[..HASH_BYTES]);
    format!("{name:.0$}_{hash}", MAX_BYTES - hash.len() - 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_fits_every_api_and_stays_apart_from_others() {
        assert_eq!(offered("my git", "log.é", |_| false), "mcp__my_git__log__");
        let [a, b] = ["a", "b"].map(|end| offered("git", &("x".repeat(80) + end), |_| false));
        assert!(a != b && a.len() == MAX_BYTES);
        assert_ne!(offered("git", "a.b", |name| name == "mcp__git__a_b"), "mcp__git__a_b");
    }
}
