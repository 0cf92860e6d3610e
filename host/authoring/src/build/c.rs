//! Builds with clang and wasi-libc. wit-bindgen and the component encoder are linked in, since no
//! distribution packages them.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::Context;
use wasi_preview1_component_adapter_provider::{
    WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME, WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER,
};
use wit_bindgen_core::Files;
use wit_bindgen_core::wit_parser::{Resolve, WorldId};
use wit_component::ComponentEncoder;

use super::{BUILT, WORLD, WORLD_FOLDER, missing, output, run};
use crate::Project;

const SDK: &str = "vendor/forgeguard-plugin";
const MODULE: &str = "build/module.wasm";
const INSTALL: &str = "sudo apt-get install clang lld wasi-libc libclang-rt-dev-wasm32\n  \
                       help: without apt, unpack wasi-sdk and set WASI_SDK_PATH to its folder";
/// One target, by its name since LLVM 18 and before.
const TARGETS: [&str; 2] = ["--target=wasm32-wasip1", "--target=wasm32-wasi"];
/// With the stack first, an overflow traps and does not overwrite data.
const LINKING: &str = "-Wl,--stack-first,-z,stack-size=262144";

pub(super) fn build(project: &Project) -> anyhow::Result<()> {
    project.write_world()?;
    let mut resolve = Resolve::new();
    let (package, _) = resolve.push_dir(project.folder.join(WORLD_FOLDER))?;
    let world = resolve.select_world(&[package], Some(WORLD))?;
    write_bindings(project, &mut resolve, world)?;

    let flags = env::var("CFLAGS").unwrap_or_default();
    let sources = project
        .sources(&["c"])
        .filter_map(|path| Some(PathBuf::from(".").join(path.strip_prefix(&project.folder).ok()?)));
    let mut clang = find_clang(project)?;
    // A plain -O2 also runs any wasm-opt on the path, which takes the names out of backtraces.
    clang.args(["-Xclang", "-O2", "-Wall", "-DFG_BUILD", "-Ibuild", &format!("-I{SDK}"), LINKING]);
    clang.args(project.role_names().iter().map(|role| format!("-DFG_{}", role.to_uppercase())));
    clang.args(sources).args([
        "build/bindings.c",
        "build/bindings_component_type.o",
        &format!("{SDK}/exports.c"),
        &format!("{SDK}/json.c"),
    ]);
    run(clang.args(shlex::split(&flags).context("CFLAGS has an unclosed quote")?), INSTALL)?;

    let module = fs::read(project.folder.join(MODULE))?;
    let encoder = ComponentEncoder::default().validate(true).module(&module)?;
    let mut encoder = encoder
        .adapter(WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME, WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER)?;
    project.write(BUILT, encoder.encode()?)
}

fn write_bindings(project: &Project, resolve: &mut Resolve, world: WorldId) -> anyhow::Result<()> {
    let options = wit_bindgen_c::Opts {
        rename_world: Some("bindings".into()),
        autodrop_borrows: wit_bindgen_c::Enabled::Yes,
        ..Default::default()
    };
    let mut files = Files::default();
    options.build().generate(resolve, world, &mut files)?;
    files.iter().try_for_each(|(name, content)| project.write(&format!("build/{name}"), content))
}

/// Links an empty program, so that a missing library is told from a mistake in the source.
fn find_clang(project: &Project) -> anyhow::Result<Command> {
    let program = env::var_os("WASI_SDK_PATH").map_or(Ok("clang".into()), |sdk| {
        std::path::absolute(PathBuf::from(sdk).join("bin/clang"))
    })?;
    project.write("build/empty.c", "#include <stdlib.h>\n")?;
    for target in TARGETS {
        let clang = || {
            let mut clang = project.command_at(&program);
            clang.args([target, "-mexec-model=reactor", "-o", MODULE]);
            clang
        };
        if output(clang().arg("build/empty.c").stderr(Stdio::null()), INSTALL)?.status.success() {
            return Ok(clang());
        }
    }
    Err(missing("clang's linker or C library for WebAssembly", INSTALL))
}
