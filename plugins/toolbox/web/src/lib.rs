//! `web.run`: the body of a URL. The host checks every request, each redirect included.

use forgeguard_plugin::{About, Call, Need, Output, Plugin, Tool, ToolSpec, Turn};
use forgeguard_toolkit::get;
use serde_json::{Value, json};
use url::Url;

const MAX_REDIRECTS: usize = 5;
/// Where a call may have its URL.
const URL_POINTERS: [&str; 5] =
    ["/url", "/open/0/url", "/open/0/ref_id", "/commands/open/0/url", "/commands/open/0/ref_id"];

struct Web;

impl Plugin for Web {
    fn about() -> Result<About, String> {
        Ok(forgeguard_plugin::about!().order(540).needs(Need::Net))
    }
}

impl Tool for Web {
    fn specs() -> Vec<ToolSpec> {
        let open = json!({"type": "array", "maxItems": 1, "items": {"type": "object"}, "description": "[{\"url\": ...}], in place of url"});
        let parameters =
            json!({"type": "object", "properties": {"url": {"type": "string"}, "open": open}});
        let spec = ToolSpec::new("web.run", "Fetch an http or https URL.", parameters);
        vec![spec.with("idempotent", true).with("parallel-safe", true).with("read-only", true)]
    }

    fn run(call: &Call, _: &Turn) -> Output {
        call.decode().and_then(fetch).map_or_else(|error| error, Output::text)
    }
}

fn fetch(arguments: Value) -> Result<String, Output> {
    let written = URL_POINTERS.iter().find_map(|pointer| arguments.pointer(pointer)?.as_str());
    let written = written.ok_or_else(|| Output::error("Give a `url`. This tool cannot search."))?;
    let mut url = checked(Url::parse(written))?;
    for _ in 0..=MAX_REDIRECTS {
        let response = get::send(&url)?;
        let status = response.status();
        match (status, response.headers().get("location").first()) {
            (200..300, _) => {
                return Ok(String::from_utf8_lossy(&get::body(&response)?).into_owned());
            }
            (300..400, Some(target)) => url = checked(url.join(&String::from_utf8_lossy(target)))?,
            _ => return Err(get::refusal(&url, status)),
        }
    }
    Err(Output::error(format!("{written} redirects more than {MAX_REDIRECTS} times.")))
}

fn checked(parsed: Result<Url, url::ParseError>) -> Result<Url, Output> {
    let url =
        parsed.map_err(|error| Output::error(format!("That is not a whole URL: {error}.")))?;
    if !["http", "https"].contains(&url.scheme()) || url.authority().contains('@') {
        return Err(Output::error("A URL must be http or https, with no user name or password."));
    }
    Ok(url)
}

forgeguard_plugin::export!(Web: Tool);
