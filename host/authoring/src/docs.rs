//! Puts the comments of a WIT package into a component, since no toolchain does.

use std::path::Path;

use forgeguard_sandbox::with_section;
use wit_bindgen_core::wit_parser::{PackageMetadata, Resolve};

/// `wit` is the file or the folder that `component` was built from.
pub fn with_docs(component: &[u8], wit: &Path) -> anyhow::Result<Vec<u8>> {
    let mut resolve = Resolve::new();
    let (package, _) = resolve.push_path(wit)?;
    let docs = PackageMetadata::extract(&resolve, package).encode()?;
    Ok(with_section(component, PackageMetadata::SECTION_NAME, &docs))
}
