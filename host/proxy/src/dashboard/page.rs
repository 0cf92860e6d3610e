//! The page itself: one document that holds no data, and may run only its own script.

use http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY};
use http::{HeaderValue, StatusCode};

use crate::response::{self, Response};

/// Each comes after those that it imports.
const MODULES: [&str; 6] = [
    include_str!("page/elements.js"),
    include_str!("page/overview.js"),
    include_str!("page/list.js"),
    include_str!("page/detail.js"),
    include_str!("page/setup.js"),
    include_str!("page/app.js"),
];

/// With a 401 it still shows, and asks for a key.
pub(crate) fn page(status: StatusCode) -> Response {
    let nonce = format!("{:032x}", fastrand::u128(..));
    let style = format!("<style nonce=\"{nonce}\">{}</style>", include_str!("page/style.css"));
    let script = format!("<script type=\"module\" nonce=\"{nonce}\">{}</script>", script());
    let document = include_str!("page/index.html")
        .replace("<!-- style -->", &style)
        .replace("<!-- script -->", &script);
    let policy = format!(
        "default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; connect-src 'self'; img-src data:; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    );
    let mut response = response::whole(
        status,
        Some(HeaderValue::from_static("text/html; charset=utf-8")),
        document.into(),
    );
    response
        .headers_mut()
        .extend(HeaderValue::try_from(policy).map(|policy| (CONTENT_SECURITY_POLICY, policy)));
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

/// The modules as one, since a browser would fetch each with an `Origin`, which the proxy refuses.
fn script() -> String {
    let lines = MODULES.iter().flat_map(|module| module.split_inclusive('\n'));
    lines.filter(|line| !line.starts_with("import ")).collect()
}
