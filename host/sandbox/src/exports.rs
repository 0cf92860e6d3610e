//! Tells from a file's header and exports whether it is a plugin, and in which roles.

use forgeguard_core::Role;
use wasmtime::Store;
use wasmtime::component::{Component, Instance, InstancePre};

use crate::LoadError;
use crate::bindings::{about, filter, nudge, parser, preparer, tool, validator};
use crate::guest_log::one_line;
use crate::state::State;

const PACKAGE: &str = "forge:plugin/";
/// Versions with this prefix are compatible, by the component model's rules.
const COMPATIBLE_VERSIONS: &str = "0.1.";

/// Gives a better message than the compiler would.
pub(crate) fn check_header(bytes: &[u8]) -> Result<(), LoadError> {
    match bytes.strip_prefix(b"\0asm") {
        None => Err(LoadError::NotWasm),
        Some([1, 0, 0, 0, ..]) => Err(LoadError::CoreModule),
        Some(_) => Ok(()),
    }
}

/// Empty for a plain component, which exports nothing of ours.
pub(crate) fn roles(component: &Component) -> Result<Vec<Role>, LoadError> {
    let (engine, shape) = (component.engine(), component.component_type());
    let imports = shape.imports(engine).filter_map(|(name, _)| our_interface(name));
    let exports: Vec<_> =
        shape.exports(engine).filter_map(|(name, _)| our_interface(name)).collect();
    let mut versions = imports.chain(exports.iter().copied()).map(|(_, version)| version);
    if let Some(other) = versions.find(|version| !version.starts_with(COMPATIBLE_VERSIONS)) {
        return Err(LoadError::OtherVersion(one_line(other, 64)));
    }
    let exported = |interface: &str| exports.iter().any(|(name, _)| *name == interface);
    let roles: Vec<_> = Role::ALL.into_iter().filter(|role| exported(role.name())).collect();
    if !exports.is_empty() && (!exported("about") || roles.is_empty()) {
        return Err(LoadError::NotAPlugin);
    }
    Ok(roles)
}

/// The likeliest reason why a component does not link.
pub(crate) fn unknown_import(component: &Component) -> Option<LoadError> {
    let shape = component.component_type();
    let mut names = shape.imports(component.engine()).map(|(name, _)| name);
    let is_linked = |name: &str| {
        name.starts_with(PACKAGE) || name.starts_with("wasi:") && name.contains("@0.2.")
    };
    names.find(|name| !is_linked(name)).map(|name| LoadError::UnknownImport(one_line(name, 128)))
}

fn our_interface(name: &str) -> Option<(&str, &str)> {
    let name = name.strip_prefix(PACKAGE)?;
    Some(name.split_once('@').unwrap_or((name, "(no version)")))
}

/// Where each role's functions are, looked up once.
#[derive(Default)]
pub(crate) struct Exports {
    pub(crate) about: Option<about::GuestIndices>,
    pub(crate) parser: Option<parser::GuestIndices>,
    pub(crate) validator: Option<validator::GuestIndices>,
    pub(crate) nudge: Option<nudge::GuestIndices>,
    pub(crate) tool: Option<tool::GuestIndices>,
    pub(crate) filter: Option<filter::GuestIndices>,
    pub(crate) preparer: Option<preparer::GuestIndices>,
}

impl Exports {
    pub(crate) fn find(pre: &InstancePre<State>, roles: &[Role]) -> wasmtime::Result<Self> {
        let has = |role| roles.contains(&role);
        Ok(Self {
            about: Some(about::GuestIndices::new(pre)?),
            parser: has(Role::Parser).then(|| parser::GuestIndices::new(pre)).transpose()?,
            validator: has(Role::Validator)
                .then(|| validator::GuestIndices::new(pre))
                .transpose()?,
            nudge: has(Role::Nudge).then(|| nudge::GuestIndices::new(pre)).transpose()?,
            tool: has(Role::Tool).then(|| tool::GuestIndices::new(pre)).transpose()?,
            filter: has(Role::Filter).then(|| filter::GuestIndices::new(pre)).transpose()?,
            preparer: has(Role::Preparer).then(|| preparer::GuestIndices::new(pre)).transpose()?,
        })
    }

    /// Finds a wrong signature at load, and not on some later request.
    pub(crate) fn check_types(
        &self,
        store: &mut Store<State>,
        at: &Instance,
    ) -> wasmtime::Result<()> {
        self.parser.as_ref().map(|role| role.load(&mut *store, at)).transpose()?;
        self.validator.as_ref().map(|role| role.load(&mut *store, at)).transpose()?;
        self.nudge.as_ref().map(|role| role.load(&mut *store, at)).transpose()?;
        self.tool.as_ref().map(|role| role.load(&mut *store, at)).transpose()?;
        self.filter.as_ref().map(|role| role.load(&mut *store, at)).transpose()?;
        self.preparer.as_ref().map(|role| role.load(&mut *store, at)).transpose()?;
        Ok(())
    }
}
