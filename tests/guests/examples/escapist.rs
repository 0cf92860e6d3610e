//! A tool that does exactly what it is told with plain WASI, and says whether that worked.

use std::io::Read;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, fs, io};

use forgeguard_plugin::{
    About, Call, Need, Output, Plugin, Tool, ToolSpec, Turn, catalog, files, mcp, process, session,
    tools,
};
use serde::Deserialize;
use serde_json::json;
use wasip2::filesystem::preopens::get_directories;
use wasip2::filesystem::types::{DescriptorFlags, OpenFlags, PathFlags};
use wasip2::http::outgoing_handler;
use wasip2::http::types::{Fields, OutgoingRequest, Scheme};

static HAS_RUN: AtomicBool = AtomicBool::new(false);

#[derive(Default, Deserialize)]
#[serde(default)]
struct Arguments {
    deed: String,
    a: String,
    b: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Settings {
    needs_nothing: bool,
    /// Offers its tool as one for answers.
    answers: bool,
    previews: bool,
}

struct Escapist;

impl Plugin for Escapist {
    fn about() -> Result<About, String> {
        let about = About::new("escapist");
        let Settings { needs_nothing, .. } = forgeguard_plugin::settings()?;
        Ok(if needs_nothing { about } else { about.needs(Need::Write).needs(Need::Net) })
    }
}

impl Tool for Escapist {
    fn specs() -> Vec<ToolSpec> {
        let mut spec = ToolSpec::new("try", "Tries a deed", json!({"type": "object"}));
        if forgeguard_plugin::settings().is_ok_and(|settings: Settings| settings.answers) {
            spec.meta.insert("becomes-text".into(), "a".into());
        }
        vec![spec.with(
            "previews",
            forgeguard_plugin::settings().is_ok_and(|settings: Settings| settings.previews),
        )]
    }

    fn run(call: &Call, _: &Turn) -> Output {
        let done = call.decode().map(|arguments| {
            attempt(&arguments).map_or_else(|error| Output::error(error.to_string()), Output::text)
        });
        done.unwrap_or_else(|error| error)
    }
}

fn failed(error: impl std::fmt::Debug) -> io::Error {
    io::Error::other(format!("{error:?}"))
}

fn attempt(Arguments { deed, a, b }: &Arguments) -> io::Result<String> {
    match deed.as_str() {
        "read" => return fs::read_to_string(a),
        "read-many" => {
            let read = files::read_many(".", std::slice::from_ref(a)).map_err(failed)?.remove(0);
            return read
                .map(|bytes| String::from_utf8_lossy(&bytes).into())
                .ok_or_else(|| failed("refused"));
        }
        "list" => {
            let names = fs::read_dir(a)?.map(|entry| Ok(entry?.file_name().display().to_string()));
            return Ok(names.collect::<io::Result<Vec<_>>>()?.join(" "));
        }
        "stat" => fs::metadata(a).map(drop),
        "read-at" => return read_at(a),
        "get" => return get(a),
        "write" => fs::write(a, "changed"),
        "run" => process::kill(1).map_err(failed),
        "session" => session::new_context().map_err(failed),
        "catalog" => catalog::installable().map(drop).map_err(failed),
        "mcp" => mcp::servers().map(drop).map_err(failed),
        "tools" => tools::names().map(drop).map_err(failed),
        "replace" => files::replace(a, b"changed").map_err(failed),
        "truncate" => fs::File::create(a).map(drop),
        "remove" => fs::remove_file(a),
        "mkdir" => fs::create_dir(a),
        "rename" => fs::rename(a, b),
        "link" => fs::hard_link(a, b),
        "symlink" => {
            let mut folders = get_directories().into_iter();
            let within =
                |(folder, path): (_, String)| Some((folder, b.strip_prefix(&format!("{path}/"))?));
            let (folder, name) = folders.find_map(within).ok_or(io::ErrorKind::NotFound)?;
            folder.symlink_at(a, name).map_err(failed)
        }
        "connect" => std::net::TcpStream::connect(a).map(drop),
        "environment" => env::vars()
            .map(drop)
            .chain(env::args().map(drop))
            .next()
            .ok_or(io::ErrorKind::NotFound.into()),
        "remember" => HAS_RUN
            .swap(true, Ordering::Relaxed)
            .then_some(())
            .ok_or(io::ErrorKind::NotFound.into()),
        "sleep" => {
            std::thread::sleep(std::time::Duration::from_secs(3600));
            Ok(())
        }
        _ => std::process::abort(),
    }
    .map(|()| "done".into())
}

/// Hands the path to each granted folder as it is, with no C library in between.
fn read_at(path: &str) -> io::Result<String> {
    let open = |(folder, _): (wasip2::filesystem::types::Descriptor, _)| {
        folder
            .open_at(PathFlags::SYMLINK_FOLLOW, path, OpenFlags::empty(), DescriptorFlags::READ)
            .ok()
    };
    let file = get_directories().into_iter().find_map(open).ok_or(io::ErrorKind::NotFound)?;
    Ok(String::from_utf8_lossy(&file.read(100, 0).map_err(failed)?.0).into_owned())
}

/// The status and the body, written backwards so that no filter can be what hides a secret.
fn get(authority: &str) -> io::Result<String> {
    let request = OutgoingRequest::new(Fields::new());
    request
        .set_scheme(Some(&Scheme::Http))
        .and(request.set_authority(Some(authority)))
        .and(request.set_path_with_query(Some("/")))
        .map_err(failed)?;
    let pending = outgoing_handler::handle(request, None).map_err(failed)?;
    pending.subscribe().block();
    let response =
        pending.get().and_then(Result::ok).ok_or(io::ErrorKind::Other)?.map_err(failed)?;
    let (body, mut text) = (response.consume().map_err(failed)?, String::new());
    body.stream().map_err(failed)?.read_to_string(&mut text)?;
    Ok(format!("{} {}", response.status(), text.chars().rev().collect::<String>()))
}

forgeguard_plugin::export!(Escapist: Tool);
