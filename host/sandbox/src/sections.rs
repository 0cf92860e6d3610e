//! The custom sections at the top level of a component, which change nothing that it does.

use std::ops::Range;

use wasm_encoder::{CustomSection, Encode};
use wasmparser::BinaryReader;

const HEADER_BYTES: usize = 8;
const CUSTOM_ID: u8 = 0;

/// The first with this name: the bytes of the whole section, and its data.
pub(crate) fn find<'a>(component: &'a [u8], name: &str) -> Option<(Range<usize>, &'a [u8])> {
    let mut reader = BinaryReader::new(component, 0);
    reader.read_bytes(HEADER_BYTES).ok()?;
    loop {
        let (start, id) = (reader.current_position(), reader.read_u8().ok()?);
        let mut section = reader.read_reader().ok()?;
        if id == CUSTOM_ID && section.read_string().ok()? == name {
            return Some((
                start..reader.current_position(),
                section.read_bytes(section.bytes_remaining()).ok()?,
            ));
        }
    }
}

/// `component` without the section of this name.
pub(crate) fn without(component: &[u8], name: &str) -> Vec<u8> {
    let section = find(component, name).map_or(0..0, |(section, _)| section);
    [&component[..section.start], &component[section.end..]].concat()
}

/// `component` with this as its last section, and as the only one of its name.
pub fn with_section(component: &[u8], name: &str, data: &[u8]) -> Vec<u8> {
    let mut component = without(component, name);
    component.push(CUSTOM_ID);
    CustomSection { name: name.into(), data: data.into() }.encode(&mut component);
    component
}
