//! Builds the guests in `tests/guests`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

static BUILT: LazyLock<PathBuf> = LazyLock::new(|| {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let target_dir = root.join("target/guests");
    let output = Command::new(env!("CARGO"))
        .current_dir(root.join("plugins"))
        .args(["build", "--release", "--locked", "--target", "wasm32-wasip2"])
        .args(["--package", "test-guests", "--examples", "--target-dir"])
        .arg(&target_dir)
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    target_dir.join("wasm32-wasip2/release/examples")
});

/// The component built from `tests/guests/examples/NAME.rs`.
pub(crate) fn guest(name: &str) -> Vec<u8> {
    std::fs::read(BUILT.join(name).with_extension("wasm")).unwrap()
}

/// A version of the `rival` guest that reads this city, of five bytes, into every call.
pub(crate) fn rival(city: &str) -> Vec<u8> {
    let mut component = guest("rival");
    let at = component.windows(5).position(|bytes| bytes == b"Rival").unwrap();
    component[at..at + 5].copy_from_slice(city.as_bytes());
    component
}
