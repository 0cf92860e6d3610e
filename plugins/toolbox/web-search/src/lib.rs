//! `web_search`, through the JSON API of a SearXNG server.

use forgeguard_plugin::{About, Call, Output, Plugin, Tool, ToolSpec, Turn};
use forgeguard_toolkit::{get, given, lookup, words};
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

const MAX_QUERIES: usize = 4;
const MAX_RESULTS: usize = 8;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    url: Option<String>,
}

#[derive(Deserialize)]
struct Arguments {
    query: Option<String>,
    #[serde(default)]
    queries: Vec<String>,
}

#[derive(Deserialize)]
struct Answer {
    results: Vec<Value>,
    #[serde(default)]
    unresponsive_engines: Vec<Value>,
}

fn endpoint() -> Result<Option<Url>, String> {
    let Settings { url } = forgeguard_plugin::settings()?;
    let with_path = |root: String| {
        let root = root.trim_end_matches('/').trim_end_matches("/search");
        Url::parse(&format!("{root}/search")).map_err(|error| format!("`url` is wrong: {error}"))
    };
    url.map(with_path).transpose()
}

struct WebSearch;

impl Plugin for WebSearch {
    fn about() -> Result<About, String> {
        endpoint().map(|_| forgeguard_plugin::about!().order(545))
    }
}

impl Tool for WebSearch {
    fn specs() -> Vec<ToolSpec> {
        let several = json!({"type": "array", "items": words(), "maxItems": MAX_QUERIES, "description": "In place of query"});
        let spec = lookup(
            "web_search",
            "Search the web.",
            json!({"query": {"type": "string"}, "queries": several}),
            &[],
        );
        vec![if matches!(endpoint(), Ok(Some(_))) {
            spec
        } else {
            spec.with("unavailable", "needs --search-url")
        }]
    }

    fn run(call: &Call, _: &Turn) -> Output {
        call.decode().and_then(search).unwrap_or_else(|error| error)
    }
}

fn search(Arguments { query, queries }: Arguments) -> Result<Output, Output> {
    let mut queries: Vec<_> =
        query.into_iter().chain(queries).filter_map(|query| given(Some(query))).collect();
    queries.dedup();
    if queries.is_empty() {
        return Err(Output::error("Give a `query`."));
    }
    let endpoint = endpoint()?.ok_or_else(|| Output::error("No provider is set."))?;
    let mut results = Vec::new();
    for query in queries {
        results.extend(ask(&endpoint, &query)?.iter().take(MAX_RESULTS).map(|result| {
            let field = |key: &str| result[key].as_str().unwrap_or_default();
            let (title, snippet) =
                (format!("{:.200}", field("title")), format!("{:.400}", field("content")));
            json!({"title": title, "url": field("url"), "snippet": snippet})
        }));
    }
    Ok(Output::json(&json!({"results": results})))
}

fn ask(endpoint: &Url, query: &str) -> Result<Vec<Value>, Output> {
    let mut url = endpoint.clone();
    url.query_pairs_mut().append_pair("q", query).append_pair("format", "json");
    let response = get::send(&url)?;
    match response.status() {
        200 => {}
        403 => {
            return Err(format!(
                "{endpoint} refuses. SearXNG needs `json` among its `search.formats`."
            )
            .into());
        }
        status => return Err(get::refusal(endpoint, status)),
    }
    let answer = serde_json::from_slice(&get::body(&response)?);
    let Answer { results, unresponsive_engines } =
        answer.map_err(|_| format!("{endpoint} does not answer as SearXNG does."))?;
    if results.is_empty() && !unresponsive_engines.is_empty() {
        let message = format!(
            "Nothing was found, but these engines failed: {:.500}",
            json!(unresponsive_engines).to_string()
        );
        return Err(Output::error(message).with("error", "unavailable"));
    }
    Ok(results)
}

forgeguard_plugin::export!(WebSearch: Tool);
