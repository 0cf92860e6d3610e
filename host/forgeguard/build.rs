//! Compiles the bundled plugins to components, and writes the lists that the binary embeds.

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, fs};

const TARGET: &str = "wasm32-wasip2";

/// The plugins that the feature `large-tools` adds.
const LARGE: [&str; 4] = ["code", "memories", "search", "view-image"];

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

fn main() -> ExitCode {
    match bundle() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            println!("cargo::error=cannot build the bundled plugins: {error}");
            ExitCode::FAILURE
        }
    }
}

fn bundle() -> Result<()> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let plugins = root.join("plugins");
    for source in [
        "../wit",
        "../host/scenario",
        "harness",
        ".cargo",
        "Cargo.lock",
        "Cargo.toml",
        "bundled",
        "sdk",
        "syntax",
        "toolbox",
        "toolkit",
    ] {
        println!("cargo::rerun-if-changed={}", plugins.join(source).display());
    }
    println!("cargo::rerun-if-env-changed=FORGEGUARD_GUEST_TARGET_DIR");
    let out_dir = PathBuf::from(env::var("OUT_DIR")?);
    let target_dir = env::var_os("FORGEGUARD_GUEST_TARGET_DIR");
    let target_dir = target_dir.map_or_else(|| out_dir.join("guests"), PathBuf::from);

    let groups = [
        ("bundled", packages(&plugins.join("bundled"))?),
        ("toolbox", packages(&plugins.join("toolbox"))?),
        ("harness", packages(&plugins.join("harness"))?),
    ];
    require_target()?;
    compile(
        &plugins,
        &target_dir,
        &groups.iter().flat_map(|(_, names)| names.clone()).collect::<Vec<_>>(),
    )?;

    for (group, names) in groups {
        let mut list = String::new();
        for name in names {
            let file = format!("{}.wasm", name.replace('-', "_"));
            let copy = out_dir.join(&file);
            fs::copy(target_dir.join(TARGET).join("release").join(&file), &copy)?;
            let described =
                fs::read_to_string(plugins.join(group).join(&name).join("described.json")).ok();
            list += &format!(
                "Bundled {{ name: {name:?}, bytes: include_bytes!({copy:?}), described: {described:?} }},\n"
            );
        }
        fs::write(out_dir.join(group).with_extension("rs"), format!("&[\n{list}]\n"))?;
    }
    Ok(())
}

fn packages(folder: &Path) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.path().join("Cargo.toml").is_file() {
            names.push(entry.file_name().to_string_lossy().into_owned());
        }
    }
    names.retain(|name| cfg!(feature = "large-tools") || !LARGE.contains(&name.as_str()));
    names.sort();
    Ok(names)
}

fn require_target() -> Result<()> {
    let mut rustc = Command::new(env::var("RUSTC")?);
    let libraries = rustc.args(["--print", "target-libdir", "--target", TARGET]).output()?.stdout;
    if Path::new(String::from_utf8(libraries)?.trim()).is_dir() {
        return Ok(());
    }
    Err(format!("the {TARGET} target is missing; run `rustup target add {TARGET}`").into())
}

fn compile(plugins: &Path, target_dir: &Path, names: &[String]) -> Result<()> {
    let status = Command::new(env::var("CARGO")?)
        .current_dir(plugins)
        .args(["build", "--release", "--locked", "--target", TARGET, "--target-dir"])
        .arg(target_dir)
        .args(names.iter().flat_map(|name| ["--package", name]))
        // These are meant for the host, and would replace the guests' own flags.
        .env_remove("CARGO_ENCODED_RUSTFLAGS")
        .env_remove("RUSTFLAGS")
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()?;
    if status.success() { Ok(()) } else { Err("cargo failed, as shown below".into()) }
}
